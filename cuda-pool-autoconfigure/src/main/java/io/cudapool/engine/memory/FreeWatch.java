package io.cudapool.engine.memory;

import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BooleanSupplier;

import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Reach;

/**
 * Has every free of a device reported, for as long as anyone needs that: a waiter, a
 * drain or a lowered limit. The streams' caches are off meanwhile. Its lock is taken
 * before the heap's.
 */
@Internal
public final class FreeWatch {

	private final Heap heap;

	private final Runnable afterFree;

	private final Set<Object> watchers = new HashSet<>();

	private final ReentrantLock lock = new ReentrantLock();

	private volatile boolean on;

	public FreeWatch(Heap heap, Runnable afterFree) {
		this.heap = heap;
		this.afterFree = afterFree;
	}

	/** Says whether a watcher needs the frees from now on. */
	public void set(Object watcher, BooleanSupplier needed) {
		this.lock.lock();
		try {
			if (needed.getAsBoolean()) {
				if (this.watchers.add(watcher)) {
					this.on = true;
					this.heap.suspendCaching(Reach.ALL);
				}
			}
			else if (this.watchers.remove(watcher)) {
				this.on = !this.watchers.isEmpty();
				this.heap.resumeCaching(Reach.ALL);
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Called with no lock held, after memory has come back or its work has ended. */
	public void freed() {
		if (this.on) {
			this.afterFree.run();
		}
	}

	/**
	 * Runs an action with the heap locked, unless that would mean waiting. Returns
	 * whether it ran.
	 */
	public boolean ifHeapIsFree(Runnable action) {
		if (!this.lock.tryLock()) {
			return false;
		}
		try {
			return this.heap.ifFree(action);
		}
		finally {
			this.lock.unlock();
		}
	}

}
