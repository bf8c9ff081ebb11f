package io.cudapool.metrics;

import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;

import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;

/**
 * One registry's scope timers by tenant and by model, which the registry itself could
 * find only by looking at every meter. A registry never drops a listener, so all pools
 * share one index, and it refers neither to them nor to the registry.
 */
final class ScopeTimerIndex {

	private static final Map<MeterRegistry, ScopeTimerIndex> ALL = new WeakHashMap<>();

	private final Map<Tag, Set<Meter.Id>> byOwner = new HashMap<>();

	private ScopeTimerIndex() {
	}

	static ScopeTimerIndex of(MeterRegistry registry) {
		ScopeTimerIndex index = new ScopeTimerIndex();
		synchronized (ALL) {
			ScopeTimerIndex known = ALL.putIfAbsent(registry, index);
			if (known != null) {
				return known;
			}
		}
		registry.config().onMeterAdded(index::add).onMeterRemoved(index::remove);
		registry.forEachMeter(index::add);
		return index;
	}

	synchronized List<Meter.Id> timersOf(Tag owner) {
		return List.copyOf(this.byOwner.getOrDefault(owner, Set.of()));
	}

	private synchronized void add(Meter meter) {
		for (Tag owner : ownersOf(meter.getId())) {
			this.byOwner.computeIfAbsent(owner, (tag) -> new HashSet<>()).add(meter.getId());
		}
	}

	private synchronized void remove(Meter meter) {
		for (Tag owner : ownersOf(meter.getId())) {
			Set<Meter.Id> ids = this.byOwner.get(owner);
			if (ids != null && ids.remove(meter.getId()) && ids.isEmpty()) {
				this.byOwner.remove(owner);
			}
		}
	}

	/** A scope's timer has the tag {@code model} too, but belongs to none. */
	private static List<Tag> ownersOf(Meter.Id id) {
		if (!id.getName().startsWith(ScopeObserver.NAME)) {
			return List.of();
		}
		boolean isRun = "model".equals(id.getTag("type"));
		return id.getTags()
			.stream()
			.filter((tag) -> tag.getKey().equals("tenant") || (isRun && tag.getKey().equals("model")))
			.toList();
	}

}
