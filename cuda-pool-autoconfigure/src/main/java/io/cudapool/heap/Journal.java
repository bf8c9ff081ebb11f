package io.cudapool.heap;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;

import org.jspecify.annotations.Nullable;

/**
 * The blocks that were taken and given back during a {@link Listing}'s walk.
 *
 * @param <T> a block's description
 */
final class Journal<T> implements HeapListener {

	private final Listing.Describer<T> describer;

	private final List<Change<T>> changes = new ArrayList<>();

	Journal(Listing.Describer<T> describer) {
		this.describer = describer;
	}

	@Override
	public void taken(Block block) {
		this.changes.add(new Change<>(block.address, block.end(), this.describer.taken(block), false));
	}

	@Override
	public void given(Block block) {
		this.changes.add(new Change<>(block.address, block.end(), null, true));
	}

	/** What a walk saw, with the changes laid over it. */
	List<T> layOver(List<T> seen, boolean keepFree) {
		if (this.changes.isEmpty()) {
			return seen;
		}
		NavigableMap<Long, Change<T>> latest = new TreeMap<>();
		this.changes.forEach((change) -> overlay(latest, change));
		List<Change<T>> all = new ArrayList<>(latest.values());
		for (T one : seen) {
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
		return joinFree(all, keepFree);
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

	private List<T> joinFree(List<Change<T>> all, boolean keepFree) {
		List<T> result = new ArrayList<>(all.size());
		int next = 0;
		while (next < all.size()) {
			Change<T> first = all.get(next++);
			if (first.taken != null) {
				result.add(first.taken);
			}
			else if (keepFree) {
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

	/** What a range became: a taken block, or else free. */
	private record Change<T>(long start, long end, @Nullable T taken, boolean pending) {

	}

}
