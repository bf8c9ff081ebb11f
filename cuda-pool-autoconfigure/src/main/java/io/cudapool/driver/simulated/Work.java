package io.cudapool.driver.simulated;

import java.util.Map;
import java.util.function.Consumer;

/**
 * An entry of a stream's queue that does something.
 *
 * @param stamp its identity
 * @param time the logical time at which it was queued
 * @param clock the positions in other streams that events put before it
 * @param instant whether it is bookkeeping, which happens as soon as the stream gets
 * there
 * @param action what it does
 */
record Work(Stamp stamp, long time, Map<Stream, Long> clock, boolean instant,
		Consumer<Work> action) implements Stream.Entry {

	Stream stream() {
		return this.stamp.stream;
	}

	/** Whether work that has already run was bound to run before this. */
	boolean follows(Stamp earlier) {
		return earlier.stream == stream() || earlier.observedBefore(this.time)
				|| this.clock.getOrDefault(earlier.stream, 0L) >= earlier.position;
	}

}
