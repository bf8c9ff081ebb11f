package io.cudapool.heap;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.function.BooleanSupplier;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Lists a heap's blocks a few at a time, so that allocation goes on meanwhile. What is
 * taken and given back during the walk is noted and laid over the result. The taken
 * blocks are therefore exactly those of the last moment; free memory that was mapped or
 * released meanwhile may be out of date.
 * <p>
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

	private final List<Change<T>> changes = new ArrayList<>();

	private long reached;

	private Listing(Heap heap, Describer<T> describer) {
		this.heap = heap;
		this.describer = describer;
	}

	/**
	 * Describes every block in address order. Cached blocks are made free first.
	 * @param atLastMoment run under the heap's lock, when the taken blocks are those
	 * listed
	 */
	public static <T> List<T> of(Heap heap, Describer<T> describer, Runnable atLastMoment) {
		Listing<T> listing = new Listing<>(heap, describer);
		listing.walk(atLastMoment);
		return listing.changes.isEmpty() ? listing.seen : listing.withChanges();
	}

	private void walk(Runnable atLastMoment) {
		HeapListener listener = new Journal();
		this.heap.addListener(listener);
		try {
			Walk walk = this.heap.walk();
			List<T> step = new ArrayList<>();
			boolean more = true;
			while (more) {
				more = this.heap.locked(() -> {
					if (walk.step(STEP, (block, start, end) -> visit(block, start, end, step))) {
						return true;
					}
					this.heap.removeListener(listener);
					atLastMoment.run();
					return false;
				});
				this.seen.addAll(step);
				step.clear();
				this.heap.giveWay();
			}
		}
		finally {
			this.heap.removeListener(listener);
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

	private List<T> withChanges() {
		NavigableMap<Long, Change<T>> latest = new TreeMap<>();
		this.changes.forEach((change) -> overlay(latest, change));
		List<Change<T>> all = new ArrayList<>(latest.values());
		for (T one : this.seen) {
			long start = this.describer.address(one);
			long end = start + this.describer.size(one);
			Map.Entry<Long, Change<T>> last = latest.lowerEntry(end);
			if (last == null || last.getValue().end <= start) {
				all.add(new Change<>(start, end, this.describer.isTaken(one) ? one : null,
						this.describer.isPending(one)));
			}
			else {
				addUnchangedParts(all, latest, start, end, this.describer.isPending(one));
			}
		}
		all.sort(Comparator.comparingLong(Change::start));
		return joinFree(all);
	}

	/**
	 * Lays a change over earlier ones. A taken block is given back whole before any of it
	 * is taken again.
	 */
	private static <T> void overlay(NavigableMap<Long, Change<T>> latest, Change<T> change) {
		for (Map.Entry<Long, Change<T>> entry = latest.lowerEntry(change.end); entry != null
				&& entry.getValue().end > change.start; entry = latest.lowerEntry(change.end)) {
			Change<T> earlier = entry.getValue();
			latest.remove(earlier.start);
			if (earlier.end > change.end) {
				latest.put(change.end, new Change<>(change.end, earlier.end, null, true));
			}
			if (earlier.start < change.start) {
				latest.put(earlier.start, new Change<>(earlier.start, change.start, null, true));
			}
		}
		latest.put(change.start, change);
	}

	/** What no change touched of a stretch that one did touch was free all along. */
	private static <T> void addUnchangedParts(List<Change<T>> all, NavigableMap<Long, Change<T>> latest, long start,
			long end, boolean pending) {
		long from = start;
		Long below = latest.floorKey(start);
		for (Change<T> change : latest.subMap((below != null) ? below : start, end).values()) {
			if (change.start > from) {
				all.add(new Change<>(from, change.start, null, pending));
			}
			from = Math.max(from, change.end);
		}
		if (from < end) {
			all.add(new Change<>(from, end, null, pending));
		}
	}

	private List<T> joinFree(List<Change<T>> all) {
		List<T> result = new ArrayList<>(all.size());
		int next = 0;
		while (next < all.size()) {
			Change<T> first = all.get(next++);
			if (first.taken != null) {
				result.add(first.taken);
			}
			else if (this.heap.isCacheable()) {
				long end = first.end;
				boolean pending = first.pending;
				for (; next < all.size() && all.get(next).taken == null && all.get(next).start == end; next++) {
					end = all.get(next).end;
					pending |= all.get(next).pending;
				}
				boolean anyPending = pending;
				result.add(this.describer.free(first.start, end - first.start, () -> anyPending));
			}
		}
		return result;
	}

	/**
	 * Turns blocks into values, and reads those back.
	 * <p>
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

	/** What a range became: a taken block, or else free. */
	private record Change<T>(long start, long end, @Nullable T taken, boolean pending) {

	}

	private final class Journal implements HeapListener {

		@Override
		public void taken(Block block) {
			Listing.this.changes
				.add(new Change<>(block.address, block.end(), Listing.this.describer.taken(block), false));
		}

		@Override
		public void given(Block block) {
			Listing.this.changes.add(new Change<>(block.address, block.end(), null, true));
		}

	}

}
