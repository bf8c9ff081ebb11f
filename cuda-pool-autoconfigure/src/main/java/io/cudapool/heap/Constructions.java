package io.cudapool.heap;

import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

import io.cudapool.driver.Cuda;
import io.cudapool.error.CudaDriverException;

/**
 * Runs one heap's {@link Construction constructions} outside its lock, and counts those
 * under way.
 */
final class Constructions {

	private static final long PAUSE_NANOS = 100_000;

	private final HeapLock lock;

	private final BooleanSupplier closed;

	private volatile Runnable afterEach = () -> {
	};

	/** Guarded by the lock. */
	private int underWay;

	Constructions(HeapLock lock, BooleanSupplier closed) {
		this.lock = lock;
		this.closed = closed;
	}

	void afterEach(Runnable action) {
		this.afterEach = action;
	}

	/**
	 * Builds a claimed block. The two actions run under the lock.
	 * @param built runs once the block is finished
	 * @param abandoned runs before the claim is undone: a step threw, the driver ran out
	 * or the heap closed
	 * @return whether the block was built
	 */
	boolean run(Construction construction, Runnable built, Runnable abandoned) {
		if (!begin()) {
			return false;
		}
		boolean done = false;
		try {
			done = runSteps(construction);
			return done;
		}
		finally {
			// Nothing is allocated until the count is down: the Java heap may be full.
			this.lock.lock();
			try {
				this.underWay--;
				(done ? construction.finish() : abandoned).run();
				(done ? built : construction.undo()).run();
			}
			finally {
				this.lock.unlock();
			}
			announce();
		}
	}

	private void announce() {
		try {
			this.afterEach.run();
		}
		catch (RuntimeException | Error ex) {
			// The builder must still get its block. Waiters have their turn at the next
			// free.
		}
	}

	/** A heap that has closed takes its claims back by itself. */
	private boolean begin() {
		this.lock.lock();
		try {
			boolean open = !this.closed.getAsBoolean();
			this.underWay += open ? 1 : 0;
			return open;
		}
		finally {
			this.lock.unlock();
		}
	}

	private boolean runSteps(Construction construction) {
		try {
			for (Runnable step : construction.steps()) {
				step.run();
				// The driver's lock is unfair to a thread that is mapping under the
				// heap's. Passing through the heap's lets that one finish first.
				if (this.lock.get(this.closed::getAsBoolean)) {
					return false;
				}
			}
			return true;
		}
		catch (CudaDriverException ex) {
			if (ex.code() != Cuda.ERROR_OUT_OF_MEMORY) {
				throw ex;
			}
			return false;
		}
	}

	/** Once the heap is closed, each ends after the step that it is in. */
	void awaitEnd() {
		while (this.lock.get(() -> this.underWay > 0)) {
			LockSupport.parkNanos(PAUSE_NANOS);
		}
	}

}
