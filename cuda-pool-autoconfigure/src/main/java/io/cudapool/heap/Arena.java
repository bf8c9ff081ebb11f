package io.cudapool.heap;

import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Best fit, with splitting and coalescing, over lists of blocks that a backing supplies.
 * <p>
 * Invariant: between the two edges of a list the blocks leave no gap, no two free blocks
 * are neighbours, and each free block is in its bin. A change first gets the objects that
 * it needs, so a full Java heap cannot stop it halfway. Guarded by the heap's lock.
 */
final class Arena {

	/** How many blocks are searched for a ready range when the best fit has none. */
	private static final int LONGEST_SEARCH = 64;

	final Bins free = new Bins();

	final Readiness readiness;

	Backing backing = Backing.SOLID;

	private final PendingRanges pendingRanges = new PendingRanges();

	private @Nullable Block spare;

	Arena(Readiness readiness) {
		this.readiness = readiness;
	}

	/** Starts a list with one free block, and answers its first edge. */
	Block addList(long address, long size) {
		Block first = newList(size);
		addList(first, address);
		return first;
	}

	/** Makes the objects of a list ahead of its memory, and answers its first edge. */
	Block newList(long size) {
		Block first = create(0, 0, Block.EDGE);
		Block block = create(0, size, Block.FREE);
		link(first, block);
		link(block, create(0, 0, Block.EDGE));
		return first;
	}

	/** Puts a {@linkplain #newList new list} to use. It allocates nothing. */
	void addList(Block first, long address) {
		Block block = first.next;
		first.address = address;
		block.address = address;
		block.next.address = block.end();
		this.free.add(block);
	}

	/** Takes a block that has memory, and that the stream can use without waiting. */
	@Nullable Block takeReady(long size, Timeline user) {
		Block best = this.free.bestFit(size);
		long address = (best != null) ? findReadyRange(best, size, user) : Backing.NONE;
		return (best != null && address != Backing.NONE) ? carve(best, address, size) : takeNextBest(best, size, user);
	}

	private @Nullable Block takeNextBest(@Nullable Block best, long size, Timeline user) {
		Block block = this.free.first(size);
		for (int seen = 0; block != null && seen < LONGEST_SEARCH; seen++, block = this.free.after(block)) {
			long address = (block != best) ? findReadyRange(block, size, user) : Backing.NONE;
			if (address != Backing.NONE) {
				return carve(block, address, size);
			}
		}
		return null;
	}

	/** Any free block that is large enough, pending or not. */
	@Nullable Block findAny(long size) {
		Block block = this.free.first(size);
		while (block != null && block.size < size) {
			block = this.free.after(block);
		}
		return block;
	}

	/** Takes a range of a free block, after making the stream wait for its last users. */
	Block takeInOrder(Block block, long address, long size, Timeline user) {
		Fence.orderBefore(PendingRanges.within(block, address, address + size), user);
		return carve(block, address, size);
	}

	/** Whether a range of a free block needs no wait by a stream, or by anyone. */
	boolean isReady(Block block, long start, long end, @Nullable Timeline user) {
		for (PendingRange pending = block.firstPending; pending != null
				&& pending.start < end; pending = pending.next) {
			if (pending.end > start && !this.readiness.isReady(pending, user)) {
				return false;
			}
		}
		return true;
	}

	private long findReadyRange(Block block, long size, Timeline user) {
		long start = this.backing.firstUsable(block.address, size, block.end(), user);
		for (PendingRange pending = block.firstPending; pending != null && start != Backing.NONE
				&& pending.start < start + size; pending = pending.next) {
			if (pending.end > start && !this.readiness.isReady(pending, user)) {
				start = this.backing.firstUsable(pending.end, size, block.end(), user);
			}
		}
		return start;
	}

	/** Cuts a range out of a free block, and drops the range's pending ranges. */
	Block carve(Block block, long address, long size) {
		stockTwoBlocks();
		if (block.firstPending != null) {
			this.pendingRanges.stock(block.firstPending.timeline);
		}
		this.backing.occupy(address, size);
		if (address > block.address) {
			Block below = splitOff(block, address - block.address, Block.FREE);
			this.pendingRanges.cutBelow(block, address, below);
			this.free.add(below);
		}
		this.pendingRanges.cutBelow(block, address + size, null);
		if (block.size == size) {
			this.free.remove(block);
			block.state = Block.TAKEN;
			return block;
		}
		Block taken = splitOff(block, size, Block.TAKEN);
		this.free.resized(block);
		return taken;
	}

	/** Makes the first bytes of a taken block a taken block of their own. */
	Block splitTaken(Block block, long size) {
		this.backing.occupy(block.address, size);
		this.backing.occupy(block.address + size, block.size - size);
		this.backing.vacate(block.address, block.size);
		return splitOff(block, size, Block.TAKEN);
	}

	/** Frees a taken block that the given work may still use. */
	void give(Block block, Timeline timeline, long stamp, @Nullable Fence others) {
		this.pendingRanges.stock(timeline);
		this.backing.vacate(block.address, block.size);
		Block left = block.previous;
		Block right = block.next;
		if (left.state == Block.FREE) {
			this.pendingRanges.append(left, block.address, block.end(), timeline, stamp, others);
			absorbNext(left);
			if (right.state == Block.FREE) {
				this.free.remove(right);
				this.pendingRanges.join(left, right);
				absorbNext(left);
			}
			this.free.resized(left);
		}
		else if (right.state == Block.FREE) {
			this.pendingRanges.prepend(right, block.address, block.end(), timeline, stamp, others);
			right.address = block.address;
			right.size += block.size;
			unlink(block);
			this.free.resized(right);
		}
		else {
			this.pendingRanges.append(block, block.address, block.end(), timeline, stamp, others);
			block.state = Block.FREE;
			this.free.add(block);
		}
	}

	private Block splitOff(Block block, long size, int state) {
		Block low = create(block.address, size, state);
		link(block.previous, low);
		link(low, block);
		block.address += size;
		block.size -= size;
		return low;
	}

	private void absorbNext(Block block) {
		block.size += block.next.size;
		unlink(block.next);
	}

	private void unlink(Block block) {
		link(block.previous, block.next);
		block.nextInBin = this.spare;
		this.spare = block;
	}

	private static void link(Block left, Block right) {
		left.next = right;
		right.previous = left;
	}

	void stockTwoBlocks() {
		while (this.spare == null || this.spare.nextInBin == null) {
			Block block = newBlock();
			block.nextInBin = this.spare;
			this.spare = block;
		}
	}

	private Block newBlock() {
		Block block = new Block();
		block.arena = this;
		return block;
	}

	private Block create(long address, long size, int state) {
		Block block = (this.spare != null) ? this.spare : newBlock();
		this.spare = block.nextInBin;
		block.address = address;
		block.size = size;
		block.state = state;
		return block;
	}

}
