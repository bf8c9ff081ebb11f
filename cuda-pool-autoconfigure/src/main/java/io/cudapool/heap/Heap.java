package io.cudapool.heap;

import java.util.NavigableMap;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * A placement under a limit, with its caches and its counts. {@link Headroom} says how
 * far it may grow.
 * <p>
 * A block is <i>taken</i> from when it leaves the placement until it returns. It is
 * <i>used</i> for that time less what it spends in a stream's cache. While caching is
 * <i>suspended</i> the caches are empty and closed, so every free comes through here.
 * <p>
 * Invariant: used ≤ taken ≤ reserved, and reserved never grows past the limit. Lock
 * order: that of {@link Retirements}, this lock, then a cache's or a timeline's. This one
 * is held while ordinary pages or segments are created and mapped. It is not held while a
 * {@link Construction} runs or retired memory is freed, nor across any call that waits
 * for the GPU. A block under construction is taken already, but nobody holds it.
 *
 * @hidden
 */
@Internal
public final class Heap implements OuterCache.Host {

	/** Growing past the most used bytes by one part in so many is worth no pause. */
	private static final int SLACK = 32;

	private volatile Placement placement;

	private @Nullable Supplier<Placement> fallback;

	private final HeapLock lock = new HeapLock();

	private final Constructions constructions = new Constructions(this.lock, () -> this.closed);

	private final Retirements retirements = new Retirements(this.lock);

	private final StreamCaches caches = new StreamCaches((block) -> giveBack(block, block.stamp, null));

	private final Accounting accounting = new Accounting(this.caches);

	private final Headroom headroom = new Headroom(this.accounting, this.caches);

	/** Discharged blocks that the placement could not take back on a full Java heap. */
	private final BlockQueue unplaced = new BlockQueue();

	private volatile long limit;

	private volatile boolean closed;

	public Heap(Placement placement, long limit) {
		this(placement, limit, null);
	}

	/**
	 * Creates the heap.
	 * @param fallback makes the placement that takes over for good if the first one finds
	 * that it cannot work here; called under the lock
	 */
	public Heap(Placement placement, long limit, @Nullable Supplier<Placement> fallback) {
		this.placement = placement;
		this.limit = limit;
		this.fallback = fallback;
	}

	/** The placement in use, which the first block may change. */
	public Placement placement() {
		return this.placement;
	}

	/** The highest limit that the reserved addresses can serve. */
	public long largestLimit() {
		return this.placement.largestLimit();
	}

	/**
	 * An upper bound on the largest block that could be had under the limit if all but
	 * some blocks were freed; for the driver's pool, an estimate. Makes no driver call.
	 * @param staying the sizes, by address, of the taken blocks that stay
	 */
	public long largestBeside(NavigableMap<Long, Long> staying) {
		long bytes = staying.values().stream().mapToLong(Long::longValue).sum();
		return locked(() -> {
			long largest = Math.min(this.limit - bytes, this.placement.largestBeside(staying, this.limit));
			return Math.max(0, largest) & -Block.ALIGNMENT;
		});
	}

	public long limit() {
		return this.limit;
	}

	public void setLimit(long limit) {
		locked(() -> this.limit = limit);
	}

	/** The most that can be taken under the limit. */
	public long capacity() {
		return this.placement.capacity(this.limit);
	}

	public long reserved() {
		return this.headroom.reserved(this.placement);
	}

	public boolean isCacheable() {
		return this.placement.isCacheable();
	}

	/** Takes a free block that needs no new memory and no waiting; or null. */
	public @Nullable Block takeReady(StreamCache cache, long size, long requested, @Nullable Quota quota) {
		this.lock.lock();
		try {
			if (Block.isLarge(size)) {
				this.caches.drainLarge(cache);
			}
			if (refusal(cache, size, quota) != null) {
				return null;
			}
			Block block = this.placement.takeReady(size, cache.timeline);
			if (block != null) {
				this.accounting.charge(block, cache, requested, quota);
				this.accounting.handOut(block, false);
			}
			return block;
		}
		finally {
			this.lock.unlock();
		}
	}

