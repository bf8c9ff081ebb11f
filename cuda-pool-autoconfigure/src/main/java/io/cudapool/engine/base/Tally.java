package io.cudapool.engine.base;

import java.util.concurrent.atomic.LongAdder;

import io.cudapool.error.Internal;
import io.cudapool.heap.HeapUsage;

/**
 * Counts that only ever rise, for meters, and the same since the last reset, for stats.
 */
@Internal
public final class Tally {

	private final LongAdder failures = new LongAdder();

	private volatile Counts atReset = new Counts(0, 0, 0);

	public void failed() {
		this.failures.increment();
	}

	public Counts sinceStart(HeapUsage usage) {
		return new Counts(usage.hits(), usage.misses(), this.failures.sum());
	}

	public Counts sinceReset(HeapUsage usage) {
		return sinceStart(usage).minus(this.atReset);
	}

	public void reset(HeapUsage usage) {
		this.atReset = sinceStart(usage);
	}

}
