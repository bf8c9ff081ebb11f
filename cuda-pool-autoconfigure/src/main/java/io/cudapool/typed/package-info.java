/**
 * Memory that is counted in elements: typed device buffers from the
 * {@link io.cudapool.typed.CachingAllocator}, and managed memory.
 */
@NullMarked
package io.cudapool.typed;

import org.jspecify.annotations.NullMarked;
