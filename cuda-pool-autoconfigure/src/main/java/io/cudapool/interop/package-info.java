/**
 * Conversions to and from JCuda's types, for your own CUDA calls.
 */
@NullMarked
package io.cudapool.interop;

import org.jspecify.annotations.NullMarked;
