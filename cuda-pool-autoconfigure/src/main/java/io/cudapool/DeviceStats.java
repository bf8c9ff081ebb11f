package io.cudapool;

import java.util.List;

import io.cudapool.driver.DeviceInfo;

/**
 * An immutable snapshot of one device's pool.
 */
public interface DeviceStats extends MemoryStats {

	DeviceInfo device();

	DeviceState state();

	/** The allocator in use; never {@link AllocatorType#AUTO}. */
	AllocatorType allocator();

	long releaseThresholdBytes();

	/**
	 * How many pieces the cached bytes are in; 0 with the driver's pool, which hides it.
	 */
	long freeBlocks();

	List<TenantStats> tenants();

	default List<SpillGroupStats> spillGroups() {
		return List.of();
	}

}
