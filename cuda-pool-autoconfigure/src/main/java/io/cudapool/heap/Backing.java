package io.cudapool.heap;

import io.cudapool.order.Timeline;

/**
 * The memory under an arena's addresses. By default every address has some.
 */
interface Backing {

	long NONE = -1;

	Backing SOLID = new Backing() {
	};

	/**
	 * The lowest address from {@code start} at which a block has memory that the stream
	 * can use with no mapping and no waiting, and ends by {@code end}; or {@link #NONE}.
	 */
	default long firstUsable(long start, long size, long end, Timeline user) {
		return (start + size <= end) ? start : NONE;
	}

	/** Called before the range is cut from its free block. */
	default void occupy(long address, long size) {
	}

	default void vacate(long address, long size) {
	}

	/** The nearest address, not above this one, at which a taken block may be split. */
	default long seamBelow(long address) {
		return address;
	}

	/** As {@link #seamBelow}, not below the address. */
	default long seamAbove(long address) {
		return address;
	}

}
