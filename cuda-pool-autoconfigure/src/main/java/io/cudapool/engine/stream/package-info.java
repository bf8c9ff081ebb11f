/**
 * Streams, their captures, and loaded kernels.
 */
@NullMarked
package io.cudapool.engine.stream;

import org.jspecify.annotations.NullMarked;
