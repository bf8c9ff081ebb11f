package io.cudapool.bench;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceAllocator;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;

import org.springframework.util.Assert;

/**
 * What a small allocation and its close cost while requests wait for more than is free.
 */
record QueueSuite(Report report, Rounds rounds) {

	private static final int TENANTS = 10;

	void run() {
		for (boolean tenants : new boolean[] { false, true }) {
			nanos(10, tenants);
			double[][] sides = this.rounds.medians(() -> nanos(10, tenants), () -> nanos(10_000, tenants));
			this.report.note("Allocate and close beside waiters, " + (tenants ? "with" : "without") + " tenants",
					Table.format("%.0f ns beside 10; %.0f ns beside 10,000", sides[0][0], sides[1][0]));
		}
	}

	private static double[] nanos(int waiters, boolean tenants) {
		PoolSettings settings = PoolSettings.defaults().withLimit(256 * Gpu.MIB);
		for (int i = 0; tenants && i < TENANTS; i++) {
			settings = settings.withTenant("tenant" + i, MemorySize.of("2MiB"), MemorySize.of("100%"));
		}
		try (CudaPools pools = Gpu.open(settings)) {
			DevicePool pool = pools.require(0);
			IntFunction<DeviceAllocator> allocators = (i) -> tenants ? pool.tenant("tenant" + i % TENANTS) : pool;
			CudaStream stream = pool.createStream();
			DeviceBuffer obstacle = pool.allocate(stream, 160 * Gpu.MIB);
			List<CompletableFuture<DeviceBuffer>> waiting = IntStream.range(0, waiters)
				.mapToObj((i) -> allocators.apply(i).acquireAsync(stream, 128 * Gpu.MIB, Duration.ofMinutes(10)))
				.toList();
			DeviceAllocator allocator = allocators.apply(0);
			double rate = new Load(1, 100, 200).measure(() -> () -> {
				for (int i = 0; i < 100; i++) {
					allocator.allocate(stream, 4096).close();
				}
			})[0];
			Assert.state(pool.stats().waiting() == waiters, "Some requests did not keep waiting.");
			waiting.forEach((request) -> request.cancel(false));
			obstacle.close();
			return new double[] { 1e9 / (100 * rate) };
		}
	}

}
