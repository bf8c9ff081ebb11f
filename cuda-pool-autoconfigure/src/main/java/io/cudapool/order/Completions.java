package io.cudapool.order;

import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.PriorityQueue;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.RelaxedThread;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Runs short actions when GPU work has ended. One thread polls plain events for all of
 * them, which costs a tenth of a core and, unlike the driver's ways to sleep, blocks none
 * of its hardware queues. The thread ends when it has been idle for a while.
 * <p>
 * Each round asks about the oldest stamp of each stream, however many wait behind it.
 */
@Internal
public final class Completions {

	private static final Logger LOG = System.getLogger(Completions.class.getName());

	private static final long PAUSE_NANOS = 200_000;

	private static final long PAUSE_AMID_LONG_WORK_NANOS = 500_000;

	private static final long LONGEST_PAUSE_NANOS = 2_000_000;

	private static final long LINGER_NANOS = TimeUnit.SECONDS.toNanos(2);

	private final String threadName;

	private final Queue<Entry> arrivals = new ConcurrentLinkedQueue<>();

	/** Only the polling thread touches it. */
	private final Map<Timeline, PriorityQueue<Entry>> waiting = new HashMap<>();

	private final AtomicReference<@Nullable Thread> poller = new AtomicReference<>();

	private volatile boolean idle;

	private volatile boolean closed;

	public Completions(DeviceContext context) {
		this.threadName = "cuda-pool-completions-" + context.device().id();
	}

	/**
	 * Runs an action once, when each piece of the work has passed or has lost its device,
	 * or when this is closed. It runs on the polling thread, and must not block.
	 */
	public void whenPassed(@Nullable Fence work, Runnable action) {
		AtomicInteger left = new AtomicInteger(1);
		Consumer<@Nullable RuntimeException> part = (failure) -> {
			if (left.decrementAndGet() == 0) {
				action.run();
			}
		};
		for (Fence fence = work; fence != null; fence = fence.next()) {
			if (fence.next() != null) {
				left.incrementAndGet();
			}
			whenPassed(fence.timeline(), fence.stamp(), part);
		}
		if (work == null) {
			whenPassed(null, 0, part);
		}
	}

	/**
	 * As above, for one stamp.
	 * @param action given what the simulator threw while it ran the work, if anything
	 */
	public void whenPassed(@Nullable Timeline timeline, long stamp, Consumer<@Nullable RuntimeException> action) {
		whenPassed(timeline, stamp, 0, action);
	}

	/** As above, with a guess at how long the work will take, or 0 for none. */
	void whenPassed(@Nullable Timeline timeline, long stamp, long likelyNanos,
			Consumer<@Nullable RuntimeException> action) {
		this.arrivals.add(new Entry(timeline, stamp, likelyNanos, action));
		wake();
	}

	/**
	 * Has the actions that are left, and all later ones, run whether or not their work
	 * has ended.
	 */
	public void close() {
		this.closed = true;
		LockSupport.unpark(this.poller.get());
	}

	public boolean isClosed() {
		return this.closed;
	}

	private void wake() {
		Thread thread = this.poller.get();
		if (thread == null) {
			thread = new RelaxedThread(this::poll, this.threadName);
			if (this.poller.compareAndSet(null, thread)) {
				try {
					thread.start();
				}
				catch (OutOfMemoryError ex) {
					this.poller.set(null);
					LOG.log(Level.WARNING, "Could not start " + this.threadName + ". The next wait tries again.", ex);
				}
			}
		}
		else if (this.idle) {
			LockSupport.unpark(thread);
		}
	}

	private void poll() {
		boolean more = true;
		while (more) {
			try {
				more = pollAndPause();
			}
			catch (RuntimeException | Error ex) {
				// Even the log failed, as on a full Java heap. The waiters still need
				// this thread.
				LockSupport.parkNanos(LONGEST_PAUSE_NANOS);
			}
		}
	}

