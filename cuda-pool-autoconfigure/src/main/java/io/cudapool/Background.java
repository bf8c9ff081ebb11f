package io.cudapool;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

import org.jspecify.annotations.Nullable;

/**
 * The daemon threads of one {@link CudaPools}. The timer only hands work on, so a task
 * that hangs delays no other. Idle threads end by themselves, so nothing is ever rejected
 * and nothing needs shutting down.
 */
final class Background {

	/** Far beyond any timeout, yet safe to add to a clock reading. */
	private static final Duration LONGEST = Duration.ofDays(36_500);

	private static final long IDLE_SECONDS = 2;

	private final ThreadPoolExecutor workers = new ThreadPoolExecutor(0, Integer.MAX_VALUE, IDLE_SECONDS,
			TimeUnit.SECONDS, new SynchronousQueue<>(), daemons("cuda-pool-worker"));

	private final ScheduledThreadPoolExecutor timer = new ScheduledThreadPoolExecutor(1, daemons("cuda-pool-timer"));

	Background() {
		this.timer.setRemoveOnCancelPolicy(true);
		this.timer.setKeepAliveTime(IDLE_SECONDS, TimeUnit.SECONDS);
		this.timer.allowCoreThreadTimeOut(true);
	}

	static long nanos(Duration time) {
		return ((time.compareTo(LONGEST) > 0) ? LONGEST : time).toNanos();
	}

	/** Runs an action when a future ends, however it does. */
	@SuppressWarnings("FutureReturnValueIgnored")
	static void afterwards(CompletableFuture<?> future, Runnable action) {
		future.whenComplete((result, error) -> action.run());
	}

	private static ThreadFactory daemons(String name) {
		return (task) -> {
			Thread thread = new Thread(task, name);
			thread.setDaemon(true);
			return thread;
		};
	}

	void execute(Runnable task) {
		this.workers.execute(task);
	}

	CompletableFuture<?> run(Runnable task) {
		return CompletableFuture.runAsync(task, this.workers);
	}

	<T extends @Nullable Object> CompletableFuture<T> supply(Supplier<T> task) {
		return CompletableFuture.supplyAsync(task, this.workers);
	}

	Future<?> schedule(Runnable task, long delayNanos) {
		return this.timer.schedule(() -> execute(task), delayNanos, TimeUnit.NANOSECONDS);
	}

	Future<?> everySecond(Runnable task) {
		return this.timer.scheduleWithFixedDelay(() -> execute(task), 1, 1, TimeUnit.SECONDS);
	}

}
