package io.cudapool.actuate;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.LongSupplier;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.Internals;

/**
 * How many requests were refused in the last minute, so that the page can tell present
 * trouble from old as soon as it opens. It goes by the counts that no reset lowers. This
 * object's monitor guards the samples, and is never held while a pool is read.
 */
final class RecentRefusals {

	static final Duration WINDOW = Duration.ofMinutes(1);

	private final CudaPools pools;

	private final LongSupplier clock;

	private final Deque<Sample> samples = new ArrayDeque<>();

	/** The latest counts that are older than the window. */
	private Map<String, Long> before = Map.of();

	RecentRefusals(CudaPools pools, LongSupplier clock) {
		this.pools = pools;
		this.clock = clock;
	}

	void sample() {
		Map<String, Long> counts = read();
		synchronized (this) {
			this.samples.addLast(new Sample(this.clock.getAsLong(), counts));
			expire();
		}
	}

	/** By device id, {@code pinned} and {@code managed}. */
	Map<String, Object> describe() {
		Map<String, Long> old = expire();
		Map<String, Object> answer = new LinkedHashMap<>();
		read().forEach((pool, count) -> answer.put(pool, count - old.getOrDefault(pool, 0L)));
		return answer;
	}

	private synchronized Map<String, Long> expire() {
		long now = this.clock.getAsLong();
		while (!this.samples.isEmpty() && now - this.samples.getFirst().nanos() >= WINDOW.toNanos()) {
			this.before = this.samples.removeFirst().counts();
		}
		return this.before;
	}

	private Map<String, Long> read() {
		Map<String, Long> counts = new HashMap<>();
		for (DevicePool pool : this.pools.pools()) {
			counts.put(Integer.toString(pool.id()), Internals.watchers(pool).counts().failures());
		}
		counts.put("pinned", Internals.watchers(this.pools).pinnedCounts().failures());
		counts.put("managed", Internals.watchers(this.pools).managedCounts().failures());
		return counts;
	}

	private record Sample(long nanos, Map<String, Long> counts) {
	}

}
