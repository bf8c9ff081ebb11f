package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;

import io.cudapool.driver.DeviceInfo;
import io.cudapool.engine.Device;
import io.cudapool.engine.PlatformThreads;
import io.cudapool.engine.Scope;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.InvalidSettingException;
import org.jspecify.annotations.Nullable;

/**
 * The pooled memory of one device, under a limit. Safe for use from any thread, whatever
 * CUDA context that thread has; the context is left as it was. The pool lives as long as
 * its {@link CudaPools}.
 */
public final class DevicePool implements DeviceAllocator {

	private final Device device;

	private final DeviceSetup setup;

	private final PlatformThreads platformThreads;

	final Tenant anonymous;

	private final CudaStream defaultStream;

	/** What users see of the streams that scopes are lent, by place. */
	private final Map<Integer, CudaStream> lentStreams = new ConcurrentHashMap<>();

	DevicePool(Device device, DeviceSetup setup, PlatformThreads platformThreads) {
		this.device = device;
		this.setup = setup;
		this.platformThreads = platformThreads;
		this.anonymous = new Tenant(this, device, device.tenants.anonymous);
		this.defaultStream = new CudaStream(this, device.streams.defaultStream);
	}

	Device engine() {
		return this.device;
	}

	/** Throws what {@link #setLimit} would, and changes nothing. */
	void checkLimit(MemorySize limit) {
		this.device.tenants.checkLimit(limitBytes(limit), limit);
	}

	private long limitBytes(MemorySize limit) {
		return this.setup.checkLimit(limit, allocator(), this.device.heap.largestLimit());
	}

	AllocatorType allocator() {
		return DeviceSetup.typeOf(this.device.heap.placement());
	}

	CudaStream lentStream(Scope scope) {
		CudaStream stream = this.lentStreams.get(scope.place);
		return (stream != null) ? stream
				: this.lentStreams.computeIfAbsent(scope.place, (place) -> new CudaStream(this, scope.stream));
	}

	/** The device's ordinal. */
	public int id() {
		return this.device.id();
	}

	public DeviceInfo device() {
		return this.setup.device;
	}

	public DeviceState state() {
		return Snapshots.stateOf(this.device.lifecycle);
	}

	/** The sticky error that made the device fail, if it has. */
	public Optional<CudaDriverException> failure() {
		return Optional.ofNullable(this.device.lifecycle.failure());
	}

	public Duration acquireTimeout() {
		return this.setup.settings.acquireTimeout();
	}

	@Override
	public DevicePool pool() {
		return this;
	}

	@Override
	public DeviceBuffer allocate(CudaStream stream, long bytes) {
		return this.anonymous.allocate(stream, bytes);
	}

	@Override
	public Optional<DeviceBuffer> tryAllocate(CudaStream stream, long bytes) {
		return this.anonymous.tryAllocate(stream, bytes);
	}

	@Override
	public DeviceBuffer acquire(CudaStream stream, long bytes, Duration timeout) {
		return this.anonymous.acquire(stream, bytes, timeout);
	}

	@Override
	public CompletableFuture<DeviceBuffer> acquireAsync(CudaStream stream, long bytes, Duration timeout) {
		return this.anonymous.acquireAsync(stream, bytes, timeout);
	}

	/**
	 * Allocates against a tenant's budget.
	 * @throws IllegalArgumentException if there is no such tenant
	 */
	public DeviceAllocator tenant(String name) {
		return new Tenant(this, this.device, this.device.tenants.named(name));
	}

	/**
	 * Adds a tenant, or changes its budget. Waiting requests feel the change at once, and
	 * open buffers are left alone. Percentages are of the device's memory.
	 * @param guaranteed the bytes that nobody else may use
	 * @param limit the most that the tenant may use
	 * @throws InvalidSettingException if the guarantee is above that limit or does not
	 * fit beside the others, or if the name differs from another tenant's only in case,
	 * dashes, underscores or outer spaces; nothing then changes
	 */
	public void setTenant(String name, MemorySize guaranteed, MemorySize limit) {
		this.device.tenants.set(name, this.setup.bytes(guaranteed), this.setup.bytes(limit));
	}

	/**
	 * Removes a tenant. Its open buffers stay valid, and its waiting and later requests
	 * fail with {@link IllegalArgumentException}.
	 * @return whether there was one
	 */
	public boolean removeTenant(String name) {
		return this.device.tenants.remove(name);
	}

