package io.cudapool.guest.onnx;

import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;

import io.cudapool.driver.VirtualThreads;

/**
 * Spares a short run the two wake-ups of its hand-over, from caller to lane and back,
 * which can cost a quarter of its time. Each side waits awake for a bounded time, but
 * only while the machine has cores to spare.
 */
final class HandOver {

	private static final int CORES = Runtime.getRuntime().availableProcessors();

	/** Enough for a caller on a slow host to wake up and ask again. */
	private static final long LANE_NANOS = 600_000;

	/** How long before the likely end a caller wakes, beyond an eighth of the run. */
	private static final long MARGIN_NANOS = 150_000;

	/** The longest that a caller is awake. A longer run does not notice a wake-up. */
	private static final long CALLER_NANOS = 2_000_000;

	/** The process's threads that are making a run or waiting awake. */
	private static final AtomicInteger awake = new AtomicInteger();

	private HandOver() {
	}

	/** Runs a lane's task. */
	static void work(Runnable task) {
		awake.incrementAndGet();
		try {
			task.run();
		}
		finally {
			awake.decrementAndGet();
		}
	}

	/**
	 * For a lane whose run has ended. It may return before the lane has its next task.
	 */
	static void awaitTask(BooleanSupplier given) {
		spin(given, LANE_NANOS, CORES / 2);
	}

	/**
	 * For a caller, who sleeps through most of the run. It may return before the result
	 * is there.
	 * @param likelyNanos how long the model's last run took
	 */
	static void awaitResult(Future<?> result, long likelyNanos) throws InterruptedException, ExecutionException {
		int most = CORES / 4 + 1;
		if (!VirtualThreads.isCurrent() && hasSpareCore(most)) {
			long margin = Math.min(likelyNanos / 8 + MARGIN_NANOS, CALLER_NANOS / 2);
			try {
				result.get(likelyNanos - margin, TimeUnit.NANOSECONDS);
			}
			catch (TimeoutException ex) {
				spin(result::isDone, 2 * margin, most);
			}
		}
	}

	private static boolean hasSpareCore(int most) {
		return CORES >= 4 && awake.get() < most;
	}

	/**
	 * It begins only while fewer than {@code most} threads are awake, and stops if more
	 * come.
	 */
	private static void spin(BooleanSupplier done, long nanos, int most) {
		if (!hasSpareCore(most)) {
			return;
		}
		long start = System.nanoTime();
		awake.incrementAndGet();
		while (!done.getAsBoolean() && awake.get() <= most + 1 && System.nanoTime() - start < nanos) {
			Thread.onSpinWait();
		}
		awake.decrementAndGet();
	}

}
