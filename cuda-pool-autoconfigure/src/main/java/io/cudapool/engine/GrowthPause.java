package io.cudapool.engine;

import java.util.concurrent.locks.LockSupport;

import io.cudapool.engine.admission.Request;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Heap;
import io.cudapool.order.Fence;

/**
 * Lets other streams catch up for a moment before the pool grows for a blocking request.
 * Without it, the further the CPU ran ahead of the GPU, the more freed memory would lie
 * behind queued work, and the more the pool would reserve.
 * <p>
 * The pause is the host's and is bounded. A wait on the GPU would be cheaper, but could
 * put the request behind a kernel of any length.
 */
final class GrowthPause {

	private static final long SHORT_NANOS = 1_000_000;

	/** While the request's own stream is busy, its work could not start anyway. */
	private static final long LONG_NANOS = 10_000_000;

	private static final long POLL_NANOS = 20_000;

	/** After a pause in vain there is none for so many times its length. */
	private static final int REST = 4;

	private final Heap heap;

	private volatile long next = System.nanoTime();

	GrowthPause(Heap heap) {
		this.heap = heap;
	}

	/**
	 * Returns once the request needs no growth, or waiting longer does not pay. An
	 * interrupt ends it too.
	 */
	void before(Request request, long mostNanos) {
		DeviceStream stream = request.stream();
		long start = System.nanoTime();
		if (mostNanos <= 0 || start - this.next < 0 || !stream.device.context.runsUnattended()
				|| !request.quota().admits(request.size())) {
			return;
		}
		long backlog = stream.timeline.stamp();
		Fence work = this.heap.workThatSparesGrowth(request.size(), stream.timeline);
		while (work != null && !Thread.currentThread().isInterrupted()) {
			if (Fence.isAnyOver(work)) {
				work = this.heap.workThatSparesGrowth(request.size(), stream.timeline);
			}
			else {
				LockSupport.parkNanos(POLL_NANOS);
			}
			long waited = System.nanoTime() - start;
			if (work != null && (waited >= Math.min(mostNanos, LONG_NANOS)
					|| (waited >= SHORT_NANOS && (stream.guard != null || stream.timeline.poll(backlog))))) {
				this.next = start + (1 + REST) * waited;
				return;
			}
		}
	}

}
