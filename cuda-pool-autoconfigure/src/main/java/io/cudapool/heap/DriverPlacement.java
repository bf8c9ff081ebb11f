package io.cudapool.heap;

import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.order.Events;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Hands every request to a stream-ordered pool of the driver.
 * <p>
 * The driver's own size cap cannot be changed once a pool exists, so the limit is kept
 * here: an allocation that takes the pool past it is undone before anyone sees it. If its
 * stream is busy, the memory that it added cannot be trimmed yet. That <i>excess</i> is
 * kept off the accounting, and nothing is allocated until it has gone.
 *
 * @hidden
 */
@Internal
public final class DriverPlacement extends Placement {

	/** The driver reserves memory in pieces of this size. */
	public static final long CHUNK = 32L << 20;

	private static final int FIRST_SWEEP = 64;

	/** How long an idle GPU may take to reach the free that undoes an allocation. */
	private static final long UNDO_NANOS = 200_000;

	private final Events events;

	private final DeviceContext context;

	private final boolean shareable;

	private final Map<Integer, Integer> peerAccess;

	private final NavigableMap<Long, Block> taken = new TreeMap<>();

	/** Blocks whose free the driver refused, to be tried again, with their last users. */
	private final Map<Long, @Nullable Fence> unfreed = new TreeMap<>();

	private long pool;

	/** Frees blocks whose home stream cannot be touched, or must not be held up. */
	private @Nullable Timeline freeing;

	/**
	 * An event behind each stream's last free. The driver trims only frees that the host
	 * has synchronised with; seeing them complete in a query is not enough.
	 */
	private final Map<Timeline, QueuedFree> queuedFrees = new HashMap<>();

	/** The free that undid an allocation, until the pool is trimmed after it. */
	private @Nullable QueuedFree excess;

	/** The private streams that are still to be destroyed. */
	private final Set<Long> streams = new HashSet<>();

	private int nextSweep = FIRST_SWEEP;

	/** The address that the driver last accepted a free of. */
	private long lastFreed;

	private volatile long reserved;

	public DriverPlacement(Events events, boolean shareable, Map<Integer, Integer> peerAccess) {
		this.events = events;
		this.context = events.context();
		this.shareable = shareable;
		this.peerAccess = new HashMap<>(peerAccess);
	}

	/** The driver's pool; creates it. Called under the heap's lock. */
	public long pool() {
		if (this.pool == 0) {
			this.pool = this.context.call(this::createPool);
		}
		return this.pool;
	}

	private long createPool(DriverCalls driver) {
		long created = driver.createPool(this.context.device().id(), this.shareable);
		try {
			driver.setPoolAttribute(created, Cuda.POOL_RELEASE_THRESHOLD, -1);
			this.peerAccess.forEach((peer, access) -> driver.setPoolAccess(created, peer, access));
			return created;
		}
		catch (RuntimeException ex) {
			driver.destroyPool(created);
			throw ex;
		}
	}

	@Override
	public void openTo(int peer) {
		this.peerAccess.put(peer, Cuda.ACCESS_READ_WRITE);
		if (this.pool != 0) {
			this.context.run((driver) -> driver.setPoolAccess(this.pool, peer, Cuda.ACCESS_READ_WRITE));
		}
	}

	@Override
	List<Remnant> remnants() {
		return this.taken.values()
			.stream()
			.map((block) -> new Remnant(List.of(block.address), block.size, () -> freeNow(block.address)))
			.toList();
	}

	private void freeNow(long address) {
		this.context.run((driver) -> {
			if (this.taken.containsKey(address)) {
				driver.free(address);
				this.taken.remove(address);
			}
			// The driver trims only frees that a synchronisation has seen.
			driver.synchronizeContext();
			driver.trimPool(this.pool, 0);
		});
	}

	@Override
	long reserved() {
		return this.reserved;
	}

	@Override
	long capacity(long limit) {
		return limit & -CHUNK;
	}

	@Override
	boolean isCacheable() {
		return false;
	}

	@Override
	@Nullable Block takeReady(long size, Timeline user) {
		return null;
	}

	@Override
	Outcome take(long size, Timeline user, long limit) {
		if (this.queuedFrees.size() >= this.nextSweep) {
			acknowledgeFrees();
		}
		if (this.excess == null) {
			Outcome first = attempt(size, user, limit);
			if (first.block() != null) {
				return first;
			}
		}
		Fence pending = release(0);
		if (this.excess != null) {
			return Outcome.refused(Kind.PENDING, this.excess.fence());
		}
		Outcome outcome = attempt(size, user, limit);
		return (outcome.block() != null) ? outcome : Outcome.refused(outcome.kind(), pending);
	}

