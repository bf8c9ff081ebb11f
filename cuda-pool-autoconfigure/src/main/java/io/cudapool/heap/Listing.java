package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;
import java.util.function.BooleanSupplier;

import io.cudapool.error.Internal;

/**
 * Lists a heap's blocks a few at a time, so that allocation goes on meanwhile. What is
 * taken and given back during the walk is noted and laid over the result. The taken
 * blocks are therefore exactly those of the last moment; free memory that was mapped or
 * released meanwhile may be out of date.
 *
 * @param <T> a block's description
 * @hidden
 */
@Internal
public final class Listing<T> {

	private static final int STEP = 256;

	private final Heap heap;

	private final Describer<T> describer;

	private final Readiness readiness = new Readiness();

	private final List<T> seen = new ArrayList<>();

	private final Journal<T> journal;

	private long reached;

	private Listing(Heap heap, Describer<T> describer) {
		this.heap = heap;
		this.describer = describer;
		this.journal = new Journal<>(describer);
	}

	/**
	 * Describes every block in address order. Cached blocks are made free first.
	 * @param atLastMoment run under the heap's lock, when the taken blocks are those
	 * listed
	 */
	public static <T> List<T> of(Heap heap, Describer<T> describer, Runnable atLastMoment) {
		Listing<T> listing = new Listing<>(heap, describer);
		listing.walk(atLastMoment);
		return listing.journal.layOver(listing.seen, heap.isCacheable());
	}

	private void walk(Runnable atLastMoment) {

		this.heap.addListener(this.journal);
		try {
			Walk walk = this.heap.walk();
			List<T> step = new ArrayList<>();
			boolean more = true;
			while (more) {
				more = this.heap.locked(() -> {
					if (walk.step(STEP, (block, start, end) -> visit(block, start, end, step))) {
						return true;
					}
					this.heap.removeListener(this.journal);
					atLastMoment.run();
					return false;
				});
				this.seen.addAll(step);
				step.clear();
				this.heap.giveWay();
			}
		}
		finally {
			this.heap.removeListener(this.journal);
		}
	}

	private void visit(Block block, long start, long end, List<T> found) {
		long from = Math.max(start, this.reached);
		if (block.isTaken() && block.address >= this.reached) {
			found.add(this.describer.taken(block));
			this.reached = block.end();
		}
		else if (!block.isTaken() && from < end) {
			found.add(this.describer.free(from, end - from,
					() -> !this.readiness.hasEnded(PendingRanges.within(block, from, end))));
			this.reached = end;
		}
	}

	/**
	 * Turns blocks into values, and reads those back.
	 *
	 * @param <T> a block's description
	 */
	public interface Describer<T> {

		/** Called under the heap's lock. */
		T taken(Block block);

		/**
		 * Describes a stretch of free memory.
		 * @param pending tells whether queued work may still use it, which may ask the
		 * driver
		 */
		T free(long address, long size, BooleanSupplier pending);

		long address(T description);

		long size(T description);

		boolean isTaken(T description);

		boolean isPending(T description);

	}

}
