package io.cudapool.engine.admission;

import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiPredicate;
import java.util.function.BooleanSupplier;

import io.cudapool.engine.admission.Claim.Rank;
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

	/** Makes room for that wait, in place of the {@link Relief}. */
	volatile @Nullable BiPredicate<Need, Outlook> relief;

	Errand(long arrival, BooleanSupplier isMoot) {
		this.arrival = arrival;
		this.isMoot = isMoot;
	}

	/** Has room made by one who knows the whole request, and returns this. */
	public Errand relievedBy(BiPredicate<Need, Outlook> maker) {
		this.relief = maker;
		return this;
	}

	/**
	 * Whether it keeps what it has gathered from another errand, as a holder does that
	 * goes first and is getting its room. Called under the admission's lock.
	 */
	public boolean goesBefore(Errand other) {
		Waiter<?> own = this.waiter;
		Waiter<?> theirs = other.waiter;
		return own != null && theirs != null && own.claim.rank() == Rank.HOLDER && own.isRelieved
				&& (theirs.claim.rank() != Rank.HOLDER || this.arrival < other.arrival);
	}

	/** Cancels its present wait, unless that has ended. It may run callbacks. */
	public void withdraw() {
		Waiter<?> current = this.waiter;
		if (current != null && !current.hasEnded()) {
			current.future.cancel(false);
		}
	}

	public boolean isWaiting() {
		Waiter<?> current = this.waiter;
		return current != null && !current.hasEnded();
	}

}
