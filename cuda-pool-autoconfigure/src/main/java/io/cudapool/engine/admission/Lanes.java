package io.cudapool.engine.admission;

import java.util.concurrent.atomic.AtomicInteger;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The places for one model's runs. It has one at first, and never closes any. The
 * admission's lock guards every change.
 */
@Internal
public final class Lanes {

	/** What ONNX Runtime keeps on the card for each lane, outside the pool. */
	static final long BYTES_EACH = 150L << 20;

	final String model;

	/** How many may open. The model may raise it. */
	public volatile int most;

	/** The model's tickets that were tried and must wait, for whichever lane. */
	final AtomicInteger queued;

	/** Whose its latest ticket is. */
	@Nullable Account account;

	volatile int open = 1;

	volatile int busy;

	public Lanes(String model, int most) {
		this(model, most, new AtomicInteger());
	}

	private Lanes(String model, int most, AtomicInteger queued) {
		this.queued = queued;
		this.model = model;
		this.most = most;
	}

	/** One more lane of the same model, which only the tickets that name it can have. */
	public Lanes apart() {
		return new Lanes(this.model, 1, this.queued);
	}

	public int width() {
		return this.open;
	}

	public int waiting() {
		return this.queued.get();
	}

	public boolean hasFree() {
		return this.busy < this.open;
	}

}
