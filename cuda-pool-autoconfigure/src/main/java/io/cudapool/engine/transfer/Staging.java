package io.cudapool.engine.transfer;

import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Counts the pinned memory that the library's own copies hold, so that an application's
 * request can wait for it. While it is paused, new copies go through pageable memory.
 */
final class Staging {

	private final ReentrantLock lock = new ReentrantLock();

	private final Condition ended = this.lock.newCondition();

	private final AtomicLong held = new AtomicLong();

	private final AtomicInteger pauses = new AtomicInteger();

	/** Counts a chunk, unless it is paused. */
	boolean tryAdd(long bytes) {
		this.held.addAndGet(bytes);
		if (this.pauses.get() > 0) {
			remove(bytes);
			return false;
		}
		return true;
	}

	void remove(long bytes) {
		if (this.held.addAndGet(-bytes) == 0 && this.pauses.get() > 0) {
			this.lock.lock();
			try {
				this.ended.signalAll();
			}
			finally {
				this.lock.unlock();
			}
		}
	}

	long bytes() {
		return this.held.get();
	}

	void pause() {
		this.pauses.incrementAndGet();
	}

	void resume() {
		this.pauses.decrementAndGet();
	}

	/** Blocks until no chunk is held. The caller has paused it. */
	void awaitEnd() {
		this.lock.lock();
		try {
			while (this.held.get() > 0) {
				this.ended.awaitUninterruptibly();
			}
		}
		finally {
			this.lock.unlock();
		}
	}

}
