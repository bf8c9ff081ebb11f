package io.cudapool.engine.admission;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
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

	private final AtomicBoolean releaseIsDue = new AtomicBoolean();

	private final AtomicInteger quickReleases = new AtomicInteger();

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
			int quick = this.quickReleases.get();
			try {
				try {
					device.unlessBroken(() -> DeviceContext.twice(heap::finishReleases));
				}
				finally {
					this.releaseIsDue.set(false);
				}
				serve.run();
			}
			finally {
				this.quickReleases.addAndGet(-quick);
			}
		});
	}

	void followUp(Outcome refusal) {
		for (Fence fence = refusal.pending(); fence != null; fence = fence.next()) {
			Timeline timeline = fence.timeline();
			if (this.awaited.add(timeline)) {
				this.completions.whenPassed(new Fence(timeline, fence.stamp(), null), () -> {
					this.awaited.remove(timeline);
					this.afterwards.run();
				});
			}
		}
		if (refusal.kind() == Kind.RELEASING && !this.releaseIsDue.get()) {
			// A segment's free waits for every kernel, and holds up all launches
			// meanwhile.
			Fence work = this.queuedWork.get();
			this.releaseIsDue.set(true);
			if (work == null) {
				this.quickReleases.incrementAndGet();
				this.release.run();
			}
			else {
				this.completions.whenPassed(work, this.release);
			}
		}
	}

	/**
	 * Whether segments are going back to the driver with no known work in their way.
	 */
	boolean isImminent() {
		return this.quickReleases.get() > 0;
	}

}
