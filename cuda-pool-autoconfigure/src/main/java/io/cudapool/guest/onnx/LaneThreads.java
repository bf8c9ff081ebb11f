package io.cudapool.guest.onnx;

import java.util.Deque;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.atomic.AtomicInteger;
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

	private static final Runnable END = () -> {
	};

	private static final int CORES = Runtime.getRuntime().availableProcessors();

	/**
	 * Waking a thread can cost a twentieth of a small model's run, so it first waits this
	 * long awake.
	 */
	private static final long SPIN_NANOS = Long.getLong("x.spin", 200_000);

	/** The last to finish first, whose caches are warmest. */
	private final Deque<Worker> idle = new ConcurrentLinkedDeque<>();

	private final AtomicInteger count = new AtomicInteger();

	private final @Nullable OrtBridge bridge;

	private volatile boolean closed;

	/** With a bridge, the threads' calls are marked as the pool's own. */
	LaneThreads(@Nullable OrtBridge bridge) {
		this.bridge = bridge;
	}

	/**
	 * Whether there is a core for each of these threads and each of their callers, so
	 * that those may spin for a moment.
	 */
	boolean haveSpareCores() {
		return 2 * this.count.get() <= CORES && CORES > 2;
	}

	/** Has a thread run a task, which must call {@link #finishing} before it ends. */
	void execute(Runnable task) {
		Worker worker = this.idle.pollFirst();
		if (worker == null) {
			this.count.incrementAndGet();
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

	/** Has a thread run a call that needs no ticket. */
	<T> CompletableFuture<T> submit(Supplier<T> call) {
		CompletableFuture<T> done = new CompletableFuture<>();
		execute(() -> {
			Runnable outcome;
			try {
				T value = call.get();
				outcome = () -> done.complete(value);
			}
			catch (RuntimeException | Error ex) {
				outcome = () -> done.completeExceptionally(ex);
			}
			finishing();
			outcome.run();
		});
		return done;
	}

	/** As {@link #submit}, and waits for it through any interrupt. */
	<T> T call(Supplier<T> call) {
		try {
			return submit(call).join();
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
			if (LaneThreads.this.bridge != null) {
				LaneThreads.this.bridge.setOwnCalls(true);
			}
			boolean open = true;
			while (open) {
				open = runNext();
			}
		}

		private boolean runNext() {
			long start = System.nanoTime();
			while (this.next == null && haveSpareCores() && System.nanoTime() - start < SPIN_NANOS) {
				Thread.onSpinWait();
			}
			Runnable task = this.next;
			if (task == null) {
				// An interrupt is nobody's here, and would make parking return at once.
				interrupted();
				LockSupport.park(this);
				return true;
			}
			this.next = null;
			Log.quietly("A model's call", task);
			return task != END;
		}

	}

}