	/**
	 * An excess lasts as long as its stream is busy. So a request that may have to be
	 * undone is made on a new stream, unless its own is idle or has just freed enough.
	 */
	private Outcome attempt(long size, Timeline user, long limit) {
		QueuedFree last = this.queuedFrees.get(user);
		if (last != null && last.size >= size) {
			last.size -= size;
			return attemptOn(user, size, user, limit);
		}
		if (Block.alignUp(size, CHUNK) <= limit - this.reserved
				|| this.context.call((driver) -> driver.isStreamIdle(user.stream()))) {
			return attemptOn(user, size, user, limit);
		}
		Timeline trial = createStream();
		try {
			return attemptOn(trial, size, user, limit);
		}
		finally {
			discard(trial);
		}
	}

	private Timeline createStream() {
		long stream = this.context.call(DriverCalls::createStream);
		this.streams.add(stream);
		return new Timeline(this.events, stream, false);
	}

	/** A stream that will not go now stays until the close, and costs no block. */
	private void discard(Timeline trial) {
		try {
			DeviceContext.twice(trial::record);
			trial.letGo();
			insist(() -> this.context.run((driver) -> driver.destroyStream(trial.stream())));
			this.streams.remove(trial.stream());
		}
		catch (CudaDriverException ex) {
			if (ex.isSticky()) {
				throw ex;
			}
		}
	}

	private Outcome attemptOn(Timeline stream, long size, Timeline user, long limit) {
		long before = this.reserved;
		long handle = pool();
		long address;
		try {
			address = this.context.call((driver) -> driver.allocateFromPool(handle, size, stream.stream()));
		}
		catch (CudaDriverException ex) {
			if (ex.code() == Cuda.ERROR_OUT_OF_MEMORY) {
				return Outcome.refused(Kind.DRIVER);
			}
			throw ex;
		}
		boolean keep = false;
		try {
			long after = readReserved();
			if (after > Math.max(limit, before)) {
				return Outcome.refused(Kind.FRAGMENTED);
			}
			stream.orderBefore(stream.stamp(), user);
			Outcome outcome = Outcome.serving(after > before);
			Block block = new Block();
			block.address = address;
			block.size = size;
			this.taken.put(address, block);
			keep = true;
			this.reserved = after;
			return outcome.of(block);
		}
		finally {
			if (!keep) {
				undo(address, stream);
			}
		}
	}

	private void undo(long address, Timeline stream) {
		QueuedFree free;
		try {
			free = new QueuedFree(stream, DeviceContext.twice(this.events::take));
			insist(() -> queue(free, address, stream));
		}
		catch (CudaDriverException ex) {
			this.unfreed.put(address, Fence.add(null, stream, stream.stamp()));
			throw ex;
		}
		this.excess = free;
		// Nobody may record on a borrowed stream later.
		free.stamp = DeviceContext.twice(stream::record);
		insist(() -> trimExcess(UNDO_NANOS));
	}

	private void trimExcess(long patience) {
		QueuedFree free = this.excess;
		if (free != null && acknowledge(free, patience)) {
			this.context.run((driver) -> driver.trimPool(this.pool, this.reserved));
			this.reserved = readReserved();
			this.excess = null;
			this.events.giveBack(free.event);
		}
	}

	@Override
	boolean hasExcess() {
		return this.excess != null;
	}

	private static void insist(Runnable call) {
		DeviceContext.twice(() -> {
			call.run();
			return true;
		});
	}

	private long readReserved() {
		return DeviceContext
			.twice(() -> this.context.call((driver) -> driver.poolAttribute(this.pool, Cuda.POOL_RESERVED_BYTES)));
	}

	@Override
	void give(Block block, Timeline home, long stamp, @Nullable Fence others) {
		long address = block.address;
		this.taken.remove(address);
		this.lastFreed = 0;
		try {
			if (others != null || !home.ifTouchable((stream) -> free(address, home).size = block.size)) {
				freeAfter(address, Fence.add(others, home, stamp));
			}
		}
		catch (CudaDriverException ex) {
			this.unfreed.put(address, Fence.add(others, home, stamp));
		}
		catch (OutOfMemoryError ex) {
			// The heap gives it again, which only a block that is not yet freed can bear.
			if (this.lastFreed != address) {
				throw ex;
			}
		}
	}

	private void freeAfter(long address, @Nullable Fence fence) {
		Fence.orderBefore(fence, freeing());
		free(address, freeing());
	}

	private Timeline freeing() {
		if (this.freeing == null) {
			this.freeing = createStream();
		}
		return this.freeing;
	}

	private QueuedFree free(long address, Timeline timeline) {
		QueuedFree last = this.queuedFrees.computeIfAbsent(timeline, (key) -> new QueuedFree(key, this.events.take()));
		queue(last, address, timeline);
		return last;
	}

	private void queue(QueuedFree free, long address, Timeline timeline) {
		long stream = timeline.stream();
		this.context.run((driver) -> {
			driver.freeAsync(address, stream);
			this.lastFreed = address;
		});
		try {
			// Only this very event shows the driver that the host has seen the free.
			insist(() -> this.context.queueOn(stream, (driver) -> driver.recordEvent(free.event, stream)));
			free.recorded = true;
		}
		catch (CudaDriverException | OutOfMemoryError ex) {
			// The block is freed, so it must not be tried again.
			free.recorded = false;
		}
		free.timeline = timeline;
		free.stamp = timeline.stamp();
	}

