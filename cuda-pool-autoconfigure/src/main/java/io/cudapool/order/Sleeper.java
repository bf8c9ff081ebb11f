package io.cudapool.order;

import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongPredicate;

/**
 * How a thread waits for a real GPU without burning a core. It first asks for a moment,
 * so that short work costs no sleep, and then parks until {@link Completions} wakes it.
 */
final class Sleeper {

	/** Less than a sleep and its wake-up cost, so it is always worth trying. */
	static final long SHORT_SPIN_NANOS = 30_000;

	/** After a wait this short, the next spins as long, while cores are free. */
	private static final long SHORT_WAIT_NANOS = 2_000_000;

	/** How long it asks at a stretch before it offers its core to others. */
	private static final long SLICE_NANOS = 10_000;

	/** In case the polling thread could not be started. */
	private static final long LONGEST_SLEEP_NANOS = 100_000_000;

	private static final int CORES = Runtime.getRuntime().availableProcessors();

	private final Completions completions;

	private final AtomicInteger spinners = new AtomicInteger();

	Sleeper(Completions completions) {
		this.completions = completions;
	}

	/**
	 * Returns once the work has ended, and throws what asking for that throws. An
	 * interrupt is kept for later.
	 * @param lastNanos how long the last wait on that stream took
	 */
	void await(Timeline timeline, long stamp, LongPredicate endsWithin, long lastNanos) {
		if (spin(endsWithin, lastNanos)) {
			return;
		}
		Thread thread = Thread.currentThread();
		AtomicBoolean told = new AtomicBoolean();
		this.completions.whenPassed(timeline, stamp, lastNanos, (failure) -> {
			told.set(true);
			LockSupport.unpark(thread);
		});
		boolean interrupted = false;
		try {
			do {
				interrupted |= Thread.interrupted();
				LockSupport.parkNanos(this, told.get() ? SHORT_WAIT_NANOS : LONGEST_SLEEP_NANOS);
			}
			while (!endsWithin.test(0));
		}
		finally {
			if (interrupted) {
				thread.interrupt();
			}
		}
	}

	/** Whether a wait is likely to be short, with no other thread spinning. */
	boolean isAlone(long lastNanos) {
		return lastNanos < SHORT_WAIT_NANOS && this.spinners.get() == 0;
	}

	/** Asks for a moment, and returns whether the work ended in it. */
	@SuppressWarnings("ThreadPriorityCheck")
	boolean spin(LongPredicate endsWithin, long lastNanos) {
		long start = System.nanoTime();
		int others = this.spinners.getAndIncrement();
		try {
			long budget = (lastNanos < SHORT_WAIT_NANOS && others < CORES) ? SHORT_WAIT_NANOS : SHORT_SPIN_NANOS;
			// Alone, it keeps its core for the short spin. Else whoever has work goes
			// first.
			long slice = (others == 0) ? SHORT_SPIN_NANOS : (others < CORES) ? SLICE_NANOS : 0;
			while (!endsWithin.test(slice)) {
				if (System.nanoTime() - start >= budget) {
					return false;
				}
				slice = Math.min(slice, SLICE_NANOS);
				Thread.yield();
			}
			return true;
		}
		finally {
			this.spinners.decrementAndGet();
		}
	}

}
