package io.cudapool.order;

import java.util.ArrayDeque;
import java.util.Deque;

import org.jspecify.annotations.Nullable;

/**
 * The events that mark one stream's progress, oldest first. It bounds their number, and
 * gives each back once nobody needs it. The lock of its {@link Timeline} guards it.
 */
final class Checkpoints {

	/** Recording looks for completed checkpoints once there are this many. */
	private static final int FEW = 8;

	/**
	 * Past this many, the newest checkpoint is moved forward instead of adding one,
	 * unless somebody waits for it.
	 */
	private static final int MOST = 64;

	private final Events events;

	private final long stream;

	private final Deque<Checkpoint> queue = new ArrayDeque<>(2);

	Checkpoints(Events events, long stream) {
		this.events = events;
		this.stream = stream;
	}

	boolean isEmpty() {
		return this.queue.isEmpty();
	}

	boolean areFew() {
		return this.queue.size() < FEW;
	}

	/** There must be a checkpoint. */
	long newestStamp() {
		return this.queue.getLast().stamp;
	}

	boolean cover(long stamp) {
		return !isEmpty() && newestStamp() >= stamp;
	}

	@Nullable Checkpoint firstCovering(long stamp) {
		for (Checkpoint checkpoint : this.queue) {
			if (checkpoint.stamp >= stamp) {
				return checkpoint;
			}
		}
		return null;
	}

	/** Records an event on {@code target}, which is the stream or its witness. */
	Checkpoint add(long stamp, long target) {
		if (this.queue.size() >= MOST && !this.queue.getLast().isAwaited()) {
			Checkpoint newest = this.queue.getLast();
			record(newest.event, target);
			newest.stamp = stamp;
			return newest;
		}
		Checkpoint checkpoint = new Checkpoint(this.events.take(), stamp);
		try {
			record(checkpoint.event, target);
		}
		catch (RuntimeException ex) {
			release(checkpoint);
			throw ex;
		}
		this.queue.addLast(checkpoint);
		return checkpoint;
	}

	private void record(long event, long target) {
		this.events.context().queueOn(this.stream, (driver) -> driver.recordEvent(event, target));
	}

	/** Asks the driver about the oldest checkpoint, if there is one. */
	@Nullable Checkpoint oldestIfComplete() {
		Checkpoint oldest = this.queue.peekFirst();
		if (oldest == null) {
			return null;
		}
		long event = oldest.event;
		return this.events.context().callOn(this.stream, (driver) -> driver.isEventComplete(event)) ? oldest : null;
	}

	void dropUpTo(long passed) {
		while (!isEmpty() && this.queue.getFirst().stamp <= passed) {
			release(this.queue.removeFirst());
		}
	}

	/** Ends one hold, and after the last gives the event back. */
	void release(Checkpoint checkpoint) {
		if (--checkpoint.holds == 0) {
			this.events.giveBack(checkpoint.event);
		}
	}

	/** An event that covers every stamp up to its own. */
	static final class Checkpoint {

		final long event;

		long stamp;

		/** The queue's own hold, and one for each thread that is blocked on the event. */
		int holds = 1;

		/** Whether {@link Completions} waits for it. */
		boolean promised;

		private Checkpoint(long event, long stamp) {
			this.event = event;
			this.stamp = stamp;
		}

		private boolean isAwaited() {
			return this.promised || this.holds > 1;
		}

	}

}
