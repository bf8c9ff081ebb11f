package io.cudapool.engine.base;

import java.lang.System.Logger.Level;
import java.util.NavigableSet;
import java.util.TreeSet;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;

import org.jspecify.annotations.Nullable;

/**
 * Runs short tasks at their time, on one thread that ends when there are none.
 * <p>
 * Unlike the JDK's scheduled executor it allocates nothing to wait or to repeat a task,
 * so it outlasts a full Java heap. A task that meets an {@link OutOfMemoryError} is run
 * again a little later. The monitor guards all fields, and is not held while a task runs.
 */
final class Timer {

	private static final long RETRY_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

	private static final long IDLE_NANOS = TimeUnit.SECONDS.toNanos(Background.IDLE_SECONDS);

	private final ThreadFactory threads;

	private final long origin = System.nanoTime();

	/** The tasks that have yet to run for the first time. */
	private final NavigableSet<Task> fresh = new TreeSet<>((one, other) -> (one.due != other.due)
			? Long.compare(one.due, other.due) : Long.compare(one.number, other.number));

	/** The first of the few tasks that are to run again, in order of their times. */
	private @Nullable Task repeats;

	private long scheduled;

	private boolean running;

	/** When the thread will next look at the tasks by itself. */
	private long wakeUp;

	Timer(ThreadFactory threads) {
		this.threads = threads;
	}

	/** {@code periodNanos} is the pause between runs, or 0 for a single run. */
	synchronized Future<?> schedule(long delayNanos, long periodNanos, Runnable action) {
		if (!this.running) {
			this.threads.newThread(this::work).start();
			this.running = true;
		}
		Task task = new Task(action, now() + delayNanos, periodNanos, this.scheduled++);
		this.fresh.add(task);
		if (task.due < this.wakeUp) {
			notifyAll();
		}
		return task;
	}

	private long now() {
		return System.nanoTime() - this.origin;
	}

	@SuppressWarnings("EmptyCatch")
	private void work() {
		boolean more = true;
		while (more) {
			try {
				more = runNext();
			}
			catch (InterruptedException | RuntimeException | Error ex) {
				// No task was lost, and the others still need this thread.
			}
		}
	}

	private boolean runNext() throws InterruptedException {
		Task task = awaitDue();
		if (task == null) {
			return false;
		}
		long pause = task.periodNanos;
		try {
			task.action.run();
		}
		catch (OutOfMemoryError ex) {
			pause = RETRY_NANOS;
		}
		catch (RuntimeException | Error ex) {
			Log.at(Level.WARNING, "A timer failed", ex);
		}
		finally {
			if (pause > 0) {
				repeat(task, pause);
			}
		}
		return true;
	}

	/** Returns null once this thread has stopped being the timer's. */
	private synchronized @Nullable Task awaitDue() throws InterruptedException {
		long idleUntil = now() + IDLE_NANOS;
		while (true) {
			Task next = this.fresh.isEmpty() ? null : this.fresh.first();
			if (next == null || (this.repeats != null && this.repeats.due < next.due)) {
				next = this.repeats;
			}
			long now = now();
			this.wakeUp = (next != null) ? Math.min(next.due, now + IDLE_NANOS) : idleUntil;
			if (this.wakeUp <= now) {
				this.running = next != null;
				if (next != null) {
					remove(next);
				}
				return next;
			}
			// A cancelled task must not stay reachable from this frame.
			next = null;
			TimeUnit.NANOSECONDS.timedWait(this, this.wakeUp - now);
		}
	}

	private synchronized void repeat(Task task, long pause) {
		if (task.isCancelled()) {
			return;
		}
		task.due = now() + pause;
		Task before = null;
		Task after = this.repeats;
		while (after != null && after.due <= task.due) {
			before = after;
			after = after.next;
		}
		task.next = after;
		link(before, task);
	}

	@SuppressWarnings("ReferenceEquality")
	private synchronized void remove(Task task) {
		if (this.fresh.remove(task)) {
			return;
		}
		Task before = null;
		for (Task other = this.repeats; other != null; before = other, other = other.next) {
			if (other == task) {
				link(before, task.next);
				return;
			}
		}
	}

	private void link(@Nullable Task before, @Nullable Task after) {
		if (before != null) {
			before.next = after;
		}
		else {
			this.repeats = after;
		}
	}

	/** As a future it serves only to be cancelled. */
	private final class Task extends FutureTask<Boolean> {

		private final Runnable action;

		private final long periodNanos;

		private final long number;

		private long due;

		private @Nullable Task next;

		Task(Runnable action, long due, long periodNanos, long number) {
			super(action, true);
			this.action = action;
			this.due = due;
			this.periodNanos = periodNanos;
			this.number = number;
		}

		@Override
		protected void done() {
			remove(this);
		}

	}

}
