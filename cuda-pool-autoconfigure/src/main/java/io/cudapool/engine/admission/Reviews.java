package io.cudapool.engine.admission;

import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;

import io.cudapool.engine.base.Background;
import io.cudapool.error.Internal;

/**
 * Starts one device's <i>reviews</i>: passes on a background thread that also search for
 * deadlocks. However many are asked for, one runs at a time.
 */
@Internal
public final class Reviews {

	/** Scopes change hands, and hooks hang, with nobody saying so. */
	private static final long PERIOD_NANOS = TimeUnit.MILLISECONDS.toNanos(40);

	private final Background background;

	private final Runnable review;

	private final AtomicBoolean isDue = new AtomicBoolean();

	public Reviews(Background background, Runnable review) {
		this.background = background;
		this.review = background.coalesced("Reviewing the waiters", review);
	}

	/** Takes no lock, and returns at once. */
	public void soon() {
		this.review.run();
	}

	/** Sees that one starts within the period. */
	@SuppressWarnings("FutureReturnValueIgnored")
	void later() {
		if (this.isDue.compareAndSet(false, true)) {
			this.background.after(PERIOD_NANOS, () -> {
				this.isDue.set(false);
				soon();
			});
		}
	}

}