	/**
	 * Takes a block by every means short of waiting for the GPU, starting with the
	 * streams' caches. A caller that holds the lock gets {@link Kind#RELEASING} in place
	 * of a long run of driver calls.
	 */
	public Outcome take(StreamCache cache, long size, long requested, @Nullable Quota quota) {
		if (this.lock.isHeldByCurrentThread()) {
			return tryOnce(cache, size, requested, quota, BuildMode.NOT_NOW).outcome;
		}
		BuildMode mode = BuildMode.UNLOCKED;
		while (true) {
			BlockTry attempt = tryOnce(cache, size, requested, quota, mode);
			if (attempt.construction != null) {
				if (construct(attempt, attempt.construction)) {
					return attempt.outcome;
				}
				// Small pages may still be had, or other streams' pending ones.
				mode = BuildMode.PLAIN;
			}
			else if (attempt.outcome.kind() == Kind.RELEASING && !freeWaitsForKernels()) {
				finishReleases();
			}
			else {
				return attempt.outcome;
			}
		}
	}

	/**
	 * Work on other streams whose end would spare the heap from growing well past its
	 * most used bytes; or null. It has each stream's earliest, so ask again when any has
	 * ended.
	 */
	public @Nullable Fence workThatSparesGrowth(long size, Timeline user) {
		return locked(() -> {
			if (this.closed || !this.placement.hasMetBusyStream()) {
				return null;
			}
			this.caches.drain(Reach.BEFORE_GROWTH);
			long most = Math.max(this.accounting.peakUsed(), this.accounting.taken() + size);
			return this.placement.workThatSparesGrowth(size, user, most + most / SLACK - this.accounting.aside(),
					this.limit - this.accounting.aside());
		});
	}

	private BlockTry tryOnce(StreamCache cache, long size, long requested, @Nullable Quota quota, BuildMode mode) {
		BlockTry attempt = tryOnce(cache, size, requested, quota, mode, Reach.BEFORE_GROWTH);
		return (attempt.outcome.block() == null && this.caches.anyOutlastsGrowth())
				? tryOnce(cache, size, requested, quota, mode, Reach.ALL) : attempt;
	}

	private BlockTry tryOnce(StreamCache cache, long size, long requested, @Nullable Quota quota, BuildMode mode,
			Reach reach) {
		// Nothing is allocated once the block has left the placement.
		BlockTry attempt = new BlockTry();
		this.lock.lock();
		try {
			// Closed caches keep what is free from changing until the answer is known.
			this.caches.suspend(reach);
			placeLeftovers();
			Kind refusal = refusal(cache, size, quota);
			if (refusal != null) {
				attempt.outcome = Outcome.refused(refusal);
				return attempt;
			}
			Block ready = this.placement.takeReady(size, cache.timeline);
			Outcome outcome = (ready != null) ? attempt.outcome.of(ready) : place(size, cache.timeline, mode);
			Construction construction = this.placement.construction();
			Block block = outcome.block();
			if (block != null) {
				this.accounting.charge(block, cache, requested, quota);
				if (construction == null) {
					handOut(block, outcome.kind() == Kind.MISS);
				}
			}
			attempt.outcome = outcome;
			attempt.construction = construction;
			return attempt;
		}
		finally {
			try {
				this.caches.resume(reach);
			}
			finally {
				this.lock.unlock();
			}
		}
	}

	/**
	 * Builds a try's block and publishes it. Returns false, with the try undone, if the
	 * driver runs out or the heap closes.
	 */
	private boolean construct(BlockTry attempt, Construction construction) {
		boolean built;
		try {
			built = this.constructions.run(construction, attempt.publish, attempt.discharge);
		}
		catch (RuntimeException | Error ex) {
			try {
				finishReleases();
			}
			catch (RuntimeException later) {
				ex.addSuppressed(later);
			}
			throw ex;
		}
		if (!built) {
			finishReleases();
		}
		return built;
	}

	private void handOut(Block block, boolean miss) {
		this.accounting.noteReserved(reserved());
		this.accounting.handOut(block, miss);
	}

	private Outcome place(long size, Timeline user, BuildMode mode) {
		try {
			this.placement.prepare(this.limit);
		}
		catch (CudaUnavailableException ex) {
			if (this.fallback == null) {
				throw ex;
			}
			this.placement = this.fallback.get();
			this.fallback = null;
			return place(size, user, mode);
		}
		return this.headroom.take(this.placement, this.limit, size, user, mode);
	}

	/**
	 * Has an action run whenever a very large block is built or given up. Either can make
	 * room: the rest of its last page is nobody's until then. The action must not block.
	 */
	public void afterEachConstruction(Runnable action) {
		this.constructions.afterEach(action);
	}

