package io.cudapool.actuate;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.LongSupplier;
import java.util.function.ToLongBiFunction;
import java.util.stream.Collectors;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.engine.WatcherAccess;
import io.cudapool.engine.base.Failures;
import io.cudapool.engine.memory.Models;

/**
 * What failed and what each model did in the last minute, so that the page can tell
 * present trouble from old as soon as it opens. It goes by the counts that no reset
 * lowers. This object's monitor guards the samples, and is never held while a pool is
 * read.
 */
final class LastMinute {

	static final Duration WINDOW = Duration.ofMinutes(1);

	private final CudaPools pools;

	private final LongSupplier clock;

	private final Deque<Sample> samples = new ArrayDeque<>();

	/** The latest counts that are older than the window. */
	private Map<Key, Long> before = Map.of();

	LastMinute(CudaPools pools, LongSupplier clock) {
		this.pools = pools;
		this.clock = clock;
	}

	void sample() {
		Map<Key, Long> counts = new HashMap<>();
		read((key, count) -> {
			counts.put(key, count);
			return count;
		});
		synchronized (this) {
			this.samples.addLast(new Sample(this.clock.getAsLong(), counts));
			expire();
		}
	}

	/**
	 * By device id, {@code pinned} and {@code managed}: the {@code failures} by cause,
	 * and the {@code models} by name.
	 */
	Map<String, Object> describe() {
		Map<Key, Long> old = expire();
		return read((key, count) -> count - old.getOrDefault(key, 0L));
	}

	private synchronized Map<Key, Long> expire() {
		long now = this.clock.getAsLong();
		while (!this.samples.isEmpty() && now - this.samples.getFirst().nanos() >= WINDOW.toNanos()) {
			this.before = this.samples.removeFirst().counts();
		}
		return this.before;
	}

	/** Describes every count as a function of it says. */
	private Map<String, Object> read(ToLongBiFunction<Key, Long> shown) {
		Map<String, Object> answer = new LinkedHashMap<>();
		for (DevicePool pool : this.pools.pools()) {
			WatcherAccess.OfDevice watched = Internals.watchers(pool);
			Map<String, Object> models = new LinkedHashMap<>();
			watched.models().all().forEach((model) -> models.put(model.name, figures(model, countsOf(model), shown)));
			answer.put(Integer.toString(pool.id()),
					Map.of("failures", figures(watched.failures(), shown), "models", models));
		}
		WatcherAccess shared = Internals.watchers(this.pools);
		answer.put("pinned", Map.of("failures", figures(shared.pinnedFailures(), shown)));
		answer.put("managed", Map.of("failures", figures(shared.managedFailures(), shown)));
		return answer;
	}

	private static Map<String, Long> countsOf(Models.Usage model) {
		return Map.of("runs", model.runs.sum(), "runNanos", model.runNanos.sum(), "laneWaitNanos",
				model.laneWaitNanos.sum(), "memoryWaitNanos", model.memoryWaitNanos.sum(), "retries",
				model.retries.sum(), "failures", model.failures.sum(), "replays", model.replays().runs());
	}

	private static Map<String, Long> figures(Failures failures, ToLongBiFunction<Key, Long> shown) {
		return figures(failures,
				failures.causes().stream().collect(Collectors.toMap((cause) -> cause.name, Failures.Cause::count)),
				shown);
	}

	private static Map<String, Long> figures(Object owner, Map<String, Long> counts,
			ToLongBiFunction<Key, Long> shown) {
		Map<String, Long> answer = new TreeMap<>();
		counts.forEach((name, count) -> answer.put(name, Math.max(0, shown.applyAsLong(new Key(owner, name), count))));
		return answer;
	}

	/** A model that is loaded again is another owner, whose counts start from 0. */
	private record Key(Object owner, String count) {
	}

	private record Sample(long nanos, Map<Key, Long> counts) {
	}

}
