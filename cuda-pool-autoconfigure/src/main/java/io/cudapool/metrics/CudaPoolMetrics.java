package io.cudapool.metrics;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.DeviceStats;
import io.cudapool.MemoryStats;
import io.cudapool.engine.admission.Waiters;
import io.cudapool.engine.base.Counts;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.MeterBinder;

/**
 * The {@code cuda.pool} meters of the devices that have a pool when this is bound, and of
 * the tenants that those have at any time. They cost nothing until they are read, and
 * reading gives no idle device a context. Closing removes them, so that a registry that
 * outlives the pools can take those of the next.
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
			bindDevice(new Meters(registry, Tags.of("device", Integer.toString(pool.id()), "kind", "device"),
					this.removals), pool);
		}
		bindShared(new Meters(registry, Tags.of("device", "all", "kind", "pinned"), this.removals),
				this.pools.pinned()::stats, () -> this.pools.engine().pinned.counts());
		bindShared(new Meters(registry, Tags.of("device", "all", "kind", "managed"), this.removals),
				this.pools::managedStats, () -> this.pools.engine().managed.counts());
	}

	private void bindDevice(Meters meters, DevicePool pool) {
		SharedSnapshot<DeviceStats> stats = new SharedSnapshot<>(pool::stats, System::nanoTime);
		meters.memory(() -> pool.engine().heap.used(), () -> pool.engine().heap.reserved(),
				() -> pool.engine().heap.limit(), stats.figure(MemoryStats::fragmentation));
		meters.allocations(() -> pool.engine().tally.sinceStart(pool.engine().heap.usage()));
		meters.gauge("waiting", "Requests that are waiting for memory", null, () -> pool.engine().waiters.countAll());
		meters.gauge("failed", "1 once a sticky error has ruined the device", null,
				() -> pool.failure().isPresent() ? 1 : 0);
		meters.counter("leaks", "Buffers that came to be suspected of leaking", () -> pool.engine().leaks.reported());
		meters.keep(FunctionTimer
			.builder("cuda.pool.wait", pool.engine().waiters, Waiters::waits, Waiters::waitedNanos,
					TimeUnit.NANOSECONDS)
			.description("Waits for memory that have ended")
			.tags(meters.tags)
			.register(meters.registry));
		this.removals.add(ModelMeters.follow(pool.engine().models, meters)::close);
		this.removals.add(TenantMeters.follow(pool, meters)::close);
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

}
