package io.cudapool.engine.transfer;

import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.admission.Refusals;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Checks;
import io.cudapool.engine.base.Counts;
import io.cudapool.engine.base.Failures;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Tally;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.LeakTracker;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;
import io.cudapool.heap.HeapUsage;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.SegmentedPlacement;
import io.cudapool.heap.StreamCache;
import io.cudapool.order.Events;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * The pool of pinned host memory, which all devices share. It belongs to the context of
 * the first device that needs it. Safe for use from any thread.
 */
@Internal
public final class PinnedHeap {

	/** Staging leaves the rest of the limit to the application's own buffers. */
	private static final int STAGING_SHARE = 4;

	private static final long SMALLEST_PIECE = 16 << 10;

	private final long limit;

	private final Supplier<List<Owner>> devices;

	private final AtomicReference<@Nullable Backing> backing = new AtomicReference<>();

	private final Tally tally = new Tally();

	private final Staging staging = new Staging();

	private final Runnable release;

	public PinnedHeap(long limit, Supplier<List<Owner>> devices, Background background) {
		this.release = background.coalesced("Releasing pinned memory", () -> backing(null).heap.finishReleases());
		this.limit = limit;
		this.devices = devices;
	}

	/**
	 * Takes a buffer, whose contents are undefined. At the limit this waits for the
	 * copies of closed buffers and for the library's own, but not for open buffers.
	 * @throws CudaOutOfMemoryException when memory is short
	 */
	public PinnedMemory allocate(long bytes) {
		try {
			return take(bytes);
		}
		catch (CudaDriverException ex) {
			this.tally.failures.count(ex);
			throw ex;
		}
	}

	private PinnedMemory take(long bytes) {
		Checks.requireNotNegative(bytes);
		Backing current = backing(null);
		requireSound(current.owner.device());
		if (bytes == 0) {
			return new PinnedMemory(current, null, 0, false);
		}
		if (bytes > current.heap.capacity()) {
			throw refuse(Reason.TOO_LARGE, bytes);
		}
		Outcome outcome = current.take(bytes);
		if (outcome.block() == null) {
			outcome = takeAfterCopies(current, bytes);
		}
		if (outcome.block() == null) {
			requireSound(current.owner.device());
			throw refuse(Refusals.reasonOf(outcome.kind()), bytes);
		}
		Block block = outcome.block();
		try {
			PinnedMemory buffer = new PinnedMemory(current, block, bytes, outcome.kind() == Outcome.Kind.MISS);
			if (this.devices.get().stream().anyMatch((device) -> device.zeroing().getAsBoolean())) {
				// It may have staged another tenant's data.
				buffer.zero();
			}
			return buffer;
		}
		catch (RuntimeException | Error ex) {
			current.heap.give(block, 0, null);
			throw ex;
		}
	}

	/** One staged chunk can split the only free range that is large enough. */
	private Outcome takeAfterCopies(Backing current, long bytes) {
		this.staging.pause();
		try {
			while (true) {
				long staged = this.staging.bytes();
				Outcome outcome = current.take(bytes);
				if (outcome.kind() == Outcome.Kind.RELEASING) {
					current.heap.finishReleases();
				}
				else if (outcome.pending() != null) {
					Fence.outlast(outcome.pending());
				}
				else if (outcome.block() == null && staged > 0 && bytes - staged <= this.limit - current.heap.used()) {
					this.staging.awaitEnd();
				}
				else {
					return outcome;
				}
			}
		}
		finally {
			this.staging.resume();
		}
	}

	/**
	 * Memory for one of the library's own copies on a stream, if some can be had without
	 * waiting.
	 * @param forHost whether the host writes it first, so that it cannot rely on the
	 * stream's order
	 */
	@Nullable Chunk stage(Owner device, DeviceStream stream, long bytes, boolean forHost) {
		// Few sizes, so that a stream's cache serves most copies.
		long size = Math.max(SMALLEST_PIECE, Long.highestOneBit(2 * bytes - 1));
		Backing current = backing(device);
		if (size > this.limit / STAGING_SHARE || !current.owner.device().isSound() || !this.staging.tryAdd(size)) {
			return null;
		}
		Chunk chunk = null;
		Block block = null;
		try {
			StreamCache cache = current.cacheOf(stream);
			block = (cache == null) ? null : forHost ? cache.takeIdle(size) : cache.take(size, size, null);
			block = (block != null) ? block : takeForStaging(current, size);
			chunk = (block != null) ? new Chunk(current, this.staging, stream, cache, block) : null;
			return chunk;
		}
		finally {
			if (chunk == null) {
				this.staging.remove(size);
				if (block != null) {
					// From the stream's cache, it may still carry an earlier copy.
					current.heap.give(block, (block.cache() == current.cache) ? 0 : stream.timeline.stamp(), null);
				}
			}
		}
	}

	long stagingRoom() {
		return Math.max(0, this.limit / STAGING_SHARE - this.staging.bytes());
	}

	private @Nullable Block takeForStaging(Backing current, long size) {
		if (current.heap.used() + size > this.limit / STAGING_SHARE) {
			return null;
		}
		Outcome outcome = current.take(size);
		if (outcome.kind() == Outcome.Kind.RELEASING) {
			this.release.run();
		}
		return outcome.block();
	}

