package io.cudapool.metrics;

import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.concurrent.atomic.DoubleAccumulator;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.DoubleSupplier;
import java.util.function.Function;

import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;

/**
 * The meters that all sets of pools have in one registry. A registry keeps only the first
 * meter of a name and tags, so pools that overlap in time must share it: it stays until
 * the last of them has left.
 */
final class SharedMeters {

	/** The values are weak too, as they refer to their keys. Their meters keep them. */
	private static final Map<MeterRegistry, WeakReference<SharedMeters>> ALL = new WeakHashMap<>();

	final MeterRegistry registry;

	private final ReentrantLock lock = new ReentrantLock();

	private final Map<Key, Feed> feeds = new HashMap<>();

	private SharedMeters(MeterRegistry registry) {
		this.registry = registry;
	}

	static SharedMeters of(MeterRegistry registry) {
		synchronized (ALL) {
			WeakReference<SharedMeters> known = ALL.get(registry);
			SharedMeters meters = (known != null) ? known.get() : null;
			if (meters == null) {
				meters = new SharedMeters(registry);
				ALL.put(registry, new WeakReference<>(meters));
			}
			return meters;
		}
	}

	/**
	 * Adds a source to a meter, and returns what takes it away again.
	 * @param register registers the meter, which reads the feed
	 * @param source one figure, or two for a timer
	 */
	Runnable join(String name, Tags tags, Function<Feed, Meter> register, List<DoubleSupplier> source) {
		Key key = new Key(name, tags);
		this.lock.lock();
		try {
			Feed feed = this.feeds.getOrDefault(key, new Feed(key, source));
			Meter meter = register.apply(feed);
			feed.add(source);
			this.feeds.put(key, feed);
			return () -> feed.leave(source, meter);
		}
		finally {
			this.lock.unlock();
		}
	}

	private record Key(String name, Tags tags) {

	}

	/**
	 * The sources of one meter at one time.
	 *
	 * @param present oldest first
	 * @param ended the last figures of those that have left, added up
	 */
	private record Sources(List<List<DoubleSupplier>> present, List<Double> ended) {

	}

	/** What one meter reads. Its sources are never read under the lock. */
	final class Feed {

		private final Key key;

		private final List<DoubleAccumulator> highest;

		private volatile Sources sources;

		private Feed(Key key, List<DoubleSupplier> first) {
			this.key = key;
			this.highest = first.stream().map((figure) -> new DoubleAccumulator(Math::max, 0)).toList();
			this.sources = new Sources(List.of(), first.stream().map((figure) -> 0.0).toList());
		}

		/** A gauge shows the pools that were bound last. */
		double newest() {
			List<List<DoubleSupplier>> present = this.sources.present();
			return present.isEmpty() ? 0 : present.get(present.size() - 1).get(0).getAsDouble();
		}

		/** A count covers all the pools that the meter has had, and never falls. */
		double total(int figure) {
			Sources now = this.sources;
			// A count that is read while the heap is busy may lag behind an earlier one.
			DoubleAccumulator total = this.highest.get(figure);
			total.accumulate(now.ended().get(figure)
					+ now.present().stream().mapToDouble((source) -> source.get(figure).getAsDouble()).sum());
			return total.get();
		}

		private void add(List<DoubleSupplier> source) {
			Sources before = this.sources;
			List<List<DoubleSupplier>> present = new ArrayList<>(before.present());
			present.add(source);
			this.sources = new Sources(present, before.ended());
		}

		private void leave(List<DoubleSupplier> source, Meter meter) {
			List<Double> last = (this.sources.present().size() > 1)
					? source.stream().map(DoubleSupplier::getAsDouble).toList() : List.of();
			SharedMeters.this.lock.lock();
			try {
				Sources before = this.sources;
				if (before.present().size() == 1) {
					// A scrape that is under way may still read the source.
					SharedMeters.this.feeds.remove(this.key);
					SharedMeters.this.registry.remove(meter);
					return;
				}
				List<List<DoubleSupplier>> present = new ArrayList<>(before.present());
				present.remove(source);
				List<Double> ended = new ArrayList<>(before.ended());
				for (int figure = 0; figure < last.size(); figure++) {
					ended.set(figure, ended.get(figure) + last.get(figure));
				}
				this.sources = new Sources(present, ended);
			}
			finally {
				SharedMeters.this.lock.unlock();
			}
		}

	}

}
