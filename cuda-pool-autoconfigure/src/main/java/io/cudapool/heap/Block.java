package io.cudapool.heap;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;

import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * A range of addresses. Blocks are linked in address order and are reused, so a holder
 * keeps the <i>generation</i> that it was given: odd while someone holds the block, and
 * never the same twice.
 * <p>
 * The heap's lock guards the geometry. While a block is taken, its cache's lock guards
 * the generation, the references and the attachment.
 *
 * @hidden
 */
@Internal
public final class Block {

	/** Every address and size is a multiple of this. */
	public static final long ALIGNMENT = 256;

	public static final long LARGEST_SMALL = 256 << 10;

	static final int FREE = 0;

	static final int TAKEN = 1;

	/** The empty block at each end of a segment or an address range. */
	static final int EDGE = 2;

	private static final VarHandle GENERATION = findGeneration();

	// The fields that a hit writes come in the middle, away from the cache lines of
	// neighbouring objects, which other threads' hits use.
	long address;

	long size;

	long padding1;

	long padding2;

	/** The generation that may be freed by its address alone. */
	long freeableGeneration;

	long stamp;

	long requested;

	private long generation;

	int references;

	int bin;

	boolean uncacheable;

	/** Whether a closed block has work on a borrowed stream that no event covers. */
	public volatile boolean unrecorded;

	@Nullable Object attachment;

	@Nullable Quota quota;

	@Nullable StreamCache cache;

	/**
	 * {@link #FREE}, {@link #TAKEN} or {@link #EDGE}: a number, as storing a reference
	 * costs a write barrier.
	 */
	int state = TAKEN;

	@Nullable Arena arena;

	Block previous = this;

	Block next = this;

	@Nullable Block previousInBin;

	@Nullable Block nextInBin;

	@Nullable PendingRange firstPending;

	@Nullable PendingRange lastPending;

	/**
	 * With {@link #stamp}, the work on a block that its placement has yet to take back.
	 */
	@Nullable Fence lastUsers;

	Block() {
	}

	/** A held block over memory that no heap owns. */
	public static Block foreign(StreamCache cache, long address, long bytes, Object attachment) {
		Block block = new Block();
		block.address = address;
		block.size = bytes;
		block.requested = bytes;
		block.cache = cache;
		block.attachment = attachment;
		block.nextGeneration();
		return block;
	}

	/** Large and small blocks are cached and placed apart. */
	public static boolean isLarge(long size) {
		return size > LARGEST_SMALL;
	}

	public static long alignUp(long bytes, long unit) {
		return (bytes + unit - 1) & -unit;
	}

	public long address() {
		return this.address;
	}

	public long size() {
		return this.size;
	}

	public long requested() {
		return this.requested;
	}

	public long generation() {
		return (long) GENERATION.getAcquire(this);
	}

	public int references() {
		return this.references;
	}

	public boolean isHeld() {
		return (generation() & 1) == 1;
	}

	/** Whether the block is out of the free lists: held, cached or about to be freed. */
	public boolean isTaken() {
		return this.state == TAKEN;
	}

	/** The cache of a taken block. */
	public StreamCache cache() {
		StreamCache cache = this.cache;
		if (cache == null) {
			throw new IllegalStateException("The block was never taken.");
		}
		return cache;
	}

	public @Nullable Quota quota() {
		return (this.quota != null) ? this.quota.payer() : null;
	}

	boolean isPaidBy(Quota payer) {
		return quota() == payer;
	}

	public @Nullable Object attachment() {
		return this.attachment;
	}

	/** Lets the present hold, and no later one, be {@linkplain Heap#find found}. */
	public void allowFreeByAddress() {
		this.freeableGeneration = this.generation;
	}

	/**
	 * Has a held block go straight to the heap when it is closed, however late that is.
	 */
	public void keepOutOfCache() {
		this.uncacheable = true;
	}

	/** Forgets the attachment of a block that was closed and has no references. */
	public void detach() {
		this.attachment = null;
	}

	void nextGeneration() {
		GENERATION.setRelease(this, this.generation + 1);
	}

	long end() {
		return this.address + this.size;
	}

	private static VarHandle findGeneration() {
		try {
			return MethodHandles.lookup().findVarHandle(Block.class, "generation", long.class);
		}
		catch (ReflectiveOperationException ex) {
			throw new LinkageError("Block has no generation", ex);
		}
	}

}
