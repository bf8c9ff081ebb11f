package io.cudapool.bench;

import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntFunction;
import java.util.function.LongSupplier;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceAllocator;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.SpillGroup;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.metrics.CudaPoolMetrics;
import io.cudapool.metrics.CudaPoolObservations;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.observation.DefaultMeterObservationHandler;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.micrometer.observation.ObservationRegistry;

import org.springframework.util.Assert;

/**
 * What one step costs among 10,000 waiters, groups or tenants, against 1,000. It runs on
 * the simulator, with meters bound as in an application, and prints medians.
 */
public final class Scaling {

	private static final long PAGE = 2 * Gpu.MIB;

	private static final Duration LONG = Duration.ofMinutes(30);

	private static final MemorySize ALL = MemorySize.of("100%");

	private Scaling() {
	}

	/** The argument, if any, is a part of the names of the rows to run. */
	public static void main(String[] args) {
		PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
		Table table = new Table("Step", "Among 1,000", "Among 10,000", "Ratio");
		out.print(table);
		for (Row row : List.of(new Row("Serve a waiter", (pools, count) -> serving(pools, count, false)),
				new Row("Serve a waiter, each of its own tenant", (pools, count) -> serving(pools, count, true)),
				new Row("Serve a waiter behind hopeless ones",
						(pools, count) -> passingTheHopeless(pools, count, false)),
				new Row("Serve a waiter behind hopeless tenants",
						(pools, count) -> passingTheHopeless(pools, count, true)),
				new Row("Serve a waiter behind tenants at their limits", Scaling::passingFullTenants),
				new Row("Restore a group, which sends another off", Scaling::restoring),
				new Row("Remove a tenant", Scaling::removing))) {
			if (args.length == 0 || row.name().contains(args[0])) {
				try (CudaPools few = open(); CudaPools many = open()) {
					LongSupplier amongFew = row.setup().step(few, 1000);
					LongSupplier amongMany = row.setup().step(many, 10_000);
					double[][] micros = new Rounds(41).medians(() -> micros(amongFew), () -> micros(amongMany));
					out.println(table.row(row.name(), Table.format("%.1f us", micros[0][0]),
							Table.format("%.1f us", micros[1][0]), Table.format("%.2f", micros[1][0] / micros[0][0])));
				}
			}
		}
	}

	/** The median of up to 500 steps, or of those that a twentieth of a second allows. */
	private static double[] micros(LongSupplier step) {
		long start = System.nanoTime();
		DoubleStream.Builder micros = DoubleStream.builder();
		for (int i = 0; i < 500 && (i == 0 || System.nanoTime() - start < 50_000_000); i++) {
			micros.add(step.getAsLong() / 1e3);
		}
		return new double[] { Rounds.median(micros.build().toArray()) };
	}

	private static CudaPools open() {
		CudaPools pools = Gpu.open(
				CudaPools.builder(SimulatedDriver.builder().memory(80L << 30).build()).spillLimit(MemorySize.ZERO),
				PoolSettings.defaults().withAcquireTimeout(LONG));
		// Those pools have meters already, but no timers of their scopes.
		MeterRegistry meters = new SimpleMeterRegistry();
		new CudaPoolMetrics(pools).bindTo(meters);
		ObservationRegistry observations = ObservationRegistry.create();
		observations.observationConfig().observationHandler(DefaultMeterObservationHandler.builder(meters).build());
		CudaPoolObservations.start(pools, observations);
		return pools;
	}

	/** The pool has room for one, who closes, and joins the end of the queue. */
	private static LongSupplier serving(CudaPools pools, int count, boolean tenants) {
		DevicePool pool = pools.require(0);
		pool.setLimit(MemorySize.of("16MiB"));
		CudaStream stream = pool.createStream();
		IntFunction<DeviceAllocator> allocators = (i) -> tenants ? addTenant(pool, "tenant" + i) : pool;
		Queue<DeviceAllocator> turns = new ArrayDeque<>(IntStream.rangeClosed(0, count).mapToObj(allocators).toList());
		Queue<CompletableFuture<DeviceBuffer>> queue = new ArrayDeque<>();
		turns.forEach((allocator) -> queue.add(allocator.acquireAsync(stream, 4 * PAGE, LONG)));
		return () -> {
			DeviceBuffer held = queue.remove().join();
			DeviceAllocator allocator = turns.remove();
			turns.add(allocator);
			Assert.state(!queue.element().isDone(), "The next request did not wait.");
			return nanos(() -> {
				held.close();
				queue.add(allocator.acquireAsync(stream, 4 * PAGE, LONG));
				queue.element().join();
			});
		};
	}

