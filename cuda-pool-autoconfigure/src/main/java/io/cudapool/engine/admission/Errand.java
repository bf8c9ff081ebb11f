package io.cudapool.engine.admission;

import java.util.concurrent.atomic.AtomicInteger;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * A request that may come to the queue several times, each time for a part of its need,
 * and keeps its place.
 */
@Internal
public final class Errand {

	/** Its place among all requests. */
	final long arrival;

	final AtomicInteger visits = new AtomicInteger();

	/** What it waits for now, if it is in the queue. */
	volatile @Nullable Waiter<?> waiter;

	Errand(long arrival) {
		this.arrival = arrival;
	}

}
