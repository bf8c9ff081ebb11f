package io.cudapool;

import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;

import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;
import io.cudapool.heap.HeapUsage;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.SegmentedPlacement;
import io.cudapool.heap.StreamCache;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * The pool of pinned host memory, which all devices share. It belongs to the context of
 * the first device that needs it. Safe for use from any thread.
 */
public final class PinnedPool {

	/** Staging leaves the rest of the limit to the application's own buffers. */
	private static final int STAGING_SHARE = 4;

	private final long limit;

	private final Supplier<List<Device>> devices;

	private final AtomicReference<@Nullable Backing> backing = new AtomicReference<>();

	private final Tally tally = new Tally();

	private final Staging staging = new Staging();

	PinnedPool(long limit, Supplier<List<Device>> devices) {
		this.limit = limit;
		this.devices = devices;
	}

	/**
	 * Takes a buffer, whose contents are undefined. At the limit this waits for the
	 * copies of closed buffers and for the library's own, but not for open buffers.
	 * @throws CudaOutOfMemoryException when memory is short
	 */
	public PinnedBuffer allocate(long bytes) {
		Allocations.requireNotNegative(bytes);
		Backing current = backing(null);
		current.owner.requireSound();
		if (bytes == 0) {
			return new PinnedBuffer(current, null, 0);
		}
		if (bytes > current.heap.capacity()) {
			throw refuse(Reason.TOO_LARGE, bytes);
		}
		Outcome outcome = current.take(bytes);
		if (outcome.block() == null) {
			outcome = takeAfterCopies(current, bytes);
		}
		if (outcome.block() == null) {
			current.owner.requireSound();
			throw refuse(Refusals.reasonOf(outcome.kind()), bytes);
		}
		PinnedBuffer buffer = new PinnedBuffer(current, outcome.block(), bytes);
		if (this.devices.get().stream().anyMatch((device) -> device.allocations.isZeroing())) {
			// It may have staged another tenant's data.
			buffer.zero();
		}
		return buffer;
	}

	/** One staged piece can split the only free range that is large enough. */
	private Outcome takeAfterCopies(Backing current, long bytes) {
		this.staging.pause();
		try {
			while (true) {
				long staged = this.staging.bytes();
				Outcome outcome = current.take(bytes);
				if (outcome.pending() != null) {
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

	/** As {@link #allocate}, but empty when memory is short. */
	public Optional<PinnedBuffer> tryAllocate(long bytes) {
		try {
			return Optional.of(allocate(bytes));
		}
		catch (CudaOutOfMemoryException ex) {
			return Optional.empty();
		}
	}

	/**
	 * A buffer for the library's own copy, if one can be had without waiting. It goes
	 * back through {@link #unstage}.
	 */
	@Nullable PinnedBuffer stage(Device device, long bytes) {
		Backing current = backing(device);
		if (current.owner.failure() != null || current.heap.used() + bytes > this.limit / STAGING_SHARE) {
			return null;
		}
		if (!this.staging.tryAdd(bytes)) {
			return null;
		}
		Block block = null;
		try {
			block = current.take(bytes).block();
			return (block != null) ? new PinnedBuffer(current, block, bytes) : null;
		}
		finally {
			if (block == null) {
				this.staging.remove(bytes);
			}
		}
	}

	void unstage(PinnedBuffer piece) {
		try {
			piece.close();
		}
		finally {
			this.staging.remove(piece.sizeBytes());
		}
	}

	private CudaOutOfMemoryException refuse(Reason reason, long bytes) {
		this.tally.failed();
		MemoryStats stats = stats();
		return new CudaOutOfMemoryException(reason, bytes,
				"Cannot allocate " + MemorySize.format(bytes) + " of pinned host memory: "
						+ MemorySize.format(stats.usedBytes()) + " is used and "
						+ MemorySize.format(stats.reservedBytes()) + " reserved, under a limit of "
						+ MemorySize.format(this.limit)
						+ ((reason == Reason.OTHER_PROCESS) ? ", and the host has no more to pin. Free host memory."
								: ". Close pinned buffers, or raise cuda.pool.pinned.limit."));
	}

	/**
	 * The memory of a device that has failed is given up, and another device takes over.
	 */
	private Backing backing(@Nullable Device preferred) {
		Backing current = this.backing.get();
		if (current == null || current.owner.failure() != null) {
			Device owner = (preferred != null) ? preferred : chooseOwner();
			if (current == null || owner.isSound()) {
				this.backing.compareAndSet(current, Backing.on(owner, this.limit, usage()));
			}
		}
		return Objects.requireNonNull(this.backing.get());
	}

	private Device chooseOwner() {
		return this.devices.get()
			.stream()
			.max(Comparator.comparing(Device::isSound).thenComparing((device) -> device.context.isStarted()))
			.orElseThrow(
					() -> new IllegalStateException("Pinned memory needs a device's context. Add a device first."));
	}

	public MemoryStats stats() {
		HeapUsage usage = usage();
		Counts counts = this.tally.sinceReset(usage);
		return new Snapshots.Memory(this.limit, usage.reserved(), usage.used(), usage.peakUsed(), usage.peakReserved(),
				counts.hits(), counts.misses(), counts.failures(), 0, Snapshots.fragmentation(usage));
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
		return (current != null && current.owner.isSound()) ? current.heap.trim(0, true) : 0;
	}

	Counts counts() {
		return this.tally.sinceStart(usage());
	}

	private HeapUsage usage() {
		Backing current = this.backing.get();
		return (current != null) ? current.heap.usage() : new HeapUsage(0, 0, 0, 0, 0, 0, 0, 0);
	}

	long usedBytesOn(Device device) {
		Backing current = this.backing.get();
		return (current != null && current.owner == device) ? current.heap.used() : 0;
	}

	/** Frees all the memory, if it belongs to this device's context. */
	void closeWith(Device device) {
		Backing current = this.backing.get();
		if (current != null && current.owner == device) {
			current.heap.close();
		}
	}

	@Override
	public String toString() {
		MemoryStats stats = stats();
		return "PinnedPool[used=" + MemorySize.format(stats.usedBytes()) + ", reserved="
				+ MemorySize.format(stats.reservedBytes()) + ", limit=" + MemorySize.format(this.limit) + "]";
	}

	/** The heap, and the device whose context it lives in. */
	record Backing(Device owner, Heap heap, StreamCache cache) {

		static Backing on(Device owner, long limit, HeapUsage earlier) {
			SegmentedPlacement placement = new SegmentedPlacement(
					(bytes) -> owner.context.call((driver) -> driver.allocatePinned(bytes)),
					(address) -> owner.context.run((driver) -> driver.freePinned(address)));
			Heap heap = new Heap(placement, limit);
			heap.continueCounts(earlier);
			return new Backing(owner, heap, new StreamCache(Timeline.host(owner.events), owner, false));
		}

		Outcome take(long bytes) {
			long size = Block.alignUp(bytes, Block.ALIGNMENT);
			Block block = this.heap.takeReady(this.cache, size, bytes, null);
			Outcome outcome = (block != null) ? new Outcome(Outcome.Kind.HIT, block, null)
					: this.heap.take(this.cache, size, bytes, null);
			while (outcome.kind() == Outcome.Kind.RELEASING) {
				this.heap.finishReleases();
				outcome = this.heap.take(this.cache, size, bytes, null);
			}
			return outcome;
		}

	}

}
