package io.cudapool.engine.memory;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.LongSupplier;
import java.util.function.ToLongFunction;

import io.cudapool.engine.base.Listeners;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The models that are loaded on one device, for the endpoint and the meters. A model's
 * name is the label of its memory, and models of one name count together.
 */
@Internal
public final class Models {

	private final UsageByLabel labels;

	/** Guarded by the monitor. */
	private final Map<String, Usage> byName = new LinkedHashMap<>();

	private final Listeners listeners = new Listeners("models");

	public Models(UsageByLabel labels) {
		this.labels = labels;
	}

	/** Lists a model until {@link #remove}. */
	public Usage add(String name, Figures model) {
		Usage usage;
		synchronized (this) {
			usage = this.byName.computeIfAbsent(name, (key) -> new Usage(key, this.labels));
			LongSupplier working = model::workingBytes;
			usage.loaded.put(model, working);
			this.labels.unmarked.put(working, name);
		}
		this.listeners.changed();
		return usage;
	}

	public void remove(Usage usage, Figures model) {
		long replayed = model.replays().runs();
		synchronized (this) {
			this.labels.unmarked.remove(usage.loaded.remove(model));
			usage.replayedByClosed.add(replayed);
			if (usage.loaded.isEmpty()) {
				this.byName.remove(usage.name);
			}
		}
		this.listeners.changed();
	}

	public synchronized List<Usage> all() {
		return List.copyOf(this.byName.values());
	}

	/** Has a listener told after each change, until the result is run. */
	public Runnable watch(Runnable afterChange) {
		return this.listeners.add(afterChange);
	}

	/** What one loaded model says of itself. It may be asked under any lock. */
	public interface Figures {

		/** What its runs hold, whose blocks carry no label. */
		long workingBytes();

		/** The resident bytes of its spill group, which no label counts. */
		long groupBytes();

		/** What it holds of the pinned pool. */
		default long pinnedBytes() {
			return 0;
		}

		int lanes();

		default int mostLanes() {
			return lanes();
		}

		int waiting();

		default Replays replays() {
			return Replays.OFF;
		}

	}

	/**
	 * How a model's runs are replayed.
	 *
	 * @param runs how many were
	 * @param graphs how many are kept
	 * @param bytes what those take of the pool
	 * @param reason why runs were last made in the ordinary way, or null if that was only
	 * for want of a graph
	 */
	public record Replays(long runs, int graphs, long bytes, @Nullable String reason) {

		public static final Replays OFF = new Replays(0, 0, 0, "Replay is off.");

		public boolean enabled() {
			return !Objects.equals(this.reason, OFF.reason) || this.graphs > 0;
		}

		private Replays plus(Replays other) {
			return new Replays(this.runs + other.runs, this.graphs + other.graphs, this.bytes + other.bytes,
					(this.reason != null) ? this.reason : other.reason);
		}

	}

	/** The figures of the models of one name. */
	public static final class Usage {

		public final String name;

		/** The runs that gave a result. */
		public final LongAdder runs = new LongAdder();

		/** How long those took on their lanes. */
		public final LongAdder runNanos = new LongAdder();

		/** How long those waited for a lane before. */
		public final LongAdder laneWaitNanos = new LongAdder();

		/** How long they waited for memory or their weights, with a lane free. */
		public final LongAdder memoryWaitNanos = new LongAdder();

		/** How often a run began again for want of memory. */
		public final LongAdder retries = new LongAdder();

		/** The runs that failed, but for those that the device did not take at all. */
		public final LongAdder failures = new LongAdder();

		private final LongAdder replayedByClosed = new LongAdder();

		private final UsageByLabel labels;

		private final Map<Figures, LongSupplier> loaded = new ConcurrentHashMap<>();

		private Usage(String name, UsageByLabel labels) {
			this.name = name;
			this.labels = labels;
		}

		public long usedBytes() {
			return this.labels.bytesOf(this.name) + sum(Figures::workingBytes) + sum(Figures::groupBytes);
		}

		/** How many runs it can make at once, with the lanes that are open. */
		public long lanes() {
			return sum(Figures::lanes);
		}

		public long mostLanes() {
			return sum(Figures::mostLanes);
		}

		/** The runs that wait for a lane or for memory. */
		public long waiting() {
			return sum(Figures::waiting);
		}

		public Replays replays() {
			// Read first, so that a model that closes meanwhile is not counted twice.
			Replays closed = new Replays(this.replayedByClosed.sum(), 0, 0, null);
			return this.loaded.keySet()
				.stream()
				.map(Figures::replays)
				.reduce(Replays::plus)
				.orElse(Replays.OFF)
				.plus(closed);
		}

		public long pinnedBytes() {
			return sum(Figures::pinnedBytes);
		}

		private long sum(ToLongFunction<Figures> figure) {
			return this.loaded.keySet().stream().mapToLong(figure).sum();
		}

	}

}