	/**
	 * Keeps the heap from growing by more than the device can spare, which is asked
	 * before each growth.
	 */
	public void growOnlyBy(LongSupplier spareBytes) {
		this.headroom.guard(spareBytes);
	}

	/**
	 * How much more the device can spare; {@code Long.MAX_VALUE} unless it must keep some
	 * free.
	 */
	public long spare() {
		return this.headroom.spare(this.placement);
	}

	/**
	 * The most that could be taken, whatever the limit, if the device can spare that much
	 * more. The caller has the lock. A page that is created meanwhile may count twice.
	 */
	public long obtainable(LongSupplier spareBytes) {
		return this.headroom.obtainable(this.placement, spareBytes);
	}

	public boolean isGrowthGuarded() {
		return this.headroom.isGuarded();
	}

	/**
	 * Sets bytes of the limit aside for pages that the caller keeps, giving free memory
	 * back to make room. They count as used and reserved, and each must be
	 * {@linkplain #settleRoom settled}.
	 * @return {@link Kind#MISS} with no block, or a refusal
	 */
	public Outcome setRoomAside(long size, Quota quota) {
		Outcome outcome = locked(() -> setAsideOnce(size, quota));
		while (outcome.kind() == Kind.RELEASING && !this.lock.isHeldByCurrentThread() && !freeWaitsForKernels()) {
			finishReleases();
			outcome = locked(() -> setAsideOnce(size, quota));
		}
		return outcome;
	}

	private Outcome setAsideOnce(long size, Quota quota) {
		return this.closed ? Outcome.refused(Kind.DETACHED)
				: this.headroom.setAside(this.placement, this.limit, size, quota);
	}

	/** Notes that bytes which were set aside now have their page, or will get none. */
	public void settleRoom(long size) {
		this.headroom.settle(size);
	}