	/** Synchronises with a free if it has ended, so that no waiting is involved. */
	private boolean acknowledge(QueuedFree free, long patience) {
		if (!free.recorded) {
			// Its own stream may be gone by now, or be the legacy one.
			long stream = freeing().stream();
			free.timeline.orderBefore(free.stamp, freeing());
			this.context.run((driver) -> driver.recordEvent(free.event, stream));
			free.timeline = freeing();
			free.stamp = freeing().stamp();
			free.recorded = true;
		}
		if (!free.timeline.hasPassed(free.stamp) && !this.context.completesWithin(free.event, patience)) {
			return false;
		}
		this.context.run((driver) -> driver.synchronizeEvent(free.event));
		return true;
	}

	/** Synchronises with the frees that have ended, and returns the others. */
	private @Nullable Fence acknowledgeFrees() {
		Fence pending = null;
		for (Iterator<QueuedFree> frees = this.queuedFrees.values().iterator(); frees.hasNext();) {
			QueuedFree last = frees.next();
			if (acknowledge(last, 0)) {
				frees.remove();
				this.events.giveBack(last.event);
			}
			else {
				pending = Fence.union(pending, last.fence());
			}
		}
		this.nextSweep = FIRST_SWEEP + 2 * this.queuedFrees.size();
		return pending;
	}

	@Override
	@Nullable Fence release(long target) {
		if (this.pool == 0) {
			return null;
		}
		for (Long address : this.unfreed.keySet().toArray(Long[]::new)) {
			freeAfter(address, this.unfreed.get(address));
			this.unfreed.remove(address);
		}
		Fence pending = acknowledgeFrees();
		trimExcess(0);
		// The driver keeps at least what it is told to, so round down to stay under.
		this.context.run((driver) -> driver.trimPool(this.pool, target & -CHUNK));
		if (this.excess != null) {
			this.reserved = Math.min(reserved(), readReserved());
			return Fence.union(pending, this.excess.fence());
		}
		this.reserved = readReserved();
		return (this.reserved > target) ? pending : null;
	}

	/**
	 * The driver does not say where its chunks lie, so this covers the blocks with as few
	 * as it can. A new block gets the other chunks, or what is left of one of those.
	 */
	@Override
	long largestBeside(NavigableMap<Long, Long> staying, long limit) {
		long room = capacity(limit);
		long widest = 0;
		long unused = 0;
		long covered = 0;
		for (Map.Entry<Long, Long> block : staying.entrySet()) {
			if (block.getKey() >= covered) {
				widest = Math.max(widest, unused);
				unused = 0;
				covered = block.getKey();
			}
			long added = Block.alignUp(Math.max(0, block.getKey() + block.getValue() - covered), CHUNK);
			covered += added;
			room -= added;
			unused += added - block.getValue();
		}
		return Math.max(room, Math.max(widest, unused));
	}

	/** The driver does not say which of its free bytes are stranded. */
	@Override
	long stranded(long takenBytes) {
		return 0;
	}

	@Override
	int freeBlocks() {
		return 0;
	}

	@Override
	Walk walk() {
		long[] reached = { 0 };
		return (most, visitor) -> {
			Iterator<Block> blocks = this.taken.tailMap(reached[0]).values().iterator();
			for (int left = most; left > 0 && blocks.hasNext(); left--) {
				Block block = blocks.next();
				visitor.visit(block, block.address, block.end());
				reached[0] = block.end();
			}
			return blocks.hasNext();
		};
	}

	@Override
	void close() {
		Cleanup cleanup = new Cleanup();
		// A plain free of a pool's memory needs no stream, and waits for nothing.
		for (Set<Long> addresses : List.of(this.taken.keySet(), this.unfreed.keySet())) {
			addresses.forEach((address) -> cleanup.attempt(() -> this.context.run((driver) -> driver.free(address))));
			addresses.clear();
		}
		this.streams
			.forEach((stream) -> cleanup.attempt(() -> this.context.run((driver) -> driver.destroyStream(stream))));
		this.streams.clear();
		if (this.pool != 0) {
			cleanup.attempt(() -> {
				this.context.run((driver) -> driver.destroyPool(this.pool));
				this.pool = 0;
				this.reserved = 0;
			});
		}
		cleanup.finish();
	}

	private static final class QueuedFree {

		private final long event;

		/** Whether the event stands behind the free. */
		private boolean recorded = true;

		private Timeline timeline;

		/**
		 * Taken after the event was recorded, so the event is complete once it passes.
		 */
		private long stamp;

		/** What is left of the last block freed. */
		private long size;

		QueuedFree(Timeline timeline, long event) {
			this.timeline = timeline;
			this.event = event;
		}

		Fence fence() {
			return new Fence(this.timeline, this.stamp, null);
		}

	}

}
