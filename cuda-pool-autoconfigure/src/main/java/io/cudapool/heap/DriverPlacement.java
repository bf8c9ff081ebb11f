package io.cudapool.heap;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.TreeMap;
import java.util.function.Consumer;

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
 * here: an allocation that takes the pool past it is undone before anyone sees it.
 *
 * @hidden
 */
@Internal
public final class DriverPlacement extends Placement {

	/** The driver reserves memory in pieces of this size. */
	public static final long CHUNK = 32L << 20;

	private static final int FIRST_SWEEP = 64;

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

	private int nextSweep = FIRST_SWEEP;

	private volatile long reserved;

	public DriverPlacement(Events events, boolean shareable, Map<Integer, Integer> peerAccess) {
		this.events = events;
		this.context = events.context();
		this.shareable = shareable;
		this.peerAccess = peerAccess;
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
		Outcome outcome = attempt(size, user, limit);
		if (outcome.block() != null) {
			return outcome;
		}
		Fence pending = release(0);
		outcome = attempt(size, user, limit);
		return (outcome.block() != null) ? outcome : Outcome.refused(outcome.kind(), pending);
	}

	/**
	 * Undoing waits for the stream, with the heap locked. So a request that may have to
	 * be undone is made on a new stream, unless its own is idle or has just freed enough.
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
		Timeline trial = new Timeline(this.events, this.context.call(DriverCalls::createStream), false);
		try {
			return attemptOn(trial, size, user, limit);
		}
		finally {
			trial.freeze();
			insist((driver) -> driver.destroyStream(trial.stream()));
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
			keep = true;
			this.reserved = after;
			Block block = new Block();
			block.address = address;
			block.size = size;
			this.taken.put(address, block);
			return Outcome.served(block, after > before);
		}
		finally {
			if (!keep) {
				undo(address, stream, before);
			}
		}
	}

	private void undo(long address, Timeline user, long reservedBefore) {
		try {
			insist((driver) -> driver.freeAsync(address, user.stream()));
			insist((driver) -> {
				driver.synchronizeStream(user.stream());
				driver.trimPool(this.pool, reservedBefore);
			});
		}
		finally {
			this.reserved = readReserved();
		}
	}

	private void insist(Consumer<DriverCalls> call) {
		DeviceContext.twice(() -> {
			this.context.run(call);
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
		try {
			if (others != null || !home.ifTouchable((stream) -> free(address, home).size = block.size)) {
				freeAfter(address, Fence.add(others, home, stamp));
			}
		}
		catch (CudaDriverException ex) {
			this.unfreed.put(address, Fence.add(others, home, stamp));
		}
	}

	private void freeAfter(long address, @Nullable Fence fence) {
		if (this.freeing == null) {
			this.freeing = new Timeline(this.events, this.context.call(DriverCalls::createStream), false);
		}
		Fence.orderBefore(fence, this.freeing);
		free(address, this.freeing);
	}

	private QueuedFree free(long address, Timeline timeline) {
		QueuedFree last = this.queuedFrees.computeIfAbsent(timeline, (key) -> new QueuedFree(this.events.take()));
		this.context.run((driver) -> {
			driver.freeAsync(address, timeline.stream());
			last.stamp = timeline.stamp();
			try {
				driver.recordEvent(last.event, timeline.stream());
			}
			catch (CudaDriverException ex) {
				// The block is freed, so it must not be tried again.
				driver.synchronizeStream(timeline.stream());
			}
		});
		return last;
	}

	/** Synchronises with the frees that have ended, and answers the others. */
	private @Nullable Fence acknowledgeFrees() {
		Fence pending = null;
		for (Timeline timeline : List.copyOf(this.queuedFrees.keySet())) {
			QueuedFree last = Objects.requireNonNull(this.queuedFrees.get(timeline));
			if (timeline.hasPassed(last.stamp) || this.context.call((driver) -> driver.isEventComplete(last.event))) {
				this.context.run((driver) -> driver.synchronizeEvent(last.event));
				this.queuedFrees.remove(timeline);
				this.events.giveBack(last.event);
			}
			else {
				pending = Fence.add(pending, timeline, last.stamp);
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
		// The driver keeps at least what it is told to, so round down to stay under.
		this.context.run((driver) -> driver.trimPool(this.pool, target & -CHUNK));
		this.reserved = readReserved();
		return (this.reserved > target) ? pending : null;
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
	void forEach(BlockVisitor visitor) {
		this.taken.values().forEach((block) -> visitor.visit(block, block.address, block.end()));
	}

	@Override
	void close() {
		if (this.pool == 0) {
			return;
		}
		Timeline timeline = this.freeing;
		this.context.run((driver) -> {
			this.taken.keySet().forEach((address) -> driver.freeAsync(address, Cuda.STREAM_DEFAULT));
			this.unfreed.keySet().forEach((address) -> driver.freeAsync(address, Cuda.STREAM_DEFAULT));
			driver.synchronizeStream(Cuda.STREAM_DEFAULT);
			if (timeline != null) {
				driver.destroyStream(timeline.stream());
			}
			driver.destroyPool(this.pool);
		});
		this.taken.clear();
		this.pool = 0;
		this.reserved = 0;
	}

	private static final class QueuedFree {

		private final long event;

		private long stamp;

		/** What is left of the last block freed. */
		private long size;

		QueuedFree(long event) {
			this.event = event;
		}

	}

}
