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

	/** Its tickets that were tried and must wait. */
	final AtomicInteger queued = new AtomicInteger();

	/** How many tickets the policy has for it. */
	int tickets;

	/** Whose the latest of those is. */
	@Nullable Account account;

	volatile int open = 1;

	volatile int busy;

	public Lanes(String model, int most) {
		this.model = model;
		this.most = most;
	}

	public int width() {
		return this.open;
	}

	public void allow(int lanes) {
		this.most = lanes;
	}

	public int waiting() {
		return this.queued.get();
	}

	public boolean hasFree() {
		return this.busy < this.open;
	}

}
