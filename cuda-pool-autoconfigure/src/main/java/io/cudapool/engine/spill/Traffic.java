package io.cudapool.engine.spill;

import java.util.concurrent.atomic.LongAdder;

import io.cudapool.error.Internal;

/**
 * Counts the moves in one direction.
 */
@Internal
public final class Traffic {

	private final LongAdder moves = new LongAdder();

	private final LongAdder bytes = new LongAdder();

	private final LongAdder nanos = new LongAdder();

	/** Counts a move that began at a {@link System#nanoTime}. */
	void count(long size, long start) {
		this.bytes.add(size);
		this.nanos.add(System.nanoTime() - start);
		this.moves.increment();
	}

	public long moves() {
		return this.moves.sum();
	}

	public long bytes() {
		return this.bytes.sum();
	}

	public long nanos() {
		return this.nanos.sum();
	}

}
