package io.cudapool.engine.memory;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.LongSupplier;

import io.cudapool.engine.base.Listeners;
import io.cudapool.error.Internal;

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
	public Usage add(String name) {
		Usage usage;
		synchronized (this) {
			usage = this.byName.computeIfAbsent(name, (key) -> new Usage(key, this.labels));
			usage.loaded++;
		}
		this.listeners.changed();
		return usage;
	}

	public void remove(Usage usage) {
		synchronized (this) {
			if (--usage.loaded == 0) {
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

	/** The figures of the models of one name. */
	public static final class Usage {

		public final String name;

		/** The runs that gave a result. */
		public final LongAdder runs = new LongAdder();

		/** How often a run began again for want of memory. */
		public final LongAdder retries = new LongAdder();

		/** The runs that failed for want of memory. */
		public final LongAdder failures = new LongAdder();

		/** The resident bytes of each spill group, which no label counts. */
		public final Set<LongSupplier> groups = ConcurrentHashMap.newKeySet();

		private final UsageByLabel labels;

		private int loaded;

		private Usage(String name, UsageByLabel labels) {
			this.name = name;
			this.labels = labels;
		}

		public long usedBytes() {
			return this.labels.bytesOf(this.name) + this.groups.stream().mapToLong(LongSupplier::getAsLong).sum();
		}

	}

}
