package io.cudapool.engine.admission;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;

import io.cudapool.driver.DeviceContext;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.order.Completions;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Follows up the refusals that pass by themselves, with no request's thread: closed
 * buffers whose GPU work has not ended, memory that has yet to go back to the driver, and
 * long builds that a thread which must not block has left.
 */
@Internal
public final class PendingRoom {

	private final Completions completions;

	private final Supplier<@Nullable Fence> queuedWork;

	private final Runnable afterwards;

	private final Runnable release;

	private final Set<Timeline> awaited = ConcurrentHashMap.newKeySet();

	private volatile boolean releaseIsDue;

	/** Whether that release waits for queued work. The admission's lock guards it. */
	private boolean releaseIsBehindWork;

	/**
	 * Follows refusals up for a heap.
	 * @param queuedWork all that the pool knows of on the device
	 * @param serve tries the waiters again, and may block
	 */
	public PendingRoom(Lifecycle device, Heap heap, Completions completions, Supplier<@Nullable Fence> queuedWork,
			Background background, Runnable serve) {
		this.completions = completions;
		this.queuedWork = () -> heap.freeWaitsForKernels() ? queuedWork.get() : null;
		this.afterwards = background.coalesced("Serving the waiters", serve);
		this.release = background.coalesced("Releasing segments", () -> {
			try {
				device.unlessBroken(() -> DeviceContext.twice(heap::finishReleases));
			}
			finally {
				this.releaseIsDue = false;
			}
			serve.run();
		});
	}

	/**
	 * Returns the refusal's kind, which is {@code RELEASING} only if no known work is in
	 * the way.
	 */
	Kind followUp(Outcome refusal) {
		for (Fence fence = refusal.pending(); fence != null; fence = fence.next()) {
			Timeline timeline = fence.timeline();
			if (this.awaited.add(timeline)) {
				this.completions.whenPassed(new Fence(timeline, fence.stamp(), null), () -> {
					this.awaited.remove(timeline);
					this.afterwards.run();
				});
			}
		}
		if (refusal.kind() == Kind.RELEASING && !this.releaseIsDue) {
			// A segment's free waits for every kernel, and holds up all launches
			// meanwhile.
			Fence work = this.queuedWork.get();
			this.releaseIsDue = true;
			this.releaseIsBehindWork = work != null;
			if (work == null) {
				this.release.run();
			}
			else {
				this.completions.whenPassed(work, this.release);
			}
		}
		return (refusal.kind() == Kind.RELEASING && this.releaseIsBehindWork) ? Kind.PENDING : refusal.kind();
	}

}
