package io.cudapool.guest.replay;

import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantReadWriteLock;

import org.jspecify.annotations.Nullable;

/**
 * Says which ordinary run captures, and gives that one the session to itself: ONNX
 * Runtime would otherwise give the captured stream to another.
 * <p>
 * A shape whose capture is postponed <i>rests</i> for some of its own runs, twice as many
 * each time. A try for a region that does not fit has the heap take all the others back.
 */
final class CaptureTurns {

	private static final int LONGEST_REST = 1 << 14;

	private static final int MOST_RESTING = 256;

	private final ReentrantReadWriteLock session = new ReentrantReadWriteLock();

	private final GraphCache cache;

	private final boolean convolves;

	/** The least recent is first. The table's lock guards it. */
	private final Map<Shape, Rest> resting = new LinkedHashMap<>(16, 0.75f, true);

	/** How long the last ordinary run took. */
	private volatile long ordinaryNanos;

	/** The shape of the last run that captured. */
	private volatile @Nullable Shape planned;

	/** {@code convolves} is as in {@link Replays.Model}. */
	CaptureTurns(GraphCache cache, boolean convolves) {
		this.cache = cache;
		this.convolves = convolves;
	}

	/**
	 * Lets an ordinary run into the session until {@link #exit}, and returns whether it
	 * is to capture.
	 * @param possible whether any run could
	 * @param sent whether its shape had a graph when it was routed
	 */
	boolean enter(@Nullable Shape shape, boolean possible, boolean sent) {
		boolean capturing = shape != null && possible && this.cache.ask((table) -> isDue(table, shape, sent))
				&& tryAlone();
		if (!capturing) {
			this.session.readLock().lock();
		}
		if (this.convolves && !Objects.equals(shape, this.planned)) {
			this.cache.dropAllAndWait();
		}
		if (capturing) {
			this.planned = shape;
		}
		return capturing;
	}

	private boolean isDue(GraphTable table, Shape shape, boolean sent) {
		Rest rest = this.resting.isEmpty() ? null : this.resting.get(shape);
		if (rest == null || rest.left == 0) {
			return table.beginCapture(shape, sent);
		}
		rest.left--;
		table.recurrence.noteOrdinary(shape);
		if (sent) {
			// Runs are sent for as long as there is credit.
			table.recurrence.pay();
		}
		return false;
	}

	/** The others end soon, unless they wait for memory. */
	private boolean tryAlone() {
		boolean alone;
		try {
			alone = this.session.writeLock().tryLock(2 * this.ordinaryNanos, TimeUnit.NANOSECONDS);
		}
		catch (InterruptedException ex) {
			// An interrupt is nobody's on a lane.
			alone = false;
		}
		if (!alone) {
			this.cache.tell(GraphTable::endCapture);
		}
		return alone;
	}

	void exit(boolean capturing) {
		if (capturing) {
			this.session.writeLock().unlock();
			this.cache.tell(GraphTable::endCapture);
		}
		else {
			this.session.readLock().unlock();
		}
	}

	void noteRun(long nanos) {
		this.ordinaryNanos = nanos;
	}

	void noteCaptured(Shape shape) {
		this.cache.tell((table) -> this.resting.remove(shape));
	}

	void postpone(Shape shape) {
		rest(shape, 1);
	}

	/** Gives a shape the longest rest at once. */
	void passOver(Shape shape) {
		rest(shape, LONGEST_REST);
	}

	private void rest(Shape shape, int leastRuns) {
		this.cache.tell((table) -> {
			Rest rest = this.resting.computeIfAbsent(shape, (key) -> new Rest());
			rest.runs = Math.min(LONGEST_REST, Math.max(leastRuns, 2 * rest.runs));
			rest.left = rest.runs;
			if (this.resting.size() > MOST_RESTING) {
				this.resting.remove(this.resting.keySet().iterator().next());
			}
		});
	}

	private static final class Rest {

		private int runs;

		private int left;

	}

}
