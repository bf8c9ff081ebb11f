package io.cudapool.heap;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.util.function.Consumer;
import java.util.function.Supplier;

import io.cudapool.driver.VirtualThreads;
import io.cudapool.error.Internal;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * One stream's side of a heap: a small cache of the blocks that it freed, and the lock
 * that settles who closes a block. A stream runs in order, so it can have its own blocks
 * back at once, with no driver call and nothing shared with other streams.
 * <p>
 * Small blocks are kept in sets by size. Large ones share one set, and stay only until a
 * large request misses: kept longer, they would stop their neighbours from merging and
 * make the pool grow.
 * <p>
 * An operation <i>retains</i> a block while it is being queued, and that reference keeps
 * a closed block from being reused. Whoever closes a block with no references, or
 * <i>relinquishes</i> the last on a closed one, disposes of it, and exactly one thread
 * does.
 * <p>
 * The lock is a spin lock, taken last and held for a few instructions. Only a drain,
 * which holds the heap's lock too, keeps it longer.
 *
 * @hidden
 */
@Internal
public final class StreamCache {

	private static final int SET_BITS = 5;

	private static final int WAYS = 4;

	/**
	 * Unused entries at each end of {@link #sizes}, two cache lines' worth. Each hit
	 * writes that array, and the collector may move another thread's objects next to it.
	 */
	private static final int MARGIN = 16;

	private static final int LARGE_SET = MARGIN + (WAYS << SET_BITS);

	/**
	 * After this many blocks found no room, the cache holds stale sizes and is drained.
	 */
	private static final int MOST_REJECTIONS = 32;

	private static final VarHandle LOCKED = findLock();

	// Padding keeps other caches off the cache line that each hit writes.
	long before1;

	long before2;

	long before3;

	long before4;

	long before5;

	long before6;

	@SuppressWarnings("unused")
	private long locked;

	private long hits;

	private long cachedBytes;

	private long cachedBlocks;

	private long rejections;

	long after1;

	long after2;

	long after3;

	long after4;

	long after5;

	long after6;

	/** Whether the cache takes blocks. */
	private boolean open;

	/** Whether the heap refuses this cache. Guarded by the heap's lock. */
	boolean detached;

	final Timeline timeline;

	private final Object owner;

	/** The size of the block in each way, or 0 where it is empty. */
	private final long[] sizes;

	/** An empty way keeps its last block, so that putting it back stores no reference. */
	private final Block[] blocks;

	public StreamCache(Timeline timeline, Object owner, boolean caching) {
		this.timeline = timeline;
		this.owner = owner;
		this.blocks = new Block[caching ? LARGE_SET + WAYS : 0];
		this.sizes = new long[caching ? this.blocks.length + MARGIN : 0];
	}

	public Object owner() {
		return this.owner;
	}

	/** A cached block of exactly this size, now held; or null. */
	public @Nullable Block take(long size, long requested, @Nullable Quota quota) {
		if (this.sizes.length == 0) {
			return null;
		}
		int set = setOf(size);
		if (!mayHold(set, size)) {
			return null;
		}
		lock();
		for (int way = set; way < set + WAYS; way++) {
			if (this.sizes[way] == size && this.blocks[way].quota == quota) {
				Block block = takeWay(way, requested);
				unlock();
				return block;
			}
		}
		unlock();
		return null;
	}

	/**
	 * A cached block of exactly this size whose work is known to have ended, as the host
	 * needs; or null.
	 */
	public @Nullable Block takeIdle(long size) {
		int set = setOf(size);
		lock();
		for (int way = set; way < set + WAYS; way++) {
			if (this.sizes[way] == size && this.timeline.hasPassed(this.blocks[way].stamp)) {
				Block block = takeWay(way, size);
				unlock();
				return block;
			}
		}
		unlock();
		return null;
	}

	/**
	 * Makes this the home of a block that the caller has just taken through another
	 * cache.
	 */
	public void adopt(Block block) {
		block.cache = this;
	}

	private Block takeWay(int way, long requested) {
		Block block = this.blocks[way];
		this.cachedBytes -= this.sizes[way];
		this.sizes[way] = 0;
		this.cachedBlocks--;
		this.hits++;
		block.requested = requested;
		block.nextGeneration();
		return block;
	}

	/**
	 * Ends a generation's hold on a block, and caches the block if nothing else is due.
	 */
	public Closing close(Block block, long generation) {
		lock();
		Closing result = Closing.STALE;
		if (block.generation() == generation) {
			block.nextGeneration();
			boolean done = block.references > 0 || (block.attachment == null && cache(block));
			result = done ? Closing.DONE : Closing.DISPOSE;
		}
		unlock();
		return result;
	}

	/**
	 * As {@link #close}, for a block that is not to be cached. Returns whether the caller
	 * must dispose of it.
	 */
	boolean end(Block block, long generation) {
		lock();
		boolean held = block.generation() == generation;
		if (held) {
			block.nextGeneration();
		}
		boolean dispose = held && block.references == 0;
		unlock();
		return dispose;
	}

