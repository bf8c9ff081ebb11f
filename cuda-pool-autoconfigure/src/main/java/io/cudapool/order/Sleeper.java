package io.cudapool.order;

import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

import io.cudapool.driver.VirtualThreads;

/**
 * How a thread waits for a real GPU without burning a core. It first asks for a moment,
 * so that short work costs no sleep, and then parks until {@link Completions} wakes it.
 */
final class Sleeper {

	/** Less than a sleep and its wake-up cost, so it is always worth trying. */
	private static final long SHORT_SPIN_NANOS = 30_000;

	/** For a stream whose last wait was short, while cores are free. */
	private static final long LONG_SPIN_NANOS = 400_000;

	private static final long SHORT_WAIT_NANOS = 1_000_000;

	/** In case the polling thread could not be started. */
	private static final long LONGEST_SLEEP_NANOS = 100_000_000;

	private static final int CORES = Runtime.getRuntime().availableProcessors();

	private final Completions completions;

	private final AtomicInteger spinners = new AtomicInteger();

	Sleeper(Completions completions) {
		this.completions = completions;
	}

	/**
	 * Returns once {@code ended} is true, and throws what it throws. An interrupt is kept
	 * for later.
	 * @param lastNanos how long the last wait on that stream took
	 */
	void await(Timeline timeline, long stamp, BooleanSupplier ended, long lastNanos) {
		if (spin(ended, lastNanos)) {
			return;
		}
		Thread thread = Thread.currentThread();
		AtomicBoolean told = new AtomicBoolean();
		this.completions.whenPassed(timeline, stamp, (failure) -> {
			told.set(true);
			LockSupport.unpark(thread);
		});
		boolean interrupted = false;
		try {
			do {
				interrupted |= Thread.interrupted();
				LockSupport.parkNanos(this, told.get() ? SHORT_WAIT_NANOS : LONGEST_SLEEP_NANOS);
			}
			while (!ended.getAsBoolean());
		}
		finally {
			if (interrupted) {
				thread.interrupt();
			}
		}
	}

	/** Asks for a moment, and returns whether the work ended in it. */
	boolean spin(BooleanSupplier ended, long lastNanos) {
		if (ended.getAsBoolean()) {
			return true;
		}
		int others = this.spinners.getAndIncrement();
		try {
			long budget = (lastNanos < SHORT_WAIT_NANOS && others < CORES) ? LONG_SPIN_NANOS : SHORT_SPIN_NANOS;
			boolean polite = others > 0 || VirtualThreads.isCurrent();
			long start = System.nanoTime();
			for (long spent = 0; spent < budget; spent = System.nanoTime() - start) {
				if (ended.getAsBoolean()) {
					return true;
				}
				pause(polite || spent > SHORT_SPIN_NANOS);
			}
			return false;
		}
		finally {
			this.spinners.decrementAndGet();
		}
	}

	/** Yielding gives the core, or the carrier, to any thread that has work. */
	@SuppressWarnings("ThreadPriorityCheck")
	private static void pause(boolean polite) {
		if (polite) {
			Thread.yield();
		}
		else {
			Thread.onSpinWait();
		}
	}

}
