package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.VirtualThreads;
import io.cudapool.error.CudaDriverException;
import io.cudapool.heap.Block;
import io.cudapool.heap.HeapUsage;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * The pooled memory of one device, under a limit. Safe for use from any thread, whatever
 * CUDA context that thread has; the context is left as it was. The pool lives as long as
 * its {@link CudaPools}.
 */
public final class DevicePool implements DeviceAllocator {

	final Device device;

	private final Allocations allocations;

	private final @Nullable Tenant anonymous;

	DevicePool(Device device) {
		this.device = device;
		this.allocations = device.allocations;
		this.anonymous = device.tenants.anonymous;
	}

	/** The device's ordinal. */
	public int id() {
		return this.device.id();
	}

	public DeviceInfo device() {
		return this.device.setup.device;
	}

	public DeviceState state() {
		return this.device.state();
	}

	/** The sticky error that made the device fail, if it has. */
	public Optional<CudaDriverException> failure() {
		return Optional.ofNullable(this.device.failure());
	}

	public Duration acquireTimeout() {
		return this.device.setup.settings.acquireTimeout();
	}

	@Override
	public DevicePool pool() {
		return this;
	}

	@Override
	public DeviceBuffer allocate(CudaStream stream, long bytes) {
		return this.allocations.allocate(stream, bytes, this.anonymous);
	}

	@Override
	public Optional<DeviceBuffer> tryAllocate(CudaStream stream, long bytes) {
		return this.allocations.tryAllocate(stream, bytes, this.anonymous);
	}

	@Override
	public DeviceBuffer acquire(CudaStream stream, long bytes, Duration timeout) {
		return this.allocations.acquire(stream, bytes, this.anonymous, null, timeout);
	}

	@Override
	public CompletableFuture<DeviceBuffer> acquireAsync(CudaStream stream, long bytes, Duration timeout) {
		return this.allocations.acquireAsync(stream, bytes, this.anonymous, timeout);
	}

	/**
	 * Allocates against a tenant's budget.
	 * @throws IllegalArgumentException if there is no such tenant
	 */
	public DeviceAllocator tenant(String name) {
		return this.device.tenants.named(name);
	}

	/**
	 * Closes the buffer that starts at an address, for code that kept only that. Unlike a
	 * buffer, an address cannot tell whether it has gone to a new owner since.
	 * @return whether a buffer was open there
	 */
	public boolean free(long address) {
		return this.device.releases.free(address);
	}

	/** The legacy default stream. */
	public CudaStream defaultStream() {
		return this.device.streams.defaultStream;
	}

	/**
	 * A new stream that does not synchronise with the default one. Close it when done.
	 */
	public CudaStream createStream() {
		return this.device.streams.create(CudaStream.Kind.OWNED);
	}

	/**
	 * Wraps a {@code CUstream} of this pool's context that someone else owns. Before it
	 * is destroyed, close either the wrapper or all the buffers that use it. Keep the
	 * wrapper for as long as the stream, since memory is reused fastest within one
	 * wrapper.
	 */
	public CudaStream borrowStream(long handle) {
		return this.device.streams.borrow(handle);
	}

	/**
	 * Wraps device memory that another library owns, so that it can be copied and passed
	 * to kernels. It counts against no limit. Closing the buffer frees nothing, but waits
	 * for the work that is queued on it, so that the owner can free it then. It is
	 * refused while a graph holds the buffer.
	 */
	public DeviceBuffer wrap(CudaStream stream, long address, long bytes) {
		if (stream.pool() != this) {
			throw new IllegalArgumentException(stream + " is not a stream of " + this + ". Use stream.pool().");
		}
		if (bytes < 0 || (address == 0 && bytes > 0) || address < 0 || address + bytes < 0) {
			throw new IllegalArgumentException("Cannot wrap " + bytes + " bytes at 0x" + Long.toHexString(address)
					+ ". Pass the address and the size that the owner allocated.");
		}
		DeviceBuffer buffer = Internals.adopt(stream, address, bytes, Fence::outlast, (peer) -> PeerAccess.NONE);
		Lease.attachTo(buffer.block).wrapped = true;
		return buffer;
	}

