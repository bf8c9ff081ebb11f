package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;

import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Answers whether pending work has ended, asking the driver about each stream at most
 * once between two calls of {@link #reset}. Guarded by the heap's lock.
 */
final class Readiness {

	private final List<Timeline> busy = new ArrayList<>();

	void reset() {
		if (!this.busy.isEmpty()) {
			this.busy.clear();
		}
	}

	/**
	 * Whether a stream can use a pending range without waiting for another; with no
	 * stream, whether all its work has ended.
	 */
	boolean isReady(PendingRange pending, @Nullable Timeline user) {
		return (pending.timeline == user || hasPassed(pending.timeline, pending.stamp))
				&& isReady(pending.others, user);
	}

	boolean isReady(@Nullable Fence list, @Nullable Timeline user) {
		for (Fence fence = list; fence != null; fence = fence.next()) {
			if (fence.timeline() != user && !hasPassed(fence.timeline(), fence.stamp())) {
				return false;
			}
		}
		return true;
	}

	/** Whether all the work has ended, as unmapping and freeing need. */
	boolean hasEnded(@Nullable Fence list) {
		return isReady(list, null);
	}

	private boolean hasPassed(Timeline timeline, long stamp) {
		if (timeline.hasPassed(stamp)) {
			return true;
		}
		if (this.busy.contains(timeline)) {
			return false;
		}
		if (timeline.poll(stamp)) {
			return true;
		}
		this.busy.add(timeline);
		return false;
	}

}
