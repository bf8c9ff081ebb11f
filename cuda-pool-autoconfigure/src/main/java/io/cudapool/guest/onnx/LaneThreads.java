package io.cudapool.guest.onnx;

import java.util.Deque;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Log;
import io.cudapool.guest.OrtBridge;
import org.jspecify.annotations.Nullable;

/**
 * The platform threads that make one model's calls into ONNX Runtime. That keeps cuBLAS
 * and cuDNN state on the card for each thread that has ever run a session, so a thread is
 * added only when all are at work, and lives until the model closes. It takes no lock.
 */
final class LaneThreads {

	@SuppressWarnings("UnnecessaryLambda")
	private static final Runnable END = () -> {
	};

	/** The last to finish first, whose caches are warmest. */
	private final Deque<Worker> idle = new ConcurrentLinkedDeque<>();

	private final boolean runsSessions;

	private volatile boolean closed;

	/** Threads that run sessions tell the bridge that their calls are the pool's own. */
	LaneThreads(boolean runsSessions) {
		this.runsSessions = runsSessions;
	}

	/** Has a thread run a task, which must call {@link #finishing} before it ends. */
	void execute(Runnable task) {
		Worker worker = this.idle.pollFirst();
		if (worker == null) {

			new Worker(task).start();
		}
		else {
			worker.give(task);
		}
	}

	/**
	 * Lets the calling task's thread be given its next one. The task calls this before it
	 * gives its lane back, so that the lane's next run needs no new thread.
	 */
	void finishing() {
		this.idle.addFirst((Worker) Thread.currentThread());
		if (this.closed) {
			close();
		}
	}

	/**
	 * Has a thread run a call that needs no ticket, and waits for it through any
	 * interrupt.
	 */
	<T> T call(Supplier<T> call) {
		CompletableFuture<T> done = CompletableFuture.supplyAsync(() -> {
			try {
				return call.get();
			}
			finally {
				finishing();
			}
		}, this::execute);
		try {
			return done.join();
		}
		catch (CompletionException ex) {
			throw Cleanup.unchecked(Objects.requireNonNullElse(ex.getCause(), ex));
		}
	}

	void runAndWait(Runnable action) {
		call(() -> {
			action.run();
			return true;
		});
	}

	void close() {
		this.closed = true;
		for (Worker worker = this.idle.poll(); worker != null; worker = this.idle.poll()) {
			worker.give(END);
		}
	}

	private final class Worker extends Thread {

		private volatile @Nullable Runnable next;

		Worker(Runnable first) {
			super(null, null, "cuda-pool-lane", 0, false);
			this.next = first;
			setDaemon(true);
		}

		void give(Runnable task) {
			this.next = task;
			if (!equals(currentThread())) {
				LockSupport.unpark(this);
			}
		}

		@Override
		public void run() {
			if (LaneThreads.this.runsSessions) {
				OrtBridge.setOwnCalls(true);
			}
			boolean open = true;
			while (open) {
				open = runNext();
			}
		}

		private boolean runNext() {

			Runnable task = this.next;
			if (task == null) {
				// An interrupt is nobody's here, and would make parking return at once.
				interrupted();
				LockSupport.park(this);
				return true;
			}
			this.next = null;
			HandOver.work(() -> Log.quietly("A model's call", task));
			if (task != END && LaneThreads.this.runsSessions) {
				HandOver.awaitTask(() -> this.next != null);
			}
			return task != END;
		}

	}

}
