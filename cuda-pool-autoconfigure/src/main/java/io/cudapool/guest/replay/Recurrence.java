package io.cudapool.guest.replay;

import java.util.LinkedHashMap;
import java.util.Map;

/**
 * Says which shapes are worth a capture, and how many captures a model can afford. One
 * costs about as much as ten runs, and holds up the model's other ordinary runs.
 * <p>
 * Time is counted in the model's runs. A shape <i>recurs</i> at its third ordinary run
 * within a window. Captures are paid for with credit, which replays earn quickly and
 * ordinary runs slowly, so those that never pay cost under a fiftieth of the throughput.
 * <p>
 * A shape whose capture brought no graph <i>rests</i>: it lets some chances of a capture
 * pass, twice as many each time, and all of them once it has failed twice. A try for a
 * region that does not fit has the heap take all the others back.
 */
final class Recurrence {

	static final int MOST_CAPTURES_AT_ONCE = 128;

	static final int MOST_FAILURES = 4;

	static final int LONGEST_REST = 1 << 14;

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

	private final Map<Shape, Rest> rests = new LinkedHashMap<>(16, 0.75f, true);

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
		trim(this.seen);
		return before != null && this.now - before[1] <= this.window;
	}

	private static void trim(Map<Shape, ?> leastRecentFirst) {
		if (leastRecentFirst.size() > WINDOW) {
			leastRecentFirst.remove(leastRecentFirst.keySet().iterator().next());
		}
	}

	private void pass(long earned) {
		this.now++;
		this.credit = Math.min(this.credit + earned, MOST_CAPTURES_AT_ONCE * PRICE);
	}

	/**
	 * Offers a shape a chance of a capture, and returns whether it takes that.
	 * @param first whether it has no graph yet
	 */
	boolean offer(Shape shape, boolean first) {
		if (this.credit < PRICE + (first ? 0 : RESERVE) || this.failures >= MOST_FAILURES) {
			return false;
		}
		Rest rest = this.rests.get(shape);
		return rest == null || (rest.failures < TRIES_FOR_A_SHAPE && --rest.left < 0);
	}

	void pay() {
		this.credit -= PRICE;
	}

	void noteSuccess(Shape shape) {
		this.failures = Math.max(0, this.failures - 1);
		Rest rest = this.rests.get(shape);
		if (rest != null) {
			// Its failures stay, since its new graph may fail at a replay again.
			rest.length = 0;
		}
	}

	void noteFailure(Shape shape) {
		restOf(shape).failures++;
		this.failures++;
	}

	/** Has a shape let at least so many chances pass. */
	void rest(Shape shape, int least) {
		Rest rest = restOf(shape);
		rest.length = Math.min(LONGEST_REST, Math.max(least, 2 * rest.length));
		rest.left = rest.length;
	}

	private Rest restOf(Shape shape) {
		Rest rest = this.rests.computeIfAbsent(shape, (key) -> new Rest());
		trim(this.rests);
		return rest;
	}

	int knownShapes() {
		return this.seen.size();
	}

	private static final class Rest {

		private int length;

		private long left;

		private int failures;

	}

}
