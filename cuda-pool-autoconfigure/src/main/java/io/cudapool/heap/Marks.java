package io.cudapool.heap;

import org.jspecify.annotations.Nullable;

/**
 * Keeps the marks of free blocks in step as they are split and merged. Marks are reused,
 * so that a warm heap makes no garbage. Guarded by the heap's lock.
 */
final class Marks {

	private @Nullable Mark spare;

	/** Marks a range at or past the end of the block's last mark. */
	void append(Block block, long start, long end, Timeline timeline, long stamp, @Nullable Fence others) {
		Mark last = block.lastMark;
		if (last != null && last.end == start && last.timeline == timeline && last.stamp == stamp && last.others == null
				&& others == null) {
			last.end = end;
			return;
		}
		if (others == null && timeline.hasPassed(stamp)) {
			return;
		}
		Mark mark = create(start, end, timeline, stamp, others);
		if (last == null) {
			block.firstMark = mark;
		}
		else {
			last.next = mark;
		}
		block.lastMark = mark;
	}

	/** Marks a range that ends at or before the block's first mark. */
	void prepend(Block block, long start, long end, Timeline timeline, long stamp, @Nullable Fence others) {
		Mark first = block.firstMark;
		if (first != null && first.start == end && first.timeline == timeline && first.stamp == stamp
				&& first.others == null && others == null) {
			first.start = start;
			return;
		}
		if (others == null && timeline.hasPassed(stamp)) {
			return;
		}
		Mark mark = create(start, end, timeline, stamp, others);
		mark.next = first;
		block.firstMark = mark;
		if (first == null) {
			block.lastMark = mark;
		}
	}

	/** Moves all of a block's marks to the end of its left neighbour's. */
	void join(Block left, Block right) {
		Mark first = right.firstMark;
		if (first == null) {
			return;
		}
		Mark last = left.lastMark;
		left.lastMark = right.lastMark;
		if (last == null) {
			left.firstMark = first;
		}
		else if (last.continuesWith(first) || first.hasPassed()) {
			last.end = first.hasPassed() ? last.end : first.end;
			last.next = first.next;
			if (first.next == null) {
				left.lastMark = last;
			}
			recycle(first);
		}
		else {
			last.next = first;
		}
		right.firstMark = null;
		right.lastMark = null;
	}

	/** Removes what lies below an address, handing it to {@code heir} if there is one. */
	void cutBelow(Block block, long address, @Nullable Block heir) {
		Mark mark = block.firstMark;
		while (mark != null && mark.start < address) {
			if (heir != null) {
				append(heir, mark.start, Math.min(mark.end, address), mark.timeline, mark.stamp, mark.others);
			}
			if (mark.end > address) {
				mark.start = address;
				return;
			}
			Mark next = mark.next;
			recycle(mark);
			mark = next;
			block.firstMark = next;
		}
		if (mark == null) {
			block.lastMark = null;
		}
	}

	/** The work that may still use a range of a free block. */
	static @Nullable Fence within(Block block, long start, long end) {
		Fence fence = null;
		for (Mark mark = block.firstMark; mark != null && mark.start < end; mark = mark.next) {
			if (mark.end > start) {
				fence = Fence.add(Fence.union(fence, mark.others), mark.timeline, mark.stamp);
			}
		}
		return fence;
	}

	private Mark create(long start, long end, Timeline timeline, long stamp, @Nullable Fence others) {
		Mark mark = this.spare;
		if (mark == null) {
			mark = new Mark(timeline);
		}
		this.spare = mark.next;
		mark.next = null;
		mark.start = start;
		mark.end = end;
		mark.stamp = stamp;
		mark.others = others;
		if (mark.timeline != timeline) {
			mark.timeline = timeline;
		}
		return mark;
	}

	private void recycle(Mark mark) {
		mark.others = null;
		mark.next = this.spare;
		this.spare = mark;
	}

}
