package io.cudapool.guest.onnx;

import java.util.Deque;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.engine.base.Log;
import org.jspecify.annotations.Nullable;

/**
 * The platform threads that make one model's calls into ONNX Runtime. That keeps cuBLAS
 * and cuDNN state on the card for each thread that has ever run a session, so a thread is
 * added only when all are at work, and lives until the model closes. It takes no lock.
 */
final class LaneThreads {

	private static final Runnable END = () -> {
	};

	/** The last to finish first, whose caches are warmest. */
	private final Deque<Worker> idle = new ConcurrentLinkedDeque<>();

	private volatile boolean closed;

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

	/** Runs a call that needs no ticket, and waits for it through any interrupt. */
	void runAndWait(Runnable call) {
		CompletableFuture<Boolean> done = new CompletableFuture<>();
		execute(() -> {
			Log.quietly("A call into ONNX Runtime", call);
			finishing();
			done.complete(true);
		});
		done.join();
	}

	void close() {
		this.closed = true;
		for (Worker worker = this.idle.poll(); worker != null; worker = this.idle.poll()) {
			worker.give(END);
		}
	}

	private static final class Worker extends Thread {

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
			Log.quietly("A model's call", task);
			return task != END;
		}

	}

}
