package io.cudapool;

import java.util.Locale;

/**
 * How a pool gets its memory from the driver.
 */
public enum AllocatorType {

	/** {@link #PAGED} where the device can do it, else {@link #SEGMENTED}. */
	AUTO,

	/** Movable pages in one address range: the fastest and the tightest. */
	PAGED,

	/** Fixed {@code cuMemAlloc} segments, for devices without virtual memory. */
	SEGMENTED,

	/** The driver's stream-ordered pool, which other processes can import. */
	DRIVER;

	/** The name as a property spells it. */
	@Override
	public String toString() {
		return name().toLowerCase(Locale.ROOT);
	}

}
