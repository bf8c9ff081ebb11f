package io.cudapool.heap;

import io.cudapool.error.Internal;

/**
 * Sees each taken block whole, and each stretch of a free block that has memory under it.
 *
 * @hidden
 */
@FunctionalInterface
@Internal
public interface BlockVisitor {

	void visit(Block block, long start, long end);

}
