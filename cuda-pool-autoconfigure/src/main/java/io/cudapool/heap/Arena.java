package io.cudapool.heap;

import io.cudapool.heap.Block.State;
import org.jspecify.annotations.Nullable;

/**
 * Best fit, with splitting and coalescing, over lists of blocks that a backing supplies.
 * <p>
 * Invariant: between the two edges of a list the blocks leave no gap, no two free blocks
 * and no two holes are neighbours, and each free block or hole is in its bins. Guarded by
 * the heap's lock.
 */
final class Arena {

	/** How many blocks are searched for a ready range when the best fit is pending. */
	private static final int LONGEST_SEARCH = 64;

	final Bins free = new Bins();

	final Bins holes = new Bins();

	private final Marks marks = new Marks();

	private final Readiness readiness;

	private @Nullable Block spare;

	Arena(Readiness readiness) {
		this.readiness = readiness;
	}

	/** Starts a list with one free block or hole, and answers its first edge. */
	Block addList(long address, long size, State state) {
		Block first = create(address, 0, State.EDGE);
		Block last = create(address + size, 0, State.EDGE);
		Block block = create(address, size, state);
		link(first, block);
		link(block, last);
		binsOf(block).add(block);
		return first;
	}

	/** Takes a block that the stream can use without waiting for another. */
	@Nullable Block takeReady(long size, Timeline user) {
		Block best = this.free.bestFit(size);
		if (best != null && isReady(best, best.address + size, user)) {
			return carve(best, best.address, size);
		}
		Block block = this.free.first(size);
		for (int seen = 0; block != null && seen < LONGEST_SEARCH; seen++, block = this.free.after(block)) {
			long address = (block.size >= size) ? findReadyRange(block, size, user) : -1;
			if (address != -1) {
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
		Fence.orderBefore(Marks.within(block, address, address + size), user);
		return carve(block, address, size);
	}

	/** Whether the stream can use a free block, up to an address, without waiting. */
	boolean isReady(Block block, long end, Timeline user) {
		for (Mark mark = block.firstMark; mark != null && mark.start < end; mark = mark.next) {
			if (!this.readiness.isReady(mark, user)) {
				return false;
			}
		}
		return true;
	}

	private long findReadyRange(Block block, long size, Timeline user) {
		long start = block.address;
		for (Mark mark = block.firstMark; mark != null && mark.start < start + size; mark = mark.next) {
			if (!this.readiness.isReady(mark, user)) {
				start = mark.end;
			}
		}
		return (start + size <= block.end()) ? start : -1;
	}

	/**
	 * Cuts a range out of a free block or a hole and drops the range's marks. What lies
	 * above the range stays in {@code block}.
	 */
	Block carve(Block block, long address, long size) {
		Bins bins = binsOf(block);
		if (address > block.address) {
			Block below = splitOff(block, address - block.address, block.state);
			this.marks.cutBelow(block, address, below);
			bins.add(below);
		}
		this.marks.cutBelow(block, address + size, null);
		if (block.size == size) {
			bins.remove(block);
			block.state = State.TAKEN;
			return block;
		}
		Block taken = splitOff(block, size, State.TAKEN);
		bins.resized(block);
		return taken;
	}

	/** Frees a taken block that the given work may still use; answers what it became. */
	Block give(Block block, Timeline timeline, long stamp, @Nullable Fence others) {
		Block left = block.previous;
		Block right = block.next;
		if (left.state == State.FREE) {
			this.marks.append(left, block.address, block.end(), timeline, stamp, others);
			absorbNext(left);
			if (right.state == State.FREE) {
				this.free.remove(right);
				this.marks.join(left, right);
				absorbNext(left);
			}
			this.free.resized(left);
			return left;
		}
		if (right.state == State.FREE) {
			this.marks.prepend(right, block.address, block.end(), timeline, stamp, others);
			right.address = block.address;
			right.size += block.size;
			unlink(block);
			this.free.resized(right);
			return right;
		}
		this.marks.append(block, block.address, block.end(), timeline, stamp, others);
		block.state = State.FREE;
		this.free.add(block);
		return block;
	}

	/** Turns a taken block into a hole. */
	void vacate(Block block) {
		Block hole = block;
		hole.state = State.HOLE;
		if (hole.previous.state == State.HOLE) {
			hole = hole.previous;
			this.holes.remove(hole);
			absorbNext(hole);
		}
		if (hole.next.state == State.HOLE) {
			this.holes.remove(hole.next);
			absorbNext(hole);
		}
		this.holes.add(hole);
	}

	private Bins binsOf(Block block) {
		return (block.state == State.HOLE) ? this.holes : this.free;
	}

	private Block splitOff(Block block, long size, State state) {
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

	private Block create(long address, long size, State state) {
		Block block = this.spare;
		if (block == null) {
			block = new Block();
			block.arena = this;
		}
		this.spare = block.nextInBin;
		block.address = address;
		block.size = size;
		if (block.state != state) {
			block.state = state;
		}
		return block;
	}

}
