package io.cudapool;

import java.util.List;

/**
 * An immutable snapshot of all the devices.
 */
public interface CombinedStats {

	/** The sums over the devices that have not failed. */
	MemoryStats total();

	/** Every device, by id. */
	List<DeviceStats> devices();

	/** The ids of the devices that {@link #total} skips. */
	List<Integer> failedDevices();

}
