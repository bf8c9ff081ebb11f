package io.cudapool.driver;

import io.cudapool.error.Internal;

/**
 * What the driver says of one device. Not for implementing; it may gain methods.
 */
public interface DeviceInfo {

	/** The ordinal among the visible devices. */
	int id();

	/** The product name. */
	String name();

	/** As {@code nvidia-smi} prints it: {@code GPU-…} or {@code MIG-…}. */
	String uuid();

	long totalBytes();

	/** Such as {@code 9.0}. */
	String computeCapability();

	/** The smallest page, or 0 without virtual-memory support. */
	long pageGranularityBytes();

	default boolean supportsVirtualMemory() {
		return pageGranularityBytes() > 0;
	}

	/** Whether it has stream-ordered pools. */
	boolean supportsPools();

	boolean supportsManagedMemory();

	/** Whether the host may touch managed memory while kernels run. */
	boolean concurrentManagedAccess();

	/**
	 * The drivers' implementation.
	 *
	 * @hidden
	 */
	@Internal
	record Values(int id, String name, String uuid, long totalBytes, String computeCapability,
			long pageGranularityBytes, boolean supportsPools, boolean supportsManagedMemory,
			boolean concurrentManagedAccess) implements DeviceInfo {
	}

}
