package io.cudapool.support;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceMemory;
import io.cudapool.DevicePool;
import io.cudapool.DriverMemoryPool;
import io.cudapool.PinnedBuffer;
import io.cudapool.typed.Attachment;
import io.cudapool.typed.ElementType;
import io.cudapool.typed.ManagedMemory;

/**
 * The kinds of buffer, as a test parameter.
 */
public enum MemoryKind {

	DEVICE, PINNED, MANAGED, DRIVER_POOL;

	public AutoCloseable allocate(CudaPools pools, CudaStream stream, int bytes) {
		DevicePool pool = stream.pool();
		return switch (this) {
			case DEVICE -> pool.allocate(stream, bytes);
			case PINNED -> pools.pinned().allocate(bytes);
			case MANAGED -> ManagedMemory.allocate(stream, ElementType.U8, bytes, Attachment.GLOBAL);
			case DRIVER_POOL -> {
				// The buffer keeps the driver's pool alive.
				try (DriverMemoryPool own = DriverMemoryPool.create(pool)) {
					yield own.allocate(stream, bytes);
				}
			}
		};
	}

	/** Queues work that touches a buffer of any kind. */
	public static void use(AutoCloseable buffer, CudaStream stream) {
		if (buffer instanceof PinnedBuffer pinned) {
			stream.pool().allocate(stream, pinned.sizeBytes()).copyFrom(pinned).close();
		}
		else {
			Rig.fill(stream, (DeviceMemory) buffer, 1);
		}
	}

}
