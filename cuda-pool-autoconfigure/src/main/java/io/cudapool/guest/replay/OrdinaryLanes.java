package io.cudapool.guest.replay;

import java.util.concurrent.TimeUnit;

import io.cudapool.engine.admission.Lanes;

/**
 * Keeps a model's ordinary runs to one lane while replays serve it. Lanes never close,
 * and those of a burst at start-up would never be used again.
 * <p>
 * A <i>miss</i> is a run that found no graph. Replays make up for earlier misses, but
 * never for later ones. Once too many are left, the model may open all its lanes.
 */
final class OrdinaryLanes {

	static final int MOST_MISSES = 256;

	private static final long MOST_MISSED_NANOS = TimeUnit.SECONDS.toNanos(2);

	private static final int REPLAYS_FOR_A_MISS = 16;

	private static final int LEAST_WAITERS = 64;

	private final Lanes lanes;

	private final int concurrency;

	/** The first run starts the libraries, and does not count. */
	private boolean warm;

	private long misses;

	private long missedNanos;

	/** How many misses all the replays so far could make up for. */
	private long spent;

	OrdinaryLanes(Lanes lanes, int concurrency, long timeoutNanos, int maxWaiters) {
		this.lanes = lanes;
		this.concurrency = concurrency;
		// Runs must be able to wait for as long as they may share one lane.
		lanes.most = (timeoutNanos / 2 >= MOST_MISSED_NANOS && maxWaiters >= LEAST_WAITERS) ? 1 : concurrency;
	}

	/** Takes no lock. */
	void allowAll() {
		this.lanes.most = this.concurrency;
	}

	/** {@code replays} counts all the model's so far. */
	synchronized void noteMiss(long nanos, long replays) {
		if (this.lanes.most == this.concurrency) {
			return;
		}
		long earned = Math.max(this.spent, replays / REPLAYS_FOR_A_MISS);
		long left = Math.max(0, this.misses - (earned - this.spent));
		this.spent = earned;
		if (this.warm) {
			this.missedNanos = nanos + ((left > 0) ? this.missedNanos * left / this.misses : 0);
			this.misses = left + 1;
		}
		this.warm = true;
		if (this.misses >= MOST_MISSES || this.missedNanos >= MOST_MISSED_NANOS) {
			allowAll();
		}
	}

}
