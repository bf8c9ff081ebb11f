package io.cudapool.metrics;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.DoubleAccumulator;
import java.util.function.DoubleSupplier;
import java.util.function.Supplier;
import java.util.function.ToDoubleFunction;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.DeviceStats;
import io.cudapool.MemoryStats;
import io.cudapool.TenantStats;
import io.cudapool.engine.admission.Waiters;
import io.cudapool.engine.base.Counts;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.BaseUnits;
import io.micrometer.core.instrument.binder.MeterBinder;
import org.jspecify.annotations.Nullable;

/**
 * The {@code cuda.pool} meters of the devices that have a pool when this is bound. They
 * cost nothing until they are read, and reading gives no idle device a context. Closing
 * removes them, so that a registry that outlives the pools can take those of the next.
 */
public final class CudaPoolMetrics implements MeterBinder, AutoCloseable {

	private final CudaPools pools;

	private final Queue<Runnable> removals = new ConcurrentLinkedQueue<>();

	public CudaPoolMetrics(CudaPools pools) {
		this.pools = pools;
	}

	@Override
	public void bindTo(MeterRegistry registry) {
		for (DevicePool pool : this.pools.pools()) {
			bindDevice(new Meters(registry, Tags.of("device", Integer.toString(pool.id()), "kind", "device")), pool);
		}
		bindShared(new Meters(registry, Tags.of("device", "all", "kind", "pinned")), this.pools.pinned()::stats,
				() -> this.pools.engine().pinned.counts());
		bindShared(new Meters(registry, Tags.of("device", "all", "kind", "managed")), this.pools::managedStats,
				() -> this.pools.engine().managed.counts());
	}

	private void bindDevice(Meters meters, DevicePool pool) {
		SharedSnapshot<DeviceStats> stats = new SharedSnapshot<>(pool::stats, System::nanoTime);
		meters.memory(() -> pool.engine().heap.used(), () -> pool.engine().heap.reserved(),
				() -> pool.engine().heap.limit(), stats.figure(MemoryStats::fragmentation));
		meters.allocations(() -> pool.engine().tally.sinceStart(pool.engine().heap.usage()));
		meters.gauge("waiting", "Requests that are waiting for memory", null, () -> pool.engine().waiters.count());
		meters.gauge("failed", "1 once a sticky error has ruined the device", null,
				() -> pool.failure().isPresent() ? 1 : 0);
		meters.counter("leaks", "Buffers that came to be suspected of leaking", () -> pool.engine().leaks.reported());
		meters.keep(FunctionTimer
			.builder("cuda.pool.wait", pool.engine().waiters, Waiters::waits, Waiters::waitedNanos,
					TimeUnit.NANOSECONDS)
			.description("Waits for memory that have ended")
			.tags(meters.tags)
			.register(meters.registry));
		int index = 0;
		for (TenantStats tenant : pool.stats().tenants()) {
			bindTenant(meters.with("tenant", tenant.name()), stats, index++);
		}
	}

	private void bindTenant(Meters meters, SharedSnapshot<DeviceStats> stats, int index) {
		meters.gauge("tenant.memory.used", "Memory in a tenant's open buffers", BaseUnits.BYTES,
				ofTenant(stats, index, TenantStats::usedBytes));
		meters.gauge("tenant.memory.guaranteed", "Memory that only the tenant may use", BaseUnits.BYTES,
				ofTenant(stats, index, TenantStats::guaranteedBytes));
		meters.gauge("tenant.memory.limit", "Most memory that a tenant may use", BaseUnits.BYTES,
				ofTenant(stats, index, TenantStats::limitBytes));
		meters.gauge("tenant.waiting", "A tenant's requests that are waiting for memory", null,
				ofTenant(stats, index, TenantStats::waiting));
		meters.counter("tenant.failures", "A tenant's requests that were refused",
				ofTenant(stats, index, TenantStats::failures));
	}

	private static DoubleSupplier ofTenant(SharedSnapshot<DeviceStats> stats, int index,
			ToDoubleFunction<TenantStats> figure) {
		return stats.figure((device) -> figure.applyAsDouble(device.tenants().get(index)));
	}

	private void bindShared(Meters meters, Supplier<MemoryStats> source, Supplier<Counts> counts) {
		SharedSnapshot<MemoryStats> stats = new SharedSnapshot<>(source, System::nanoTime);
		meters.memory(stats.figure(MemoryStats::usedBytes), stats.figure(MemoryStats::reservedBytes),
				stats.figure(MemoryStats::limitBytes), stats.figure(MemoryStats::fragmentation));
		meters.allocations(counts);
	}

	/** Removes the meters from every registry that this was bound to. */
	@Override
	public void close() {
		for (Runnable removal = this.removals.poll(); removal != null; removal = this.removals.poll()) {
			removal.run();
		}
	}

	/**
	 * Registers meters with one set of tags. Micrometer holds a meter's object weakly but
	 * its function strongly, so the functions here capture what they read.
	 */
	private final class Meters {

		private final MeterRegistry registry;

		private final Tags tags;

		Meters(MeterRegistry registry, Tags tags) {
			this.registry = registry;
			this.tags = tags;
		}

		Meters with(String tag, String value) {
			return new Meters(this.registry, this.tags.and(tag, value));
		}

		void memory(DoubleSupplier used, DoubleSupplier reserved, DoubleSupplier limit, DoubleSupplier fragmentation) {
			gauge("memory.used", "Memory in open buffers", BaseUnits.BYTES, used);
			gauge("memory.reserved", "Memory held from the driver", BaseUnits.BYTES, reserved);
			gauge("memory.limit", "Cap on the memory held from the driver", BaseUnits.BYTES, limit);
			gauge("fragmentation", "Share of the reserved memory that is free but cannot be given back", null,
					fragmentation);
		}

		void allocations(Supplier<Counts> source) {
			SharedSnapshot<Counts> counts = new SharedSnapshot<>(source, System::nanoTime);
			String description = "Requests for memory";
			with("result", "hit").counter("allocations", description, counts.figure(Counts::hits));
			with("result", "miss").counter("allocations", description, counts.figure(Counts::misses));
			with("result", "failed").counter("allocations", description, counts.figure(Counts::failures));
		}

		void gauge(String name, String description, @Nullable String unit, DoubleSupplier value) {
			keep(Gauge.builder("cuda.pool." + name, value::getAsDouble)
				.description(description)
				.baseUnit(unit)
				.tags(this.tags)
				.register(this.registry));
		}

		void counter(String name, String description, DoubleSupplier value) {
			// A count that is read while the heap is busy may lag behind an earlier
			// reading.
			DoubleAccumulator highest = new DoubleAccumulator(Math::max, 0);
			keep(FunctionCounter.builder("cuda.pool." + name, highest, (same) -> {
				highest.accumulate(value.getAsDouble());
				return highest.get();
			}).description(description).tags(this.tags).register(this.registry));
		}

		void keep(Meter meter) {
			CudaPoolMetrics.this.removals.add(() -> this.registry.remove(meter));
		}

	}

}
