/**
 * Where a block goes: stream caches, free lists, pages and segments. All of it is
 * internal.
 */
@NullMarked
package io.cudapool.heap;

import org.jspecify.annotations.NullMarked;
