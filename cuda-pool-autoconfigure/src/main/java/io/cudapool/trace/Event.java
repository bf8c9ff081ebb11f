package io.cudapool.trace;

import io.cudapool.BlockInfo;

/**
 * One recorded allocation or free.
 *
 * @param allocation whether it is an allocation
 * @param claim the memory that it concerns
 * @param thread the thread's id, or 0 if the event was inferred
 * @param micros the time since the epoch
 */
record Event(boolean allocation, Memory claim, long thread, long micros) {

	/** The requested bytes at an address, and their home stream's handle. */
	record Memory(long address, long bytes, long stream) {

		static Memory of(BlockInfo block) {
			return new Memory(block.address(), block.requestedBytes(), block.streamHandle());
		}

	}

}
