package io.cudapool.guest.onnx;

import io.cudapool.engine.admission.Lanes;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.memory.Models;
import org.jspecify.annotations.Nullable;

/**
 * Where one {@link Call}'s time goes, for its model's figures and its observation. The
 * call has one ticket at a time.
 */
final class RunTimes {

	private final Models.Usage usage;

	private final @Nullable Observed observed;

	/** How long its tickets waited while every lane was busy, and while one was free. */
	private long laneWaitNanos;

	private long memoryWaitNanos;

	private long asked;

	private long queued;

	private boolean waits;

	private boolean lacksLane;

	RunTimes(Models.Usage usage, @Nullable Observed observed) {
		this.usage = usage;
		this.observed = observed;
	}

	/** Precedes each ticket. */
	void asking() {
		this.asked = (this.observed != null) ? System.nanoTime() : 0;
		this.waits = false;
	}

	/** Says that the ticket, which is for one of these lanes, has to wait. */
	void waiting(Lanes lanes) {
		this.waits = true;
		this.lacksLane = !lanes.hasFree();
		this.queued = System.nanoTime();
	}

	/** Says that the ticket has its outcome. */
	void answered() {
		if (!this.waits) {
			return;
		}
		if (this.lacksLane) {
			this.laneWaitNanos += System.nanoTime() - this.queued;
		}
		else {
			this.memoryWaitNanos += System.nanoTime() - this.queued;
		}
		if (this.observed != null) {
			this.observed.waitedSince(this.asked);
		}
	}

	/** Counts a run that gave a result, and began on its lane at that time. */
	void count(long begun) {
		this.usage.runNanos.add(System.nanoTime() - begun);
		this.usage.laneWaitNanos.add(this.laneWaitNanos);
		this.usage.memoryWaitNanos.add(this.memoryWaitNanos);
		this.usage.runs.increment();
	}

}