	/** They want more than a long-lived buffer leaves. */
	private static LongSupplier passingTheHopeless(CudaPools pools, int count, boolean tenants) {
		DevicePool pool = pools.require(0);
		pool.setLimit(MemorySize.of("16MiB"));
		pool.allocate(PAGE).markLongLived();
		return serveBehind(pools, count, (i) -> tenants ? addTenant(pool, "tenant" + i) : pool, 6 * PAGE);
	}

	private static LongSupplier passingFullTenants(CudaPools pools, int count) {
		DevicePool pool = pools.require(0);
		return serveBehind(pools, count, (i) -> {
			pool.setTenant("tenant" + i, MemorySize.ZERO, MemorySize.ofBytes(256));
			pool.tenant("tenant" + i).allocate(256);
			return pool.tenant("tenant" + i);
		}, 256);
	}

	/** Two take turns, behind so many requests that are never served. */
	private static LongSupplier serveBehind(CudaPools pools, int count, IntFunction<DeviceAllocator> allocators,
			long bytes) {
		CudaStream stream = pools.require(0).createStream();
		List<CompletableFuture<DeviceBuffer>> stuck = IntStream.range(0, count)
			.mapToObj(allocators)
			.toList()
			.stream()
			.map((allocator) -> allocator.acquireAsync(stream, bytes, LONG))
			.toList();
		LongSupplier step = serving(pools, 1, false);
		Assert.state(stuck.stream().noneMatch(CompletableFuture::isDone), "A request in front did not wait.");
		return step;
	}

	/** Half of the groups fit, and the one that has been away longest is used next. */
	private static LongSupplier restoring(CudaPools pools, int count) {
		DevicePool pool = pools.require(0);
		pool.setLimit(MemorySize.of(count + "MiB"));
		Queue<SpillGroup> groups = new ArrayDeque<>();
		for (int i = 0; i < count; i++) {
			SpillGroup group = pool.createSpillGroup("group" + i);
			group.allocate(PAGE);
			groups.add(group.reloadWith(() -> {
			}));
		}
		return () -> {
			while (groups.element().isResident()) {
				groups.add(groups.remove());
			}
			SpillGroup group = groups.remove();
			groups.add(group);
			return nanos(() -> pools.scope().device(0).using(group).open().close());
		};
	}

	/**
	 * Each tenant has had a scope, and so has timers. The oldest goes, and comes back.
	 */
	private static LongSupplier removing(CudaPools pools, int count) {
		DevicePool pool = pools.require(0);
		Queue<String> names = new ArrayDeque<>(IntStream.range(0, count).mapToObj((i) -> "tenant" + i).toList());
		names.forEach((name) -> addUsedTenant(pools, name));
		return () -> {
			String name = names.remove();
			long nanos = nanos(() -> pool.removeTenant(name));
			names.add(name);
			addUsedTenant(pools, name);
			return nanos;
		};
	}

	private static DeviceAllocator addTenant(DevicePool pool, String name) {
		pool.setTenant(name, MemorySize.ZERO, ALL);
		return pool.tenant(name);
	}

	private static void addUsedTenant(CudaPools pools, String name) {
		addTenant(pools.require(0), name);
		pools.scope().device(0).tenant(name).open().close();
	}

	private static long nanos(Runnable work) {
		long start = System.nanoTime();
		work.run();
		return System.nanoTime() - start;
	}

	private record Row(String name, Setup setup) {

	}

	private interface Setup {

		/** Fills the pools, and returns what takes one step and gives its nanoseconds. */
		LongSupplier step(CudaPools pools, int count);

	}

}
