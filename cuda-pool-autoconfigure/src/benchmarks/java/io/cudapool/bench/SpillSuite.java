package io.cudapool.bench;

import java.util.Arrays;
import java.util.function.Supplier;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.ScopeSpec;
import io.cudapool.SpillGroup;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.Rig;

import org.springframework.util.Assert;

/**
 * Moves of a spill group beside raw pinned copies, and what holding one adds to a small
 * request.
 */
record SpillSuite(Report report, Rounds rounds) {

	private static final int SEED = 7;

	private static final int BATCH = 200;

	void run() {
		CudaDriver driver = Gpu.driver();
		// The simulator keeps every byte in this JVM.
		long bytes = (driver instanceof SimulatedDriver) ? 16 * Gpu.MIB : 4096 * Gpu.MIB;
		try (CudaPools pools = Gpu.open(CudaPools.builder(driver).spillLimit(MemorySize.ofBytes(bytes)),
				PoolSettings.defaults())) {
			DevicePool pool = pools.require(0);
			pool.withContext(() -> {
				moves(pools, bytes);
				return null;
			});
			holding(pools, pool);
		}
	}

	private void moves(CudaPools pools, long bytes) {
		DevicePool pool = pools.require(0);
		DriverCalls calls = pools.driver().calls();
		long host = calls.allocatePinned(bytes);
		try (CudaStream stream = pool.createStream();
				DeviceBuffer plain = pool.allocate(stream, bytes);
				SpillGroup group = pool.createSpillGroup("moved")) {
			DeviceBuffer data = group.allocate(stream, bytes);
			Rig.fill(stream, data, SEED);
			stream.synchronize();
			Rounds.Side ours = () -> new double[] { millis(() -> Assert.state(group.spill(), "The group stayed.")),
					millis(() -> pools.scope().using(group).open().close()) };
			Rounds.Side raw = () -> new double[] { rawMillis(calls, stream, host, plain.address(), bytes),
					rawMillis(calls, stream, plain.address(), host, bytes) };
			String size = MemorySize.format(bytes);
			this.report.note("The first spill of " + size + ", which pins its host memory",
					Table.format("%.0f ms", ours.measure()[0]));
			raw.measure();
			double[][] sides = new Rounds(3 * this.rounds.count()).medians(ours, raw);
			compare("Restoring a " + size + " spill group", bytes, sides[0][1], sides[1][1]);
			compare("Spilling it into pooled host memory", bytes, sides[0][0], sides[1][0]);
			pools.run((scope) -> {
				DeviceBuffer errors = scope.allocate(4);
				Rig.check(scope.stream(), data.asReadOnly(), SEED, errors);
				Assert.state(Rig.word(errors) == 0, "The group came back wrong.");
			});
		}
		finally {
			calls.freePinned(host);
		}
	}

	private void compare(String move, long bytes, double ours, double raw) {
		this.report.atLeast(move + ": speed / a raw pinned copy's", Table
			.format("%.1f ms, %.1f GB/s; %.1f ms, %.1f GB/s", ours, bytes / ours / 1e6, raw, bytes / raw / 1e6),
				raw / ours, 0.8);
	}

	/**
	 * The sides take many short turns, since they differ by less than the host drifts.
	 */
	private void holding(CudaPools pools, DevicePool pool) {
		try (SpillGroup group = pool.createSpillGroup("held")) {
			group.allocate(Gpu.MIB);
			RequestWorker plain = small(pools::scope);
			RequestWorker holding = small(() -> pools.scope().using(group));
			for (long end = System.nanoTime() + 2_000_000_000L; System.nanoTime() - end < 0;) {
				plain.step();
				holding.step();
			}
			double[][] sides = new Rounds(33 * this.rounds.count()).medians(() -> micros(holding), () -> micros(plain));
			this.report.atMost("A 16 KiB request that holds a resident group: time / one that holds none",
					Table.format("%.2f µs; %.2f µs", sides[0][0], sides[1][0]), sides[0][0] / sides[1][0], 1.05);
		}
	}

	private static RequestWorker small(Supplier<ScopeSpec> scopes) {
		return new RequestWorker((work) -> scopes.get().run(work), RequestWorker.SMALL);
	}

	private static double[] micros(RequestWorker worker) {
		double[] times = new double[BATCH];
		Arrays.setAll(times, (i) -> 1000 * millis(worker::step));
		return new double[] { Report.median(times) };
	}

	private static double rawMillis(DriverCalls calls, CudaStream stream, long target, long source, long bytes) {
		return millis(() -> {
			calls.copy(target, source, bytes, stream.handle());
			calls.synchronizeStream(stream.handle());
		});
	}

	private static double millis(Runnable action) {
		long start = System.nanoTime();
		action.run();
		return (System.nanoTime() - start) / 1e6;
	}

}
