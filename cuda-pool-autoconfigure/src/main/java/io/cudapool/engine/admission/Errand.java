package io.cudapool.engine.admission;

import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;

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

	/**
	 * Whether that wait is about to be withdrawn, so that no room need be made for it.
	 */
	final BooleanSupplier isMoot;

	Errand(long arrival, BooleanSupplier isMoot) {
		this.arrival = arrival;
		this.isMoot = isMoot;
	}

	public boolean isWaiting() {
		Waiter<?> current = this.waiter;
		return current != null && !current.hasEnded();
	}

}