	/** Offers the cache a closed block that only this stream used. */
	public boolean offer(Block block) {
		lock();
		boolean cached = cache(block);
		unlock();
		return cached;
	}

	/** Retains a block, if that generation still holds it. */
	public boolean retain(Block block, long generation) {
		lock();
		boolean held = block.generation() == generation;
		if (held) {
			block.references++;
		}
		unlock();
		return held;
	}

	/**
	 * Drops a reference, and answers whether the caller must now dispose of the block.
	 */
	public boolean relinquish(Block block) {
		lock();
		boolean last = --block.references == 0 && !block.isHeld();
		unlock();
		return last;
	}

	/** The attachment of a retained block, which is made if there is none. */
	public Object attach(Block block, Supplier<Object> factory) {
		lock();
		try {
			Object attachment = block.attachment;
			if (attachment == null) {
				attachment = factory.get();
				block.attachment = attachment;
			}
			return attachment;
		}
		finally {
			unlock();
		}
	}

	/**
	 * Spares a miss the lock. A block that it overlooks is found when the cache is
	 * drained.
	 */
	private boolean mayHold(int set, long size) {
		for (int way = set; way < set + WAYS; way++) {
			if (this.sizes[way] == size) {
				return true;
			}
		}
		return false;
	}

	private boolean cache(Block block) {
		long size = block.size;
		if (!this.open || block.uncacheable) {
			return false;
		}
		int set = setOf(size);
		for (int way = set; way < set + WAYS; way++) {
			if (this.sizes[way] == 0) {
				this.sizes[way] = size;
				if (this.blocks[way] != block) {
					this.blocks[way] = block;
				}
				this.cachedBytes += size;
				this.cachedBlocks++;
				block.stamp = this.timeline.stamp();
				return true;
			}
		}
		this.rejections += (set == LARGE_SET) ? 0 : 1;
		return false;
	}

	/** Empties the cache, and says whether it takes blocks from now on. */
	void drain(boolean stayOpen, Consumer<Block> heap) {
		lock();
		try {
			this.open = stayOpen && this.sizes.length > 0;
			this.rejections = 0;
			drainFrom(MARGIN, heap);
		}
		finally {
			unlock();
		}
	}

	void drainLarge(Consumer<Block> heap) {
		long any = 0;
		for (int way = LARGE_SET; way < this.blocks.length; way++) {
			any |= this.sizes[way];
		}
		if (any != 0) {
			lock();
			try {
				drainFrom(LARGE_SET, heap);
			}
			finally {
				unlock();
			}
		}
	}

	private void drainFrom(int first, Consumer<Block> heap) {
		for (int way = first; way < this.blocks.length && this.cachedBlocks > 0; way++) {
			if (this.sizes[way] != 0) {
				this.cachedBytes -= this.sizes[way];
				this.cachedBlocks--;
				this.sizes[way] = 0;
				heap.accept(this.blocks[way]);
			}
		}
	}

	/** Hands the count of hits over, and starts again from 0. */
	long takeHits() {
		lock();
		long count = this.hits;
		this.hits = 0;
		unlock();
		return count;
	}

	/** The cached bytes that are charged to a quota. */
	long cachedBytes(Quota quota) {
		long bytes = 0;
		lock();
		for (int way = MARGIN; way < this.blocks.length; way++) {
			bytes += (this.sizes[way] != 0 && this.blocks[way].isPaidBy(quota)) ? this.sizes[way] : 0;
		}
		unlock();
		return bytes;
	}

	// These read without the lock: a figure may be a moment old.

	boolean isStale() {
		return this.rejections >= MOST_REJECTIONS;
	}

	long hits() {
		return this.hits;
	}

	long cachedBytes() {
		return this.cachedBytes;
	}

	long cachedBlocks() {
		return this.cachedBlocks;
	}

	private static int setOf(long size) {
		return Block.isLarge(size) ? LARGE_SET
				: MARGIN + (int) ((size * 0x9E3779B97F4A7C15L) >>> (Long.SIZE - SET_BITS)) * WAYS;
	}

	private void lock() {
		if (!LOCKED.compareAndSet(this, 0L, 1L)) {
			lockContended();
		}
	}

	private void lockContended() {
		long start = System.nanoTime();
		for (int tries = 0; (long) LOCKED.getOpaque(this) != 0 || !LOCKED.compareAndSet(this, 0L, 1L); tries++) {
			if (tries < 100) {
				Thread.onSpinWait();
			}
			else {
				VirtualThreads.pause(start, 1000);
			}
		}
	}

	private void unlock() {
		LOCKED.setRelease(this, 0L);
	}

	private static VarHandle findLock() {
		try {
			return MethodHandles.lookup().findVarHandle(StreamCache.class, "locked", long.class);
		}
		catch (ReflectiveOperationException ex) {
			throw new LinkageError("StreamCache has no lock", ex);
		}
	}

	/** What is left to do after {@link #close}. */
	public enum Closing {

		/** That generation had ended already. */
		STALE,

		/** Nothing: the block is cached, or the last reference will see to it. */
		DONE,

		/** The caller must dispose of the block. */
		DISPOSE

	}

}