	private void requireSound(Lifecycle device) {
		if (!device.isSound()) {
			DeviceUnavailableException failure = device.unavailable();
			if (!device.isClosed()) {
				this.tally.failures.count(failure);
			}
			throw failure;
		}
	}

	private CudaOutOfMemoryException refuse(Reason reason, long bytes) {
		HeapUsage usage = usage();
		CudaOutOfMemoryException failure = new CudaOutOfMemoryException(reason, bytes,
				"Cannot allocate " + Text.bytes(bytes) + " of pinned host memory: " + Text.bytes(usage.used())
						+ " is used and " + Text.bytes(usage.reserved()) + " reserved, under a limit of "
						+ Text.bytes(this.limit)
						+ ((reason == Reason.OTHER_PROCESS) ? ", and the host has no more to pin. Free host memory."
								: ". Close pinned buffers, or raise cuda.pool.pinned.limit."));
		this.tally.failures.count(failure);
		return failure;
	}

	public Failures failures() {
		return this.tally.failures;
	}

	/**
	 * The memory of a device that has failed is given up, and another device takes over.
	 */
	private Backing backing(@Nullable Owner preferred) {
		Backing current = this.backing.get();
		if (current == null || current.owner.device().failure() != null) {
			Owner owner = (preferred != null) ? preferred : chooseOwner();
			if (current == null || owner.device().isSound()) {
				this.backing.compareAndSet(current, Backing.on(owner, this.limit, usage()));
			}
		}
		return Objects.requireNonNull(this.backing.get());
	}

	private Owner chooseOwner() {
		return this.devices.get()
			.stream()
			.max(Comparator.comparing((Owner owner) -> owner.device().isSound())
				.thenComparing((owner) -> owner.device().context.isStarted()))
			.orElseThrow(
					() -> new IllegalStateException("Pinned memory needs a device's context. Add a device first."));
	}

	public long limit() {
		return this.limit;
	}

	public HeapUsage usage() {
		Backing current = this.backing.get();
		return (current != null) ? current.heap.usage() : new HeapUsage(0, 0, 0, 0, 0, 0, 0, 0);
	}

	public Counts countsSinceReset(HeapUsage usage) {
		return this.tally.sinceReset(usage);
	}

	/** Zeroes the counts, and sets the peaks to the present figures. */
	public void resetStats() {
		this.tally.reset(usage());
		Backing current = this.backing.get();
		if (current != null) {
			current.heap.resetPeaks();
		}
	}

	/** Unpins all free memory, and answers how many bytes that was. */
	public long emptyCache() {
		Backing current = this.backing.get();
		return (current != null && current.owner.device().isSound()) ? current.heap.trim(0, true) : 0;
	}

	public Counts counts() {
		return this.tally.sinceStart(usage());
	}

	public long usedBytesOn(Lifecycle device) {
		Backing current = this.backing.get();
		return (current != null && current.owner.device() == device) ? current.heap.used() : 0;
	}

	/** Frees all the memory, if it belongs to this device's context. */
	public void closeWith(Lifecycle device) {
		Backing current = this.backing.get();
		if (current != null && current.owner.device() == device) {
			current.heap.close();
		}
	}

	/**
	 * A device, as pinned memory needs it.
	 *
	 * @param zeroing whether it keeps users from reading each other's old data
	 */
	public record Owner(Lifecycle device, DriverCalls calls, Events events, LeakTracker leaks,
			BooleanSupplier zeroing) {

	}

	/** The heap, and the device whose context it lives in. */
	record Backing(Owner owner, Heap heap, StreamCache cache, Map<DeviceStream, StreamCache> staged) {

		static Backing on(Owner owner, long limit, HeapUsage earlier) {
			SegmentedPlacement placement = new SegmentedPlacement(
					(bytes) -> owner.device().context.call((driver) -> driver.allocatePinned(bytes)),
					(address) -> owner.device().context.run((driver) -> driver.freePinned(address)));
			Heap heap = new Heap(placement, limit);
			heap.continueCounts(earlier);
			return new Backing(owner, heap, new StreamCache(Timeline.host(owner.events()), owner, false),
					new ConcurrentHashMap<>());
		}

		/**
		 * The cache of a scope's stream, which lives as long as its pool. Other streams
		 * have none.
		 */
		@Nullable StreamCache cacheOf(DeviceStream stream) {
			StreamCache known = this.staged.get(stream);
			return (known != null || stream.kind != DeviceStream.Kind.LENT) ? known
					: this.staged.computeIfAbsent(stream, (key) -> {
						StreamCache created = new StreamCache(stream.timeline, stream, true);
						this.heap.attach(created);
						return created;
					});
		}

		Outcome take(long bytes) {
			long size = Block.alignUp(bytes, Block.ALIGNMENT);
			Block block = this.heap.takeReady(this.cache, size, bytes, null);
			if (block == null) {
				return this.heap.take(this.cache, size, bytes, null);
			}
			try {
				return new Outcome(Outcome.Kind.HIT, block, null);
			}
			catch (OutOfMemoryError ex) {
				this.heap.give(block, 0, null);
				throw ex;
			}
		}

	}

}
