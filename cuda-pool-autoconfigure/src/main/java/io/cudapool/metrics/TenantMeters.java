package io.cudapool.metrics;

import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.DoubleSupplier;
import java.util.function.Function;
import java.util.function.ToDoubleFunction;
import java.util.stream.Collectors;

import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.TenantStats;
import io.micrometer.core.instrument.binder.BaseUnits;
import org.jspecify.annotations.Nullable;

/**
 * Keeps the meters of one device's tenants in step with them. They are registered and
 * removed by the thread that changes a tenant, so the next scrape has the right ones.
 */
final class TenantMeters {

	private final ReentrantLock lock = new ReentrantLock();

	private final DevicePool pool;

	private final Meters device;

	private final ScopeTimers timers;

	private final SharedSnapshot<Map<String, TenantStats>> stats;

	/** What removes each tenant's meters. Guarded by the lock, like the next. */
	private final Map<String, Queue<Runnable>> removals = new HashMap<>();

	private @Nullable Runnable watch;

	private TenantMeters(DevicePool pool, Meters device, ScopeTimers timers) {
		this.timers = timers;
		this.pool = pool;
		this.device = device;
		this.stats = new SharedSnapshot<>(this::byName, System::nanoTime);
	}

	static TenantMeters follow(DevicePool pool, Meters device, ScopeTimers timers) {
		TenantMeters meters = new TenantMeters(pool, device, timers);
		meters.watch = Internals.watchers(pool).tenants().watch((account) -> meters.update(account.name));
		meters.byName().keySet().forEach(meters::update);
		return meters;
	}

	private Map<String, TenantStats> byName() {
		return this.pool.stats().tenants().stream().collect(Collectors.toMap(TenantStats::name, Function.identity()));
	}

	private void update(String name) {
		this.lock.lock();
		try {
			if (this.watch != null) {
				this.stats.expire();
				boolean exists = Internals.watchers(this.pool).tenants().has(name);
				if (exists && !this.removals.containsKey(name)) {
					register(name);
				}
				else if (!exists && this.removals.containsKey(name)) {
					this.timers.follow(name);
					this.removals.remove(name).forEach(Runnable::run);
				}
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	private void register(String name) {
		Queue<Runnable> steps = new ArrayDeque<>();
		this.removals.put(name, steps);
		Meters meters = this.device.with("tenant", name).removedBy(steps);
		meters.gauge("tenant.memory.used", "Memory in a tenant's open buffers", BaseUnits.BYTES,
				figure(name, TenantStats::usedBytes));
		meters.gauge("tenant.memory.guaranteed", "Memory that only the tenant may use", BaseUnits.BYTES,
				figure(name, TenantStats::guaranteedBytes));
		meters.gauge("tenant.memory.limit", "Most memory that a tenant may use", BaseUnits.BYTES,
				figure(name, TenantStats::limitBytes));
		meters.gauge("tenant.waiting", "A tenant's requests that are waiting for memory or for a model", null,
				figure(name, TenantStats::waiting));
		meters.counter("tenant.failures", "A tenant's requests that failed", figure(name, TenantStats::failures));
	}

	/** A scrape that is under way may still read the meter of a tenant that has gone. */
	private DoubleSupplier figure(String name, ToDoubleFunction<TenantStats> figure) {
		return this.stats.figure((tenants) -> {
			TenantStats tenant = tenants.get(name);
			return (tenant != null) ? figure.applyAsDouble(tenant) : 0;
		});
	}

	/** Removes the meters, and stops following the tenants. */
	void close() {
		this.lock.lock();
		try {
			if (this.watch != null) {
				this.watch.run();
				this.watch = null;
			}
			this.removals.values().forEach((steps) -> steps.forEach(Runnable::run));
			this.removals.clear();
		}
		finally {
			this.lock.unlock();
		}
	}

}
