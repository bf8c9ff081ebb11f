package io.cudapool.engine.transfer;

import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.heap.Block;

/**
 * Counts the pinned memory that the library's own copies hold, so that an application's
 * request can wait for it. While it is paused, new copies go through pageable memory.
 */
final class Staging {

	private final ReentrantLock lock = new ReentrantLock();

	private final Condition ended = this.lock.newCondition();

	private long held;

	private int pauses;

	/** Counts a piece, unless it is paused. */
	boolean tryAdd(long bytes) {
		this.lock.lock();
		try {
			if (this.pauses > 0) {
				return false;
			}
			this.held += Block.alignUp(bytes, Block.ALIGNMENT);
			return true;
		}
		finally {
			this.lock.unlock();
		}
	}

	void remove(long bytes) {
		locked(() -> {
			this.held -= Block.alignUp(bytes, Block.ALIGNMENT);
			if (this.held == 0) {
				this.ended.signalAll();
			}
		});
	}

	long bytes() {
		this.lock.lock();
		try {
			return this.held;
		}
		finally {
			this.lock.unlock();
		}
	}

	void pause() {
		locked(() -> this.pauses++);
	}

	void resume() {
		locked(() -> this.pauses--);
	}

	/** Blocks until no piece is held. The caller has paused it. */
	void awaitEnd() {
		locked(() -> {
			while (this.held > 0) {
				this.ended.awaitUninterruptibly();
			}
		});
	}

	private void locked(Runnable action) {
		this.lock.lock();
		try {
			action.run();
		}
		finally {
			this.lock.unlock();
		}
	}

}
