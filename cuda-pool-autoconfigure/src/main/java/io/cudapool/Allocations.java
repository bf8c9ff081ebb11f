package io.cudapool;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.heap.Block;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.Outcome.Kind;
import org.jspecify.annotations.Nullable;

/**
 * Hands one device's blocks out. A request tries its stream's cache, then the heap's
 * ready blocks, then new or moved memory, then the reclaim hooks, and last the wait
 * queue.
 */
final class Allocations {

	/** Larger sizes could wrap round when they are rounded up. */
	private static final long LARGEST = 1L << 60;

	private final Device device;

	private final boolean zeroAlways;

	/** A block from the heap may have been another tenant's; one from a cache was not. */
	private final boolean zeroFromHeap;

	Allocations(Device device, PoolSettings settings) {
		this.device = device;
		this.zeroAlways = settings.zeroOnReuse();
		this.zeroFromHeap = this.zeroAlways || !settings.tenants().isEmpty();
	}

	static void requireNotNegative(long bytes) {
		if (bytes < 0) {
			throw new IllegalArgumentException(
					"Cannot allocate " + bytes + " bytes. Did a product overflow? Compute sizes as long.");
		}
	}

	boolean isZeroing() {
		return this.zeroFromHeap;
	}

	boolean isZeroingAlways() {
		return this.zeroAlways;
	}

	DeviceBuffer allocate(CudaStream stream, long bytes, @Nullable Tenant tenant) {
		DeviceBuffer buffer = takeReady(stream, bytes, tenant, null);
		return (buffer != null) ? buffer : takeWithoutQueueing(new Request(stream, bytes, tenant, null));
	}

	Optional<DeviceBuffer> tryAllocate(CudaStream stream, long bytes, @Nullable Tenant tenant) {
		try {
			return Optional.of(allocate(stream, bytes, tenant));
		}
		catch (CudaOutOfMemoryException ex) {
			return Optional.empty();
		}
	}

	DeviceBuffer acquire(CudaStream stream, long bytes, @Nullable Tenant tenant, @Nullable CudaScope scope,
			Duration timeout) {
		PoolSettings.requireNotNegative("acquire-timeout", timeout);
		if (timeout.isZero() || !this.device.waiters.isOccupied() || bytes == 0) {
			DeviceBuffer buffer = takeReady(stream, bytes, tenant, scope);
			if (buffer != null) {
				return buffer;
			}
		}
		Request request = new Request(stream, bytes, tenant, scope);
		if (timeout.isZero()) {
			return takeWithoutQueueing(request);
		}
		DeviceBuffer buffer = takeUnlessOthersWait(request);
		return (buffer != null) ? buffer : this.device.waiters.await(request, timeout);
	}

	CompletableFuture<DeviceBuffer> acquireAsync(CudaStream stream, long bytes, @Nullable Tenant tenant,
			Duration timeout) {
		try {
			PoolSettings.requireNotNegative("acquire-timeout", timeout);
			Request request = new Request(stream, bytes, tenant, null);
			DeviceBuffer buffer = (this.device.waiters.isOccupied() && bytes != 0) ? null
					: takeReady(stream, bytes, tenant, null);
			buffer = (buffer != null) ? buffer : takeUnlessOthersWait(request);
			if (buffer != null) {
				return CompletableFuture.completedFuture(buffer);
			}
			return this.device.waiters.enqueue(request, timeout);
		}
		catch (RuntimeException ex) {
			return CompletableFuture.failedFuture(ex);
		}
	}

	/** The fast path: a block that is free for this stream now. */
	private @Nullable DeviceBuffer takeReady(CudaStream stream, long bytes, @Nullable Tenant tenant,
			@Nullable CudaScope scope) {
		if (this.device.watchesRequests || stream.device != this.device || bytes <= 0 || bytes > LARGEST) {
			return takeReadyWithCare(new Request(stream, bytes, tenant, scope));
		}
		long size = Block.alignUp(bytes, Block.ALIGNMENT);
		Block block = stream.cache.take(size, bytes, tenant);
		if (block == null) {
			if (this.zeroFromHeap || stream.kind == CudaStream.Kind.BORROWED) {
				return takeReadyWithCare(new Request(stream, bytes, tenant, scope));
			}
			block = this.device.heap.takeReady(stream.cache, size, bytes, tenant);
		}
		return (block != null) ? new DeviceBuffer(stream, block, bytes, 0) : null;
	}