	/**
	 * Closes the buffer that starts at an address, for code that kept only that. It finds
	 * only buffers that the application allocated outside a scope, and never a scope's, a
	 * spill group's, a model's or libtorch's memory. An address cannot tell which of the
	 * application's own buffers is meant, so free each once.
	 * @return whether such a buffer was open there
	 */
	public boolean free(long address) {
		return this.device.releases.free(address) || this.device.leaks.free(address);
	}

	/**
	 * Closes the buffer that one of this pool's {@linkplain #suspectedLeaks reports} is
	 * about, and never a later one at its address. Call it when no kernel of your own
	 * will use that address again.
	 * @return whether that buffer was still open
	 */
	public boolean free(LeakReport report) {
		return report instanceof SuspectedLeak leak && this.device.leaks.freeWatched(leak.id());
	}

	/** The legacy default stream. */
	public CudaStream defaultStream() {
		return this.defaultStream;
	}

	/**
	 * A new stream that does not synchronise with the default one. Close it when done.
	 */
	public CudaStream createStream() {
		return new CudaStream(this, this.device.streams.create(DeviceStream.Kind.OWNED));
	}

	/**
	 * Wraps a {@code CUstream} of this pool's context that someone else owns. Before it
	 * is destroyed, close either the wrapper or all the buffers that use it. Keep the
	 * wrapper for as long as the stream, since memory is reused fastest within one
	 * wrapper.
	 */
	public CudaStream borrowStream(long handle) {
		DeviceStream stream = this.device.streams.borrow(handle);
		return (stream.guard != null) ? new CudaStream(this, stream) : this.defaultStream;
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
		return new DeviceBuffer(stream, this.device.releases.wrap(stream.state, address, bytes));
	}

	/**
	 * Runs your own CUDA calls with this device's context current. A virtual thread could
	 * change carriers between two calls, so its action runs on a platform thread while it
	 * waits; thread-locals do not follow.
	 */
	public <T extends @Nullable Object> T withContext(Supplier<T> action) {
		this.device.lifecycle.requireSound();
		return this.platformThreads.call(() -> this.device.lifecycle.context.bound(action));
	}

	public DeviceStats stats() {
		return Snapshots.of(this.device, allocator());
	}

	/** Zeroes the counts, and sets the peaks to the present figures. */
	public void resetStats() {
		this.device.tally.reset(this.device.heap.usage());
		this.device.heap.resetPeaks();
	}

	/**
	 * The used and free blocks in address order. The driver's pool shows used ones only.
	 * Allocation goes on while they are listed, without the streams' caches.
	 */
	public List<BlockInfo> blocks() {
		return BlockDescriber.list(this.device, () -> {
		});
	}

	/** The watched buffers of any kind that look leaked, largest first. */
	public List<LeakReport> suspectedLeaks() {
		this.device.leaks.check();
		return this.device.leaks.suspects().stream().map(SuspectedLeak::of).toList();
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
		return trim(this.setup.initialSize);
	}

	/** Returns all free memory to the driver, and answers how many bytes that was. */
	public long emptyCache() {
		return trim(0);
	}

	/**
	 * Moves every idle spill group off the card, waiting for its queued work, and then
	 * empties the cache.
	 * @return the bytes released
	 */
	public long spill() {
		return this.device.lifecycle.isSound() ? this.device.groups.evictions.spillAll() + emptyCache() : 0;
	}

	/**
	 * Changes the limit. Lowering it takes nothing from open buffers, and takes effect as
	 * they close.
	 * @return the bytes released at once
	 */
	public long setLimit(MemorySize limit) {
		this.device.tenants.setLimit(limitBytes(limit), limit);
		return this.device.trimmer.reconsider();
	}

	/**
	 * Changes the reserved bytes above which free memory goes back, about once a second.
	 * @return the bytes released at once
	 */
	public long setReleaseThreshold(MemorySize threshold) {
		return this.device.trimmer.setReleaseThreshold(this.setup.bytes(threshold));
	}

	/**
	 * Refuses new scopes and allocations, and gives memory back as work ends. Open scopes
	 * and waiting requests carry on.
	 * @return the bytes released at once
	 */
	public long drain() {
		this.device.lifecycle.setDraining(true);
		return this.device.trimmer.reconsider();
	}

	/** Undoes {@link #drain}. */
	public void resume() {
		this.device.lifecycle.setDraining(false);
		this.device.trimmer.reconsider();
	}

	@Override
	public String toString() {
		return "DevicePool[device=" + id() + " (" + device().name() + "), " + state() + ", " + allocator() + ", used="
				+ MemorySize.format(this.device.heap.used()) + ", reserved="
				+ MemorySize.format(this.device.heap.reserved()) + ", limit="
				+ MemorySize.format(this.device.heap.limit()) + "]";
	}

}
