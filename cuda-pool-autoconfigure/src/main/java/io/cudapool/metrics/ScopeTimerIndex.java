package io.cudapool.metrics;

import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;

import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import org.jspecify.annotations.Nullable;

/**
 * One registry's scope timers by tenant, which the registry itself could find only by
 * looking at every meter. A registry never drops a listener, so all pools share one
 * index, and it refers neither to them nor to the registry.
 */
final class ScopeTimerIndex {

	private static final Map<MeterRegistry, ScopeTimerIndex> ALL = new WeakHashMap<>();

	private final Map<String, Set<Meter.Id>> byTenant = new HashMap<>();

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

	synchronized List<Meter.Id> timersOf(String tenant) {
		return List.copyOf(this.byTenant.getOrDefault(tenant, Set.of()));
	}

	private synchronized void add(Meter meter) {
		String tenant = tenantOf(meter.getId());
		if (tenant != null) {
			this.byTenant.computeIfAbsent(tenant, (name) -> new HashSet<>()).add(meter.getId());
		}
	}

	private synchronized void remove(Meter meter) {
		String tenant = tenantOf(meter.getId());
		Set<Meter.Id> ids = (tenant != null) ? this.byTenant.get(tenant) : null;
		if (ids != null && ids.remove(meter.getId()) && ids.isEmpty()) {
			this.byTenant.remove(tenant);
		}
	}

	private static @Nullable String tenantOf(Meter.Id id) {
		return id.getName().startsWith(ScopeObserver.NAME) ? id.getTag("tenant") : null;
	}

}
