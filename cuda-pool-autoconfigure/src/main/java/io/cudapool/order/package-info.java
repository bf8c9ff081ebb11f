/**
 * What the GPU has finished, and who waits for it. All of it is internal.
 */
@NullMarked
package io.cudapool.order;

import org.jspecify.annotations.NullMarked;
