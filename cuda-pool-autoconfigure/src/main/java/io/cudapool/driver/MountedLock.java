package io.cudapool.driver;

import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.error.Internal;

/**
 * A lock that the lanes of an adopted session need. A virtual thread that
 * {@linkplain VirtualThreads#staysMounted stays mounted} polls for it and never queues,
 * because the first in line holds up all the others until it has a carrier.
 *
 * @hidden
 */
@Internal
public final class MountedLock extends ReentrantLock {

	private static final long serialVersionUID = 1;

	private static final long PAUSE_NANOS = 1_000_000;

	@Override
	public void lock() {
		if (!VirtualThreads.staysMounted()) {
			super.lock();
		}
		else if (!tryLock()) {
			long start = System.nanoTime();
			do {
				VirtualThreads.pause(start, PAUSE_NANOS);
			}
			while (!tryLock());
		}
	}

}
