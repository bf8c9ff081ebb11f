package io.cudapool.metrics;

import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

import io.cudapool.CudaPools;
import io.cudapool.Internals;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;
import org.jspecify.annotations.Nullable;

/**
 * Removes the timers that a registry's observation handler made for the scopes of a
 * tenant that has gone, or the runs of a model that has closed. The handler makes one
 * whenever a scope or a run starts or ends, so one that ends later has them removed
 * again.
 */
final class ScopeTimers {

	private final CudaPools pools;

	private final MeterRegistry registry;

	private final ScopeTimerIndex index;

	/** The open models' names by device, which each run may read without a lock. */
	private final Map<Integer, Set<String>> models = new ConcurrentHashMap<>();

	ScopeTimers(CudaPools pools, MeterRegistry registry) {
		this.pools = pools;
		this.registry = registry;
		this.index = ScopeTimerIndex.of(registry);
	}

	/** Called after a device has lost a tenant. */
	void follow(String tenant) {
		watchEnds();
		remove(tenant);
	}

	/** Keeps a model's timers until the result is run. */
	Runnable keepModel(int device, String model) {
		Set<String> open = this.models.computeIfAbsent(device, (id) -> ConcurrentHashMap.newKeySet());
		open.add(model);
		return () -> {
			open.remove(model);
			watchEnds();
			removeIfClosed(device, model);
		};
	}

	void removeIfClosed(int device, String model) {
		Set<String> open = this.models.get(device);
		if (open != null && !open.contains(model)) {
			for (Meter.Id id : this.index.timersOf(Tag.of("model", model))) {
				if (Integer.toString(device).equals(id.getTag("device"))) {
					this.registry.remove(id);
				}
			}
		}
	}

	private void watchEnds() {
		if (Internals.watchers(this.pools).observer().get() instanceof ScopeObserver observer) {
			observer.timers.add(this);
		}
	}

	/** Leaves the timers of the devices that still have the tenant. */
	void remove(String tenant) {
		// A tenant of this name shares its timers with the scopes that have none.
		if (tenant.equals(Meters.tenantTag(""))) {
			return;
		}
		for (Meter.Id id : this.index.timersOf(Tag.of("tenant", tenant))) {
			if (!has(this.pools, id.getTag("device"), tenant)) {
				this.registry.remove(id);
			}
		}
	}

	/** Whether the device of a tag has a tenant; for no tag, whether one has. */
	static boolean has(CudaPools pools, @Nullable String device, String tenant) {
		boolean any = device == null;
		return pools.pools()
			.stream()
			.anyMatch((pool) -> (any || Integer.toString(pool.id()).equals(device))
					&& Internals.watchers(pool).tenants().has(tenant));
	}

	void close() {
		if (Internals.watchers(this.pools).observer().get() instanceof ScopeObserver observer) {
			observer.timers.remove(this);
		}
	}

}
