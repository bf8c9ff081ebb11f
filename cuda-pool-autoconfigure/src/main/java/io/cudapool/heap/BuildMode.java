package io.cudapool.heap;

/**
 * How a block that needs much new memory may be built.
 */
enum BuildMode {

	/** The caller leaves the heap's lock to finish a {@link Construction}. */
	UNLOCKED,

	/** The caller keeps the lock and must not be held up, so another has to try. */
	NOT_NOW,

	/** At once, from memory that any later block can use. */
	PLAIN

}