	private @Nullable DeviceBuffer takeReadyWithCare(Request request) {
		CudaStream stream = request.stream();
		check(request);
		if (request.bytes() == 0) {
			return new DeviceBuffer(stream, Block.foreign(stream.cache, 0, 0, new Lease(null)), 0, 0);
		}
		Block cached = stream.cache.take(request.size(), request.bytes(), request.tenant());
		Block block = (cached != null) ? cached
				: this.device.heap.takeReady(stream.cache, request.size(), request.bytes(), request.tenant());
		return (block != null)
				? watched(prepare(request, block, 0, (cached != null) ? this.zeroAlways : this.zeroFromHeap)) : null;
	}

	/** Refuses what no amount of reclaiming or waiting could grant. */
	private void check(Request request) {
		requireNotNegative(request.bytes());
		CudaStream stream = request.stream();
		if (stream.device != this.device) {
			throw new IllegalArgumentException(
					stream + " is not a stream of this pool, of device " + this.device.id() + ". Use stream.pool().");
		}
		if (request.scope() != null) {
			this.device.requireSound();
		}
		else {
			this.device.requireUsable();
		}
		if (stream.isClosed()) {
			throw stream.closed();
		}
		if (canNeverFit(request)) {
			throw this.device.refusals.refuse(request, Reason.TOO_LARGE, "");
		}
		if (request.bytes() > 0) {
			stream.requireUsableIfBorrowed();
		}
	}

	boolean canNeverFit(Request request) {
		Tenant tenant = request.tenant();
		return request.bytes() > this.device.heap.capacity() || (tenant != null && request.size() > tenant.ceiling());
	}

	private @Nullable DeviceBuffer takeUnlessOthersWait(Request request) {
		check(request);
		if (this.device.waiters.isOccupied()) {
			return null;
		}
		DeviceBuffer buffer = attempt(request).buffer();
		return (buffer != null) ? watched(buffer) : null;
	}

	private DeviceBuffer takeWithoutQueueing(Request request) {
		check(request);
		Attempt attempt = attempt(request);
		if (attempt.buffer() == null) {
			attempt = this.device.reclaimer.reclaimFor(request, attempt);
		}
		DeviceBuffer buffer = attempt.buffer();
		if (buffer == null) {
			throw this.device.refusals.refuse(request, Refusals.reasonOf(attempt.outcome().kind()), "");
		}
		return watched(buffer);
	}

	/** Tries everything that the heap can do without blocking. */
	Attempt attempt(Request request) {
		CudaStream stream = request.stream();
		long start = System.nanoTime();
		Outcome outcome = this.device.heap.take(stream.cache, request.size(), request.bytes(), request.tenant());
		while (outcome.kind() == Kind.RELEASING) {
			this.device.heap.finishReleases();
			outcome = this.device.heap.take(stream.cache, request.size(), request.bytes(), request.tenant());
		}
		Block block = outcome.block();
		if (outcome.kind() == Kind.DETACHED) {
			this.device.requireSound();
			throw stream.isClosed() ? stream.closed() : new IllegalStateException(
					"Cannot allocate on a stream that is in graph capture or closing. Allocate before the capture.");
		}
		if (block == null) {
			return new Attempt(outcome, null);
		}
		boolean miss = outcome.kind() == Kind.MISS;
		if (miss) {
			FlightEvents.miss(this.device, request.bytes(), System.nanoTime() - start);
		}
		return new Attempt(outcome, prepare(request, block, miss ? DeviceBuffer.MISS : 0, this.zeroFromHeap));
	}

	private DeviceBuffer prepare(Request request, Block block, int flags, boolean zero) {
		DeviceBuffer buffer = new DeviceBuffer(request.stream(), block, request.bytes(), flags);
		if (zero) {
			try {
				// All of the block, since the next buffer on it may be a little longer.
				new DeviceBuffer(request.stream(), block, block.size(), DeviceBuffer.VIEW).zero();
			}
			catch (RuntimeException ex) {
				// Still dirty, so it must not rest in this tenant's cache.
				this.device.heap.suspendCaching();
				try {
					buffer.close();
				}
				finally {
					this.device.heap.resumeCaching();
				}
				throw ex;
			}
		}
		return buffer;
	}

	/** Offers a new buffer to the leak tracker, on the thread that asked for it. */
	DeviceBuffer watched(DeviceBuffer buffer) {
		this.device.leaks.consider(buffer, null);
		return buffer;
	}

	/** How one try at the heap ended. */
	record Attempt(Outcome outcome, @Nullable DeviceBuffer buffer) {
	}

}
