package io.cudapool.metrics;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Supplier;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.DeviceStats;
import io.cudapool.Internals;
import io.cudapool.MemoryStats;
import io.cudapool.engine.WatcherAccess;
import io.cudapool.engine.admission.Waiters;
import io.cudapool.engine.base.Counts;
import io.cudapool.engine.base.Failures;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.spill.HostStore;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.BaseUnits;
import io.micrometer.core.instrument.binder.MeterBinder;

/**
 * The {@code cuda.pool} meters of the devices that have a pool when this is bound, and of
 * the tenants, models and spill groups that those have at any time. They cost nothing
 * until they are read, and reading gives no idle device a context. Closing removes them,
 * but for those that other pools have in the same registry.
 */
public final class CudaPoolMetrics implements MeterBinder, AutoCloseable {

	private final CudaPools pools;

	private final Queue<Runnable> removals = new ConcurrentLinkedQueue<>();

	public CudaPoolMetrics(CudaPools pools) {
		this.pools = pools;
	}

	@Override
	public void bindTo(MeterRegistry registry) {
		Meters all = new Meters(SharedMeters.of(registry), Tags.of("device", "all"), this.removals);
		ScopeTimers timers = new ScopeTimers(this.pools, registry);
		for (DevicePool pool : this.pools.pools()) {
			bindDevice(all.with("device", Integer.toString(pool.id())).with("kind", "device"), pool, timers);
		}
		all.onRemoval(timers::close);
		WatcherAccess watched = Internals.watchers(this.pools);
		bindShared(all.with("kind", "pinned"), this.pools.pinned()::stats, watched::pinnedCounts,
				watched.pinnedFailures());
		bindShared(all.with("kind", "managed"), this.pools::managedStats, watched::managedCounts,
				watched.managedFailures());
		HostStore spilled = watched.spilled();
		all.with("kind", "spilled").memory(spilled::usedBytes, spilled::pinnedBytes, spilled::limit);
	}

	private void bindDevice(Meters meters, DevicePool pool, ScopeTimers timers) {
		SharedSnapshot<DeviceStats> stats = new SharedSnapshot<>(pool::stats, System::nanoTime);
		WatcherAccess.OfDevice watched = Internals.watchers(pool);
		Waiters waiters = watched.waiters();
		meters.memory(watched::usedBytes, watched::reservedBytes, watched::limitBytes);
		meters.fragmentation(stats.figure(MemoryStats::fragmentation));
		meters.allocations(watched::counts);
		meters.failures(watched.failures());
		meters.gauge("waiting", "Requests that are waiting for memory or for a model", null, waiters::reported);
		meters.gauge("failed", "1 once a sticky error has ruined the device", null,
				() -> pool.failure().isPresent() ? 1 : 0);
		meters.counter("leaks", "Buffers that came to be suspected of leaking", watched::suspectedLeaks);
		meters.timer("wait", "Waits for memory or for a model that have ended", waiters::waits, waiters::waitedNanos);
		Models models = watched.models();
		Following.start(meters, models::watch, models::all, (device, model) -> {
			bindModel(device, model);
			device.onRemoval(timers.keepModel(pool.id(), model.name));
		});
		SpillMeters.bind(meters, watched.groups(), stats);
		meters.onRemoval(TenantMeters.follow(pool, meters, timers)::close);
	}

	private static void bindModel(Meters device, Models.Usage model) {
		Meters meters = device.with("model", model.name);
		meters.gauge("model.used", "Memory in a model's weights and runs", BaseUnits.BYTES, model::usedBytes);
		meters.counter("model.runs", "Runs that gave a result", model.runs::sum);
		meters.gauge("model.lanes", "Runs that a model can make at once on its open lanes", null, model::lanes);
		meters.gauge("model.concurrency", "Most lanes that a model may open", null, model::mostLanes);
		meters.gauge("model.waiting", "Runs that are waiting for a lane or for memory", null, model::waiting);
		meters.timer("model.run.time", "Time on their lanes of the runs that gave a result", model.runs::sum,
				model.runNanos::sum);
		String waits = "Time that the runs which gave a result waited before they began";
		meters.with("for", "lane").timer("model.wait.time", waits, model.runs::sum, model.laneWaitNanos::sum);
		meters.with("for", "memory").timer("model.wait.time", waits, model.runs::sum, model.memoryWaitNanos::sum);
		meters.counter("model.replays", "Runs that were replayed from a graph", () -> model.replays().runs());
		meters.gauge("model.replay.graphs", "Graphs that a model keeps", null, () -> model.replays().graphs());
		meters.gauge("model.replay.memory", "Memory that a model's graphs take", BaseUnits.BYTES,
				() -> model.replays().bytes());
		meters.counter("model.retries", "Runs that began again after running short of memory", model.retries::sum);
		meters.counter("model.failures", "Runs that failed", model.failures::sum);
	}

	private void bindShared(Meters meters, Supplier<MemoryStats> source, Supplier<Counts> counts, Failures failures) {
		SharedSnapshot<MemoryStats> stats = new SharedSnapshot<>(source, System::nanoTime);
		meters.memory(stats.figure(MemoryStats::usedBytes), stats.figure(MemoryStats::reservedBytes),
				stats.figure(MemoryStats::limitBytes));
		meters.fragmentation(stats.figure(MemoryStats::fragmentation));
		meters.allocations(counts);
		meters.failures(failures);
	}

	/** Removes the meters from every registry that this was bound to. */
	@Override
	public void close() {
		for (Runnable removal = this.removals.poll(); removal != null; removal = this.removals.poll()) {
			removal.run();
		}
	}

}
