package io.cudapool;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.WaitInterruptedException;

/**
 * Hands out one device's memory: the {@link DevicePool} itself, or one of its tenants.
 * <p>
 * A buffer's contents are undefined. Its <i>home stream</i> is the one named, or else the
 * legacy default stream. Every method first reclaims all that the pool holds free and
 * asks the {@link ReclaimHook}s. {@code allocate} then gives up, while {@code acquire}
 * queues until others close their buffers. Like {@code Semaphore.tryAcquire},
 * {@code allocate} takes what is free even when others are queued.
 * <p>
 * A negative size is an {@link IllegalArgumentException}, and a device that takes no work
 * a {@link DeviceUnavailableException}.
 */
public sealed interface DeviceAllocator permits DevicePool, Tenant {

	DevicePool pool();

	/**
	 * Allocates without queueing.
	 * @throws CudaOutOfMemoryException when memory is short
	 */
	DeviceBuffer allocate(CudaStream stream, long bytes);

	default DeviceBuffer allocate(long bytes) {
		return allocate(pool().defaultStream(), bytes);
	}

	/** Allocates without queueing, and is empty when memory is short. */
	Optional<DeviceBuffer> tryAllocate(CudaStream stream, long bytes);

	default Optional<DeviceBuffer> tryAllocate(long bytes) {
		return tryAllocate(pool().defaultStream(), bytes);
	}

	/**
	 * Allocates, waiting in fair order while memory is short.
	 * @throws CudaOutOfMemoryException after the timeout; or at once when the request can
	 * never fit or the queue is full
	 * @throws WaitInterruptedException when the thread is interrupted
	 */
	DeviceBuffer acquire(CudaStream stream, long bytes, Duration timeout);

	/** Waits up to the pool's {@code acquire-timeout}. */
	default DeviceBuffer acquire(CudaStream stream, long bytes) {
		return acquire(stream, bytes, pool().acquireTimeout());
	}

	default DeviceBuffer acquire(long bytes) {
		return acquire(pool().defaultStream(), bytes);
	}

	/**
	 * As {@code acquire}, without blocking. Cancelling the future, or completing it by
	 * other means, leaves the queue and leaks nothing. When {@code cancel} answers false
	 * the buffer had arrived already, and is the caller's to close. A buffer that is
	 * dropped before any use, as when a later stage is cancelled, goes back once it has
	 * been garbage-collected.
	 */
	CompletableFuture<DeviceBuffer> acquireAsync(CudaStream stream, long bytes, Duration timeout);

	default CompletableFuture<DeviceBuffer> acquireAsync(CudaStream stream, long bytes) {
		return acquireAsync(stream, bytes, pool().acquireTimeout());
	}

	default CompletableFuture<DeviceBuffer> acquireAsync(long bytes) {
		return acquireAsync(pool().defaultStream(), bytes);
	}

	/**
	 * A new, empty group of buffers that may leave the card while it is idle. Close it
	 * when done.
	 * @param name for the endpoint, the meters and messages; unique within this pool or
	 * tenant
	 * @throws UnsupportedOperationException unless the pool uses the {@code paged}
	 * allocator
	 */
	default SpillGroup createSpillGroup(String name) {
		return ((this instanceof Tenant tenant) ? tenant : pool().anonymous).newSpillGroup(name);
	}

}
