package io.cudapool.engine.base;

import io.cudapool.error.Internal;
import io.cudapool.heap.HeapUsage;

/**
 * Counts that only ever rise, for meters, and the same since the last reset, for stats.
 */
@Internal
public final class Tally {

	public final Failures failures = new Failures();

	private volatile Counts atReset = new Counts(0, 0, 0);

	public Counts sinceStart(HeapUsage usage) {
		return new Counts(usage.hits(), usage.misses(), this.failures.total());
	}

	public Counts sinceReset(HeapUsage usage) {
		return sinceStart(usage).minus(this.atReset);
	}

	public void reset(HeapUsage usage) {
		this.atReset = sinceStart(usage);
	}

}
