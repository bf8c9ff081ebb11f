package io.cudapool.heap;

import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * A range of a free block that GPU work may still use. A block's pending ranges are in
 * address order and do not overlap, so merging two blocks keeps the dependencies of each
 * exactly where they were, and a busy stream's free does not taint its idle neighbours.
 */
final class PendingRange {

	long start;

	long end;

	long stamp;

	Timeline timeline;

	/** Work on further streams. */
	@Nullable Fence others;

	@Nullable PendingRange next;

	PendingRange(Timeline timeline) {
		this.timeline = timeline;
	}

	boolean hasPassed() {
		return this.others == null && this.timeline.hasPassed(this.stamp);
	}

	boolean continuesWith(PendingRange right) {
		return this.end == right.start && this.timeline == right.timeline && this.stamp == right.stamp
				&& this.others == null && right.others == null;
	}

}
