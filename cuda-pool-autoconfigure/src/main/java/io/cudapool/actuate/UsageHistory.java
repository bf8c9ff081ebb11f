package io.cudapool.actuate;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.engine.WatcherAccess;

/**
 * Each device's latest samples of usage, so that the page opens on what led up to now.
 * This object's monitor guards them, and is never held while a pool is read.
 */
final class UsageHistory {

	static final int MOST_SAMPLES = 300;

	private final CudaPools pools;

	private final Map<Integer, Deque<Sample>> samples = new HashMap<>();

	UsageHistory(CudaPools pools) {
		this.pools = pools;
	}

	void sample() {
		for (DevicePool pool : this.pools.pools()) {
			WatcherAccess.OfDevice watched = Internals.watchers(pool);
			long used = watched.usedBytes();
			add(pool.id(), new Sample(System.nanoTime(), used, Math.max(0, watched.reservedBytes() - used),
					watched.limitBytes()));
		}
	}

	private synchronized void add(int device, Sample sample) {
		Deque<Sample> latest = this.samples.computeIfAbsent(device, (id) -> new ArrayDeque<>());
		if (latest.size() == MOST_SAMPLES) {
			latest.removeFirst();
		}
		latest.addLast(sample);
	}

	/**
	 * By device, oldest first: the age in milliseconds, then the used, cached and limit
	 * bytes. An age means the same to a browser whose clock is wrong.
	 */
	synchronized Map<String, Object> describe() {
		long now = System.nanoTime();
		Map<String, Object> answer = new LinkedHashMap<>();
		this.samples.forEach((device, latest) -> answer.put(device.toString(),
				latest.stream()
					.map((one) -> List.of(TimeUnit.NANOSECONDS.toMillis(now - one.nanos()), one.used(), one.cached(),
							one.limit()))
					.toList()));
		return answer;
	}

	private record Sample(long nanos, long used, long cached, long limit) {
	}

}
