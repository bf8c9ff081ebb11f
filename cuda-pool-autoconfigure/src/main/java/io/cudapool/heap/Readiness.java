package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;

import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Finds out whether pending work has ended. A stream that was found busy is not asked
 * again before the next {@link #reset}, which comes by itself every few requests. Guarded
 * by the heap's lock.
 */
final class Readiness {

	/** For how many requests a stream is taken to be still busy. */
	private static final int BUSY_REQUESTS = 16;

	/** For how many requests, at most, its large frees are followed closely. */
	private static final int WATCHED_REQUESTS = 1024;

	private final List<Timeline> busy = new ArrayList<>();

	private final List<Timeline> watched = new ArrayList<>();

	/** Watched frees that no event may cover yet. */
	private @Nullable Fence uncovered;

	private int requests;

	void reset() {
		if (!this.busy.isEmpty()) {
			this.busy.clear();
		}
	}

	/**
	 * Begins a request, and returns whether some stream is taken to be busy unasked.
	 */
	boolean nextRequest() {
		if (this.watched.isEmpty()) {
			return false;
		}
		Fence frees = this.uncovered;
		this.uncovered = null;
		for (Fence free = frees; free != null; free = free.next()) {
			free.timeline().poll(free.stamp());
		}
		this.requests = (this.requests + 1) % WATCHED_REQUESTS;
		if (this.requests % BUSY_REQUESTS == 0) {
			reset();
		}
		if (this.requests == 0) {
			this.watched.clear();
		}
		return !this.busy.isEmpty();
	}

	/**
	 * Notes a free that others are likely to want. If its stream has been busy, the next
	 * request puts an event behind it. A later event would be behind more work, and the
	 * pool would grow meanwhile.
	 */
	void follow(Timeline timeline, long stamp) {
		if (this.watched.contains(timeline)) {
			this.uncovered = Fence.add(this.uncovered, timeline, stamp);
		}
	}

	boolean hasMetBusyStream() {
		return !this.watched.isEmpty();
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
		if (!this.watched.contains(timeline)) {
			this.watched.add(timeline);
		}
		return false;
	}

}
