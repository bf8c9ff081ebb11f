package io.cudapool.driver.simulated;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.function.Predicate;

import org.jspecify.annotations.Nullable;

/**
 * Values for disjoint ranges of offsets. Cutting a range leaves its value on each part.
 */
final class Ranges<V> {

	private final TreeMap<Long, Range<V>> byStart = new TreeMap<>();

	/** Covers {@code [start, end)} in order, with a null value for each gap. */
	List<Range<V>> slice(long start, long end) {
		List<Range<V>> parts = new ArrayList<>();
		long at = start;
		Long first = this.byStart.floorKey(start);
		for (Range<V> range : this.byStart.subMap((first != null) ? first : start, end).values()) {
			if (range.start() > at) {
				parts.add(new Range<>(at, range.start(), null));
				at = range.start();
			}
			long stop = Math.min(end, range.end());
			if (stop > at) {
				parts.add(new Range<>(at, stop, range.value()));
				at = stop;
			}
		}
		if (at < end) {
			parts.add(new Range<>(at, end, null));
		}
		return parts;
	}

	void put(long start, long end, V value) {
		remove(start, end);
		this.byStart.put(start, new Range<>(start, end, value));
	}

	void remove(long start, long end) {
		Map.Entry<Long, Range<V>> entry = this.byStart.lowerEntry(end);
		while (entry != null && entry.getValue().end() > start) {
			Range<V> range = entry.getValue();
			if (range.end() > end) {
				this.byStart.put(end, new Range<>(end, range.end(), range.value()));
			}
			if (range.start() < start) {
				this.byStart.put(range.start(), new Range<>(range.start(), start, range.value()));
				return;
			}
			this.byStart.remove(range.start());
			entry = this.byStart.lowerEntry(range.start());
		}
	}

	void removeIf(Predicate<V> test) {
		this.byStart.values().removeIf((range) -> test.test(Objects.requireNonNull(range.value())));
	}

	int size() {
		return this.byStart.size();
	}

	record Range<V>(long start, long end, @Nullable V value) {

		long length() {
			return this.end - this.start;
		}

	}

}
