package io.cudapool.driver;

import java.util.concurrent.atomic.AtomicInteger;

import io.cudapool.error.Internal;

/**
 * Keeps waits for a whole device away from the capture of a model's run, since such a
 * wait fails during a capture, and ruins it too. Any number of callers may be past the
 * gate. A capture closes it only if there is none, and so never waits.
 * <p>
 * There is one for the process, whose libraries all share a device's primary context.
 * Whoever has closed it takes no lock until it is open again.
 *
 * @hidden
 */
@Internal
public final class CaptureGate {

	private static final int CLOSED = -1;

	private static final long PAUSE_NANOS = 100_000;

	/** How many are past it, or {@link #CLOSED}. */
	private static final AtomicInteger state = new AtomicInteger();

	private CaptureGate() {
	}

	/**
	 * Waits for the capture that is under way, and holds others off until {@link #exit}.
	 */
	public static void enter() {
		long start = System.nanoTime();
		while (state.getAndUpdate((count) -> (count == CLOSED) ? CLOSED : count + 1) == CLOSED) {
			if (VirtualThreads.isCurrent()) {
				// It may have a context bound, which belongs to its carrier.
				Thread.onSpinWait();
			}
			else {
				VirtualThreads.pause(start, PAUSE_NANOS);
			}
		}
	}

	public static void exit() {
		state.decrementAndGet();
	}

	public static boolean isFree() {
		return state.get() == 0;
	}

	/** Whether anybody is past it. */
	public static boolean isInUse() {
		return state.get() > 0;
	}

	public static boolean tryClose() {
		return state.compareAndSet(0, CLOSED);
	}

	public static void open() {
		state.set(0);
	}

}
