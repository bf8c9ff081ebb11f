package io.cudapool;

import java.util.concurrent.atomic.LongAdder;

import io.cudapool.heap.HeapUsage;

/**
 * Counts that only ever rise, for meters, and the same since the last reset, for stats.
 */
final class Tally {

	private final LongAdder failures = new LongAdder();

	private volatile Counts atReset = new Counts(0, 0, 0);

	void failed() {
		this.failures.increment();
	}

	Counts sinceStart(HeapUsage usage) {
		return new Counts(usage.hits(), usage.misses(), this.failures.sum());
	}

	Counts sinceReset(HeapUsage usage) {
		return sinceStart(usage).minus(this.atReset);
	}

	void reset(HeapUsage usage) {
		this.atReset = sinceStart(usage);
	}

}
