package io.cudapool.metrics;

import io.cudapool.CudaPools;
import io.cudapool.Internals;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import org.jspecify.annotations.Nullable;

/**
 * Removes the timers that a registry's observation handler made for the scopes of a
 * tenant that has gone. The handler makes one whenever a scope starts or ends, so a scope
 * that outlasts its tenant has them removed again.
 */
final class ScopeTimers {

	private final CudaPools pools;

	private final MeterRegistry registry;

	private final ScopeTimerIndex index;

	ScopeTimers(CudaPools pools, MeterRegistry registry) {
		this.pools = pools;
		this.registry = registry;
		this.index = ScopeTimerIndex.of(registry);
	}

	/** Called after a device has lost a tenant. */
	void follow(String tenant) {
		if (Internals.watchers(this.pools).observer().get() instanceof ScopeObserver observer) {
			observer.timers.add(this);
		}
		remove(tenant);
	}

	/** Leaves the timers of the devices that still have the tenant. */
	void remove(String tenant) {
		// A tenant of this name shares its timers with the scopes that have none.
		if (tenant.equals(Meters.tenantTag(""))) {
			return;
		}
		for (Meter.Id id : this.index.timersOf(tenant)) {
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
					&& Internals.watchers(pool).hasTenant(tenant));
	}

	void close() {
		if (Internals.watchers(this.pools).observer().get() instanceof ScopeObserver observer) {
			observer.timers.remove(this);
		}
	}

}
