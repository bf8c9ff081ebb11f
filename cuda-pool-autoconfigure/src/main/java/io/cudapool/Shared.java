package io.cudapool;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.function.LongSupplier;

import io.cudapool.driver.DriverCalls;

/**
 * What the devices of one {@link CudaPools} have in common.
 */
final class Shared {

	final DriverCalls calls;

	/** Nanoseconds, for leak ages and idle times. */
	final LongSupplier clock;

	/** By id. */
	final List<Device> devices = new CopyOnWriteArrayList<>();

	final List<ReclaimHook> hooks = new CopyOnWriteArrayList<>();

	final Background background = new Background();

	final BounceBuffers bounceBuffers = new BounceBuffers();

	/** Bounds the platform threads that stand in for virtual ones. */
	final Semaphore standIns = new Semaphore(256);

	final PinnedPool pinned;

	final ManagedAccount managed;

	Shared(DriverCalls calls, LongSupplier clock, long pinnedLimit, MemorySize managedLimit) {
		this.calls = calls;
		this.clock = clock;
		this.pinned = new PinnedPool(pinnedLimit, () -> this.devices);
		this.managed = new ManagedAccount(() -> managedLimit
			.toBytes(this.devices.stream().mapToLong((device) -> device.setup.device.totalBytes()).sum()));
	}

}
