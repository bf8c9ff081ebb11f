package io.cudapool.engine.base;

import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;

import io.cudapool.error.Internal;

/**
 * A few threads for tasks that are mostly short. A task may block, even on a later one,
 * so their number doubles whenever the queue stands still. Load alone adds none.
 */
final class Callbacks implements Executor {

	private static final int USUAL = Math.max(2, Math.min(8, Runtime.getRuntime().availableProcessors()));

	private static final long STALL_MILLIS = 50;

	private final ThreadPoolExecutor threads;

	private final Timer timer;

	private final AtomicBoolean watching = new AtomicBoolean();

	Callbacks(ThreadFactory factory, Timer timer) {
		this.threads = new ThreadPoolExecutor(USUAL, Integer.MAX_VALUE, Background.IDLE_SECONDS, TimeUnit.SECONDS,
				new LinkedBlockingQueue<>(), factory);
		this.threads.allowCoreThreadTimeOut(true);
		this.timer = timer;
	}

	@Override
	@Internal
	public void execute(Runnable task) {
		AtomicBoolean taken = new AtomicBoolean();
		try {
			this.threads.execute(() -> {
				if (!taken.getAndSet(true)) {
					Log.quietly("A callback", task);
				}
			});
			watch();
		}
		catch (RuntimeException | Error ex) {
			// It may be queued all the same, and a task that was refused must never run.
			if (!taken.getAndSet(true)) {
				throw ex;
			}
		}
	}

	@SuppressWarnings("FutureReturnValueIgnored")
	private void watch() {
		if (!this.watching.get() && !this.threads.getQueue().isEmpty() && this.watching.compareAndSet(false, true)) {
			try {
				this.timer.schedule(0, 0, () -> {
					long completed = this.threads.getCompletedTaskCount();
					this.timer.schedule(TimeUnit.MILLISECONDS.toNanos(STALL_MILLIS), 0, () -> resize(completed));
				});
			}
			catch (RuntimeException | Error ex) {
				this.watching.set(false);
				throw ex;
			}
		}
	}

	private void resize(long completedBefore) {
		try {
			if (this.threads.getQueue().isEmpty()) {
				this.threads.setCorePoolSize(USUAL);
			}
			else if (this.threads.getCompletedTaskCount() == completedBefore) {
				this.threads.setCorePoolSize(Math.max(USUAL, Math.min(2 * this.threads.getPoolSize(),
						this.threads.getPoolSize() + this.threads.getQueue().size())));
				// A thread that met a full Java heap may have left no successor.
				this.threads.prestartCoreThread();
			}
		}
		finally {
			this.watching.set(false);
			watch();
		}
	}

}
