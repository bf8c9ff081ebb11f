package io.cudapool.guest.replay;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * Says which shapes are worth a capture, and how many captures a model can afford. One
 * costs about as much as ten runs, and holds up the model's other ordinary runs.
 * <p>
 * Time is counted in the model's runs. A shape <i>recurs</i> at its third ordinary run
 * within a window. Captures are paid for with credit, which replays earn quickly and
 * ordinary runs slowly, so those that never pay cost under a fiftieth of the throughput.
 */
final class Recurrence {

	static final int MOST_CAPTURES_AT_ONCE = 128;

	static final int MOST_FAILURES = 4;

	private static final int WINDOW = 256;

	/** A capture's price. An ordinary run earns 1. */
	private static final long PRICE = 2048;

	private static final long EARNED_BY_REPLAY = 64;

	/** What a shape's further graphs leave for the first ones of others. */
	private static final long RESERVE = 32 * PRICE;

	private static final int TRIES_FOR_A_SHAPE = 2;

	private final int window;

	/** The times of a shape's last two ordinary runs. The least recent shape is first. */
	private final Map<Shape, long[]> seen = new LinkedHashMap<>();

	private final Map<Shape, Integer> failed = new HashMap<>();

	private long now;

	private long credit = MOST_CAPTURES_AT_ONCE * PRICE;

	/** Each success makes up for one. */
	private int failures;

	/** With {@code inARow}, no other shape may come between a shape's three runs. */
	Recurrence(boolean inARow) {
		this.window = inARow ? 2 : WINDOW;
	}

	long now() {
		return this.now;
	}

	void noteReplay() {
		pass(EARNED_BY_REPLAY);
	}

	/** Counts an ordinary run, and returns whether its shape recurs. */
	boolean noteOrdinary(Shape shape) {
		pass(1);
		long[] before = this.seen.remove(shape);
		this.seen.put(shape, new long[] { this.now, (before != null) ? before[0] : Integer.MIN_VALUE });
		if (this.seen.size() > WINDOW) {
			this.seen.remove(this.seen.keySet().iterator().next());
		}
		return before != null && this.now - before[1] <= this.window;
	}

	private void pass(long earned) {
		this.now++;
		this.credit = Math.min(this.credit + earned, MOST_CAPTURES_AT_ONCE * PRICE);
	}

	/** {@code first} says whether the shape has no graph yet. */
	boolean affords(Shape shape, boolean first) {
		return this.credit >= PRICE + (first ? 0 : RESERVE) && this.failures < MOST_FAILURES
				&& this.failed.getOrDefault(shape, 0) < TRIES_FOR_A_SHAPE;
	}

	void pay() {
		this.credit -= PRICE;
	}

	void noteSuccess() {
		this.failures = Math.max(0, this.failures - 1);
	}

	void noteFailure(Shape shape) {
		this.failed.merge(shape, 1, Integer::sum);
		// With so many bad shapes, the model gives up, and the map grows no more.
		this.failures += (this.failed.size() < WINDOW) ? 1 : 2 * MOST_FAILURES;
	}

	int knownShapes() {
		return this.seen.size();
	}

}
