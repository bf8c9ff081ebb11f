package io.cudapool.engine.base;

import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;

import io.cudapool.error.Internal;

/**
 * The few threads that complete users' futures, and so run users' code. That code may
 * block, even on another of these futures, so a thread is added whenever the queue stands
 * still. Load alone adds none.
 */
final class Callbacks implements Executor {

	private static final int USUAL = Math.max(2, Math.min(8, Runtime.getRuntime().availableProcessors()));

	private static final int MOST = 256;

	private static final long STALL_MILLIS = 50;

	private final ThreadPoolExecutor threads;

	private final ScheduledExecutorService timer;

	private final AtomicBoolean watching = new AtomicBoolean();

	Callbacks(ThreadFactory factory, ScheduledExecutorService timer) {
		this.threads = new ThreadPoolExecutor(USUAL, MOST, Background.IDLE_SECONDS, TimeUnit.SECONDS,
				new LinkedBlockingQueue<>(), factory);
		this.threads.allowCoreThreadTimeOut(true);
		this.timer = timer;
	}

	@Override
	@Internal
	public void execute(Runnable task) {
		this.threads.execute(task);
		watch();
	}

	@SuppressWarnings("FutureReturnValueIgnored")
	private void watch() {
		if (!this.watching.get() && !this.threads.getQueue().isEmpty() && this.watching.compareAndSet(false, true)) {
			this.timer.execute(() -> {
				long completed = this.threads.getCompletedTaskCount();
				this.timer.schedule(() -> resize(completed), STALL_MILLIS, TimeUnit.MILLISECONDS);
			});
		}
	}

	private void resize(long completedBefore) {
		try {
			if (this.threads.getQueue().isEmpty()) {
				this.threads.setCorePoolSize(USUAL);
			}
			else if (this.threads.getCompletedTaskCount() == completedBefore) {
				this.threads.setCorePoolSize(Math.min(MOST, Math.max(USUAL, this.threads.getPoolSize() + 1)));
			}
		}
		finally {
			this.watching.set(false);
			watch();
		}
	}

}
