package io.cudapool.heap;

/**
 * A visit of a placement's blocks in address order, between whose steps the heap's lock
 * may be let go. A block that stays as it is throughout is visited once.
 */
interface Walk {

	/**
	 * Visits up to {@code most} further blocks, and returns whether there may be more.
	 */
	boolean step(int most, BlockVisitor visitor);

}
