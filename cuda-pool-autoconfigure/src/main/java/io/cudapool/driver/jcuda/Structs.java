package io.cudapool.driver.jcuda;

import java.util.Arrays;

/**
 * The driver's structs as arrays of 32-bit words. Each has its full size, because the
 * driver refuses a struct unless its reserved bytes are zero.
 */
final class Structs {

	private static final int ALLOCATION_PINNED = 1;

	private static final int LOCATION_DEVICE = 1;

	private static final int PAGE_PROPERTIES_BYTES = 32;

	private static final int POOL_PROPERTIES_BYTES = 88;

	private Structs() {
	}

	/** A {@code CUmemLocation}. */
	static int[] location(int device) {
		return new int[] { LOCATION_DEVICE, device };
	}

	/** A {@code CUmemAccessDesc}. */
	static int[] access(int device, int flags) {
		return new int[] { LOCATION_DEVICE, device, flags };
	}

	/** A {@code CUmemAllocationProp}. */
	static int[] pageProperties(int device) {
		return properties(device, 0, PAGE_PROPERTIES_BYTES);
	}

	/** A {@code CUmemPoolProps}. */
	static int[] poolProperties(int device, int handleTypes) {
		return properties(device, handleTypes, POOL_PROPERTIES_BYTES);
	}

	private static int[] properties(int device, int handleTypes, int bytes) {
		int[] start = { ALLOCATION_PINNED, handleTypes, LOCATION_DEVICE, device };
		return Arrays.copyOf(start, bytes / Integer.BYTES);
	}

}