	/** Returns false once this thread has stopped being the poller. */
	private boolean pollAndPause() {
		long pause = PAUSE_NANOS;
		try {
			pollOnce();
			pause = pause();
		}
		catch (RuntimeException | Error ex) {
			LOG.log(Level.WARNING, "A poll for the end of GPU work failed", ex);
		}
		// A set flag would make every pause end at once.
		Thread.interrupted();
		if (this.waiting.isEmpty()) {
			return awaitArrival();
		}
		LockSupport.parkNanos(pause);
		return true;
	}

	/**
	 * While all the work is long, a longer pause adds at most a fortieth to any of it.
	 */
	private long pause() {
		long shortest = Long.MAX_VALUE;
		for (PriorityQueue<Entry> entries : this.waiting.values()) {
			shortest = Math.min(shortest, entries.element().likelyNanos);
		}
		return Math.max(PAUSE_NANOS, Math.min(PAUSE_AMID_LONG_WORK_NANOS, shortest / 40));
	}

	/** Returns false once this thread has stopped being the poller. */
	private boolean awaitArrival() {
		long start = System.nanoTime();
		this.idle = true;
		while (this.arrivals.isEmpty() && !this.closed && System.nanoTime() - start < LINGER_NANOS) {
			LockSupport.parkNanos(LINGER_NANOS);
			Thread.interrupted();
		}
		this.idle = false;
		if (!this.arrivals.isEmpty()) {
			return true;
		}
		this.poller.set(null);
		return !this.arrivals.isEmpty() && this.poller.compareAndSet(null, Thread.currentThread());
	}

	private void pollOnce() {
		for (Entry entry = this.arrivals.peek(); entry != null; entry = this.arrivals.peek()) {
			if (entry.timeline != null) {
				this.waiting.computeIfAbsent(entry.timeline, (key) -> new PriorityQueue<>(Entry.BY_STAMP)).add(entry);
			}
			// Only now, since listing it may fail for want of Java heap.
			this.arrivals.remove();
			if (entry.timeline == null) {
				entry.run();
			}
		}
		long now = System.nanoTime();
		this.waiting.entrySet().removeIf((stream) -> {
			PriorityQueue<Entry> entries = stream.getValue();
			while (!entries.isEmpty() && (this.closed
					|| (entries.element().isDue(now) && entries.element().hasPassed(stream.getKey())))) {
				entries.remove().run();
			}
			return entries.isEmpty();
		});
	}

	private static final class Entry {

		static final Comparator<Entry> BY_STAMP = Comparator.comparingLong((entry) -> entry.stamp);

		private final @Nullable Timeline timeline;

		private final long stamp;

		private final long likelyNanos;

		private final long since = System.nanoTime();

		/** The age at which it is next asked about. */
		private long due;

		private final Consumer<@Nullable RuntimeException> action;

		private @Nullable RuntimeException failure;

		Entry(@Nullable Timeline timeline, long stamp, long likelyNanos, Consumer<@Nullable RuntimeException> action) {
			this.timeline = timeline;
			this.stamp = stamp;
			this.likelyNanos = likelyNanos;
			this.action = action;
		}

		/**
		 * Work that is far from its likely end is asked about less often, at a cost of a
		 * quarter of its age at most.
		 */
		boolean isDue(long now) {
			long age = now - this.since;
			if (age < this.due) {
				return false;
			}
			long early = this.likelyNanos - this.likelyNanos / 16 - age;
			this.due = age + Math.min(Math.min(age / 4, LONGEST_PAUSE_NANOS), early);
			return true;
		}

		/** An error proves nothing about the work, so the next round asks again. */
		boolean hasPassed(Timeline on) {
			try {
				return on.pursue(this.stamp);
			}
			catch (CudaDriverException ex) {
				LOG.log(Level.DEBUG, "Could not tell whether GPU work has ended", ex);
			}
			catch (OutOfMemoryError ex) {
				return false;
			}
			catch (RuntimeException | Error ex) {
				this.failure = (this.failure != null) ? this.failure
						: (ex instanceof RuntimeException runtime) ? runtime : new IllegalStateException(ex);
			}
			return false;
		}

		void run() {
			try {
				this.action.accept(this.failure);
			}
			catch (RuntimeException | Error ex) {
				LOG.log(Level.WARNING, "An action that waited for GPU work failed", ex);
			}
		}

	}

}