	/** Undoes {@link #setRoomAside}, wholly or in part. */
	public void takeBackRoom(long size, Quota quota) {
		this.lock.lock();
		try {
			if (!this.closed) {
				this.accounting.setAside(-size, quota);
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	private @Nullable Kind refusal(StreamCache cache, long size, @Nullable Quota quota) {
		if (cache.detached || this.closed) {
			return Kind.DETACHED;
		}
		if (quota != null && !quota.admits(size)) {
			return Kind.QUOTA;
		}
		return (size > this.limit - this.accounting.taken()) ? Kind.LIMIT : null;
	}

	/**
	 * Makes what lies below an address in a taken block a held block of its own, with the
	 * same home and quota. Where the memory cannot be split there, the cut moves towards
	 * {@code bound}, but not past it.
	 * @return the lower block, or null if there is no such cut
	 */
	public @Nullable Block split(Block block, long address, long bound) {
		return locked(() -> {
			Arena arena = block.arena;
			if (this.closed || arena == null || address <= block.address || address >= block.end()) {
				return null;
			}
			long cut = (bound > address) ? arena.backing.seamAbove(address) : arena.backing.seamBelow(address);
			if (cut <= block.address || cut >= block.end() || Math.abs(cut - address) > Math.abs(bound - address)) {
				return null;
			}
			arena.stockTwoBlocks();
			this.accounting.discharge(block);
			Block low = arena.splitTaken(block, cut - block.address);
			this.accounting.charge(low, block.cache(), low.size, block.quota);
			this.accounting.charge(block, block.cache(), block.size, block.quota);
			low.nextGeneration();
			return low;
		});
	}

	/** Takes back a closed block, which its home stream used up to the stamp. */
	public void give(Block block, long stamp, @Nullable Fence others) {
		this.lock.lock();
		try {
			if (!this.closed) {
				StreamCache cache = block.cache();
				giveBack(block, stamp, others);
				if (cache.isStale()) {
					this.caches.drain(cache);
				}
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	@Override
	public void takeBack(StreamCache home, Block block, long generation) {
		if (home.end(block, generation) && !this.closed) {
			giveBack(block, home.timeline.stamp(), null);
		}
	}

	private void giveBack(Block block, long stamp, @Nullable Fence others) {
		this.accounting.discharge(block);
		putBack(block, stamp, others);
	}

	private void putBack(Block block, long stamp, @Nullable Fence others) {
		try {
			this.placement.give(block, block.cache().timeline, stamp, others);
		}
		catch (OutOfMemoryError ex) {
			block.stamp = stamp;
			block.lastUsers = others;
			this.unplaced.add(block);
		}
	}

	private void placeLeftovers() {
		for (int left = this.closed ? 0 : this.unplaced.size(); left > 0; left--) {
			Block block = Objects.requireNonNull(this.unplaced.poll());
			Fence others = block.lastUsers;
			block.lastUsers = null;
			putBack(block, block.stamp, others);
		}
	}

	/** Reserves memory ahead of use, and returns whether it could be had. */
	public boolean reserve(long bytes, Timeline timeline) {
		Outcome outcome = reserveOnce(bytes, timeline);
		while (outcome.kind() == Kind.RELEASING) {
			finishReleases();
			outcome = reserveOnce(bytes, timeline);
		}
		return outcome.block() != null;
	}

	private Outcome reserveOnce(long bytes, Timeline timeline) {
		return locked(() -> {
			Outcome outcome = this.closed ? Outcome.refused(Kind.DETACHED) : place(bytes, timeline, BuildMode.PLAIN);
			Block block = outcome.block();
			if (block != null) {
				this.placement.give(block, timeline, 0, null);
				this.accounting.noteReserved(reserved());
			}
			return outcome;
		});
	}

	/**
	 * Returns free memory to the driver until at most {@code target} bytes are reserved.
	 * It blocks as {@link #finishReleases} does, even if told not to wait.
	 * @param wait whether to wait for the GPU work that holds free memory back
	 * @return the bytes released
	 */
	public long trim(long target, boolean wait) {
		Trimmed trimmed = trimOnce(target);
		long bytes = trimmed.bytes + finishReleases();
		if (!wait || trimmed.pending == null) {
			return bytes;
		}
		Fence.outlast(trimmed.pending);
		return bytes + trimOnce(target).bytes + finishReleases();
	}

	private Trimmed trimOnce(long target) {
		return locked(() -> {
			placeLeftovers();
			long before = reserved();
			if (this.closed || (before <= target && !this.placement.hasExcess())) {
				return new Trimmed(0, null);
			}
			this.caches.drainAll();
			Fence pending = this.placement.release(Math.max(0, target - this.accounting.aside()));
			return new Trimmed(Math.max(0, before - reserved()), pending);
		});
	}

	/**
	 * Frees the memory that was retired, after any that another thread is freeing. That
	 * can wait for every running kernel, so it does nothing for a caller that holds the
	 * heap's lock. What cannot be freed is kept for a later call, and the first failure
	 * is thrown.
	 * @return the bytes that this call freed
	 */
	public long finishReleases() {
		return (this.closed || this.lock.isHeldByCurrentThread()) ? 0 : this.retirements.free(this.placement);
	}

	/** Whether {@link #finishReleases} waits for every running kernel. */
	public boolean freeWaitsForKernels() {
		return this.placement.freeWaitsForKernels();
	}

	/** Opens a stream's cache, and lets its requests be served. */
	public void attach(StreamCache cache) {
		this.lock.run(() -> this.caches.add(cache));
	}

	@Override
	public void attach(OuterCache cache) {
		this.lock.run(() -> this.caches.add(cache));
	}

	@Override
	public void detach(OuterCache cache) {
		this.lock.run(() -> {
			this.caches.remove(cache);
			this.accounting.addCounts(cache.hits(), 0);
		});
	}

	/** Empties a cache and refuses it from now on. */
	public void detach(StreamCache cache) {
		this.lock.run(() -> {
			this.caches.remove(cache);
			this.accounting.addCounts(cache.takeHits(), 0);
		});
	}

	/** Empties and closes the caches until a matching {@link #resumeCaching}. */
	public void suspendCaching(Reach reach) {
		this.lock.lock();
		try {
			this.caches.suspend(reach);
		}
		finally {
			this.lock.unlock();
		}
	}

	/** It makes no object, so that a full Java heap cannot leave the caches off. */
	public void resumeCaching(Reach reach) {
		this.lock.lock();
		try {
			this.caches.resume(reach);
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Adds a listener. Caching is suspended while there is one. */
	public void addListener(HeapListener listener) {
		this.lock.run(() -> {
			suspendCaching(Reach.FREED);
			this.accounting.addListener(listener);
		});
	}

	/** Removes a listener, if it is there. */
	public void removeListener(HeapListener listener) {
		this.lock.run(() -> {
			if (this.accounting.removeListener(listener)) {
				resumeCaching(Reach.FREED);
			}
		});
	}

	/** A walk whose steps need the lock. It ends when the heap closes. */
	Walk walk() {
		Walk walk = locked(this.placement::walk);
		return (most, visitor) -> !this.closed && walk.step(most, visitor);
	}

	/** Between two steps of a long task, lets those who wait for the lock have it. */
	public void giveWay() {
		this.lock.giveWay();
	}

	/** The hold on the block that starts at an address, if it may be freed by that. */
	public @Nullable Hold find(long address) {
		this.lock.lock();
		try {
			Block block = this.closed ? null : this.accounting.takenAt(address, this.placement);
			long generation = (block != null) ? block.generation() : 0;
			boolean found = block != null && block.address == address && (generation & 1) == 1
					&& generation == block.freeableGeneration;
			return (block != null && found) ? new Hold(block, block.cache(), generation) : null;
		}
		finally {
			this.lock.unlock();
		}
	}

	/**
	 * Visits the taken and free blocks in address order, leaving the streams' caches
	 * alone.
	 */
	public void forEachBlock(BlockVisitor visitor) {
		this.lock.lock();
		try {
			if (!this.closed) {
				this.caches.drainOuter();
				this.placement.forEach(visitor);
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	/** The used bytes, without locking: exact only while nothing changes. */
	public long used() {
		return this.accounting.used();
	}

	/** The bytes that are charged to a quota but rest in the caches. */
	public long cachedBytes(Quota quota) {
		return this.caches.cachedBytes(quota);
	}

	/** The figures. A driver call that holds the lock for long does not hold this up. */
	public HeapUsage usage() {
		boolean exact = this.lock.tryLock(1, TimeUnit.SECONDS);
		try {
			if (!exact || this.closed) {
				return this.accounting.usage(reserved(), 0, 0, exact);
			}
			return this.accounting.usage(reserved(), this.placement.freeBlocks() + this.caches.cachedBlocks(),
					this.placement.stranded(this.accounting.taken() - this.accounting.aside()), true);
		}
		finally {
			if (exact) {
				this.lock.unlock();
			}
		}
	}

	/** Counts hits and misses on from those of a heap that this one replaces. */
	public void continueCounts(HeapUsage earlier) {
		this.accounting.addCounts(earlier.hits(), earlier.misses());
	}

	public void resetPeaks() {
		this.lock.run(() -> this.accounting.resetPeaks(reserved()));
	}

	/**
	 * Returns all that it can to the driver, held blocks too, and then throws the first
	 * failure. No GPU work is queued.
	 */
	public void close() {
		Cleanup cleanup = new Cleanup();
		this.lock.run(() -> {
			cleanup.attempt(() -> suspendCaching(Reach.ALL));
			this.closed = true;
		});
		this.constructions.awaitEnd();
		this.retirements.between(() -> {
			this.accounting.clear();
			cleanup.attempt(this.placement::close);
		});
		cleanup.attempt(() -> this.retirements.free(this.placement));
		cleanup.finish();
	}

	/**
	 * Stops serving and taking back, without freeing anything or waiting for the lock.
	 */
	public void abandon() {
		this.closed = true;
	}

	/**
	 * Runs an action under the lock unless another thread has that, and returns whether
	 * it ran.
	 */
	public boolean ifFree(Runnable action) {
		if (!this.lock.tryLock()) {
			return false;
		}
		try {
			action.run();
			return true;
		}
		finally {
			this.lock.unlock();
		}
	}

	@Override
	public <T extends @Nullable Object> T locked(Supplier<T> action) {
		return this.lock.get(action);
	}

	/** As {@link #locked}, for an action with no result. */
	public void run(Runnable action) {
		this.lock.run(action);
	}

	/** One generation's hold on a block. */
	public record Hold(Block block, StreamCache cache, long generation) {
	}

	/** One try at a block, with all the objects that finishing it takes. */
	@SuppressWarnings("UnnecessaryLambda")
	private final class BlockTry {

		private Outcome outcome = Outcome.serving(false);

		private @Nullable Construction construction;

		private final Runnable publish = () -> handOut(block(), true);

		private final Runnable discharge = () -> Heap.this.accounting.discharge(block());

		private Block block() {
			return Objects.requireNonNull(this.outcome.block());
		}

	}

	private record Trimmed(long bytes, @Nullable Fence pending) {
	}

}
