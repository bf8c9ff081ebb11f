package io.cudapool.driver;

/**
 * What the driver says of one device.
 *
 * @param id the ordinal among the visible devices
 * @param name the product name
 * @param uuid as {@code nvidia-smi} prints it: {@code GPU-…} or {@code MIG-…}
 * @param totalBytes the device's memory
 * @param computeCapability such as {@code 9.0}
 * @param pageGranularityBytes the smallest page, or 0 without virtual-memory support
 * @param supportsPools whether it has stream-ordered pools
 * @param supportsManagedMemory whether it has managed memory
 * @param concurrentManagedAccess whether the host may touch managed memory while kernels
 * run
 */
public record DeviceInfo(int id, String name, String uuid, long totalBytes, String computeCapability,
		long pageGranularityBytes, boolean supportsPools, boolean supportsManagedMemory,
		boolean concurrentManagedAccess) {

	public boolean supportsVirtualMemory() {
		return this.pageGranularityBytes > 0;
	}

}
