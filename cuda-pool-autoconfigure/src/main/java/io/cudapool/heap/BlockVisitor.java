package io.cudapool.heap;

/**
 * Sees each taken block whole, and each stretch of a free block that has memory under it.
 */
@FunctionalInterface
interface BlockVisitor {

	void visit(Block block, long start, long end);

}