	/**
	 * Runs your own CUDA calls with this device's context current. A virtual thread could
	 * change carriers between two calls, so its action runs on a platform thread while it
	 * waits; thread-locals do not follow.
	 */
	public <T extends @Nullable Object> T withContext(Supplier<T> action) {
		this.device.requireSound();
		if (!VirtualThreads.isCurrent()) {
			return this.device.context.bound(action);
		}
		Shared shared = this.device.shared;
		shared.standIns.acquireUninterruptibly();
		try {
			return shared.background.supply(() -> this.device.context.bound(action)).join();
		}
		catch (CompletionException ex) {
			if (ex.getCause() instanceof Error error) {
				throw error;
			}
			throw (ex.getCause() instanceof RuntimeException cause) ? cause : ex;
		}
		finally {
			shared.standIns.release();
		}
	}

	public DeviceStats stats() {
		HeapUsage usage = this.device.heap.usage();
		Counts counts = this.device.tally.sinceReset(usage);
		return new Snapshots.Device(device(), state(), this.device.setup.allocator, this.device.heap.limit(),
				usage.reserved(), usage.used(), usage.peakUsed(), usage.peakReserved(),
				this.device.trimmer.releaseThreshold(), counts.hits(), counts.misses(), counts.failures(),
				this.device.waiters.count(), Snapshots.fragmentation(usage), usage.freeBlocks(),
				this.device.tenants.stats());
	}

	/** Zeroes the counts, and sets the peaks to the present figures. */
	public void resetStats() {
		this.device.tally.reset(this.device.heap.usage());
		this.device.heap.resetPeaks();
	}

	/**
	 * The used and free blocks in address order. The driver's pool shows used ones only.
	 * Allocation pauses while they are listed.
	 */
	public List<BlockInfo> blocks() {
		return this.device.isClosed() ? List.of() : this.device.heap.describe(this::describe);
	}

	private BlockInfo describe(Block block, long address, long size, BooleanSupplier pending) {
		if (!block.isTaken()) {
			return new Snapshots.Block(address, size, 0,
					(this.device.isSound() && pending.getAsBoolean()) ? BlockInfo.State.PENDING : BlockInfo.State.FREE,
					0, null, null);
		}
		Lease lease = Lease.of(block);
		return new Snapshots.Block(address, size, block.requested(), BlockInfo.State.USED, Internals.streamOf(block),
				(lease != null) ? lease.label : null,
				(block.quota() instanceof Tenant tenant && tenant != this.anonymous) ? tenant.name : null);
	}

	/** The watched buffers that look leaked, largest first. */
	public List<LeakReport> suspectedLeaks() {
		this.device.leaks.check();
		return this.device.leaks.reports(true);
	}

	/**
	 * Returns free memory to the driver until at most this much is reserved, waiting for
	 * the GPU work on closed buffers if need be.
	 * @return the bytes released
	 */
	public long trim(long reservedBytes) {
		if (reservedBytes < 0) {
			throw new IllegalArgumentException("Cannot trim to " + reservedBytes + " bytes. Pass 0 or more.");
		}
		return this.device.trimmer.trim(reservedBytes, true);
	}

	/** Trims to the initial size. */
	public long trim() {
		return trim(this.device.setup.initialSize);
	}

	/** Returns all free memory to the driver, and answers how many bytes that was. */
	public long emptyCache() {
		return trim(0);
	}

	/**
	 * Changes the limit. Lowering it takes nothing from open buffers, and takes effect as
	 * they close.
	 * @return the bytes released at once
	 */
	public long setLimit(MemorySize limit) {
		return this.device.trimmer.setLimit(limit);
	}

	/**
	 * Changes the reserved bytes above which free memory goes back, about once a second.
	 * @return the bytes released at once
	 */
	public long setReleaseThreshold(MemorySize threshold) {
		return this.device.trimmer.setReleaseThreshold(threshold);
	}

	/**
	 * Refuses new scopes and allocations, and gives memory back as work ends. Open scopes
	 * and waiting requests carry on.
	 * @return the bytes released at once
	 */
	public long drain() {
		this.device.setDraining(true);
		return this.device.trimmer.shedExcess();
	}

	/** Undoes {@link #drain}. */
	public void resume() {
		this.device.setDraining(false);
	}

	@Override
	public String toString() {
		return "DevicePool[device=" + id() + " (" + device().name() + "), " + state() + ", "
				+ this.device.setup.allocator + ", used=" + MemorySize.format(this.device.heap.used()) + ", reserved="
				+ MemorySize.format(this.device.heap.reserved()) + ", limit="
				+ MemorySize.format(this.device.heap.limit()) + "]";
	}

}
