package io.cudapool.heap;

import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

import io.cudapool.driver.MountedLock;
import io.cudapool.driver.VirtualThreads;
import org.jspecify.annotations.Nullable;

/**
 * A reentrant lock that costs one atomic instruction when nobody else wants it, where a
 * {@link ReentrantLock} costs two and a write barrier. The price is that unlocking wakes
 * nobody: waiters queue on an ordinary lock, and the first of them polls.
 */
final class HeapLock {

	private static final int SPINS = 200;

	private static final long PAUSE_NANOS = 20_000;

	/** The owning thread's id, or 0. */
	private final AtomicLong owner = new AtomicLong();

	private final ReentrantLock waiters = new MountedLock();

	/** How often the owner has locked again. */
	private int depth;

	void lock() {
		long thread = Thread.currentThread().getId();
		if (!tryLock(thread) && !spin(thread)) {
			lockContended(thread);
		}
	}

	private void lockContended(long thread) {
		try {
			this.waiters.lock();
		}
		catch (OutOfMemoryError ex) {
			// A place in the queue takes Java heap, and a close must work without any.
			poll(thread, Long.MAX_VALUE);
			return;
		}
		try {
			poll(thread, Long.MAX_VALUE);
		}
		finally {
			this.waiters.unlock();
		}
	}

	boolean tryLock() {
		long thread = Thread.currentThread().getId();
		return tryLock(thread) || spin(thread);
	}

	boolean tryLock(long time, TimeUnit unit) {
		long thread = Thread.currentThread().getId();
		return tryLock(thread) || poll(thread, unit.toNanos(time));
	}

	<T extends @Nullable Object> T get(Supplier<T> action) {
		lock();
		try {
			return action.get();
		}
		finally {
			unlock();
		}
	}

	void run(Runnable action) {
		lock();
		try {
			action.run();
		}
		finally {
			unlock();
		}
	}

	boolean isHeldByCurrentThread() {
		return this.owner.getOpaque() == Thread.currentThread().getId();
	}

	/**
	 * Pauses if somebody waits, who would otherwise sleep through the gap between two
	 * holds.
	 */
	void giveWay() {
		if (this.waiters.isLocked() && !isHeldByCurrentThread()) {
			LockSupport.parkNanos(5 * PAUSE_NANOS);
		}
	}

	void unlock() {
		if (this.depth > 0) {
			this.depth--;
		}
		else {
			this.owner.setRelease(0);
		}
	}

	private boolean tryLock(long thread) {
		long holder = this.owner.compareAndExchange(0, thread);
		if (holder == thread) {
			this.depth++;
		}
		return holder == 0 || holder == thread;
	}

	private boolean spin(long thread) {
		for (int i = 0; i < SPINS; i++) {
			if (this.owner.getOpaque() == 0 && this.owner.compareAndSet(0, thread)) {
				return true;
			}
			Thread.onSpinWait();
		}
		return false;
	}

	private boolean poll(long thread, long nanos) {
		long start = System.nanoTime();
		while (!spin(thread)) {
			if (System.nanoTime() - start >= nanos) {
				return false;
			}
			VirtualThreads.pause(start, PAUSE_NANOS);
		}
		return true;
	}

}
