package io.cudapool.guest.replay;

import java.util.concurrent.locks.LockSupport;

import io.cudapool.order.Timeline;

/**
 * How a replay's thread waits for the GPU. A graph takes about as long each time, so the
 * thread sleeps through most of that, and is awake again for the end. Being woken by the
 * end would cost a small model a third of its speed.
 */
final class Nap {

	private static final long SHORTEST_NANOS = 50_000;

	/** By how much this host's sleeps overrun. A lost update does no harm. */
	private volatile long overrunNanos;

	/**
	 * Waits for a stream's work.
	 * @param expectedNanos what this returned last time, or 0
	 */
	long await(Timeline timeline, long expectedNanos) {
		long start = System.nanoTime();
		long stamp = timeline.recordOrWait();
		long overrun = this.overrunNanos;
		long nap = expectedNanos - expectedNanos / 8 - overrun;
		if (nap < SHORTEST_NANOS) {
			// One slow wake-up must not end the sleeping for good.
			this.overrunNanos = overrun - overrun / 1024;
		}
		else {
			LockSupport.parkNanos(this, nap);
			this.overrunNanos = overrun + (Math.max(0, System.nanoTime() - start - nap) - overrun) / 8;
			// Unlike a poll, this throws a fault of the device.
			if (timeline.isIdle()) {
				return expectedNanos - expectedNanos / 8;
			}
		}
		timeline.await(stamp);
		long took = System.nanoTime() - start;
		// It follows a shorter time at once, since sleeping too long is what costs.
		return (expectedNanos == 0) ? took : Math.min(took, expectedNanos + expectedNanos / 8);
	}

}
