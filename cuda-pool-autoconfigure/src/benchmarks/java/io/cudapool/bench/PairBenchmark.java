package io.cudapool.bench;

import java.time.Duration;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.LeakDetection;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/**
 * Allocating and closing 1 MiB, with a stream for each thread. The buffer is returned, so
 * the compiler cannot leave it out.
 */
public class PairBenchmark {

	@Benchmark
	public DeviceBuffer pair(Pool shared, Stream own) {
		DeviceBuffer buffer = shared.pool.allocate(own.stream, Gpu.MIB);
		buffer.close();
		return buffer;
	}

	@State(Scope.Benchmark)
	public static class Pool {

		/** {@code bare} has no leak detection; {@code full} adds tenants and a hook. */
		@Param({ "default", "bare", "full", "borrowed" })
		public String variant;

		private CudaPools pools;

		private DevicePool pool;

		@Setup
		public void open() {
			PoolSettings settings = PoolSettings.defaults();
			this.pools = Gpu.open(switch (this.variant) {
				case "bare" -> settings.withLeakDetection(LeakDetection.OFF, Duration.ZERO);
				case "full" -> settings.withTenant("other", MemorySize.of("1GiB"), MemorySize.of("50%"))
					.withIdleTrim(Duration.ofMinutes(1));
				default -> settings;
			});
			if (this.variant.equals("full")) {
				this.pools.addReclaimHook((device, bytes) -> device.emptyCache());
			}
			this.pool = this.pools.pool(0).orElseThrow();
		}

		@TearDown
		public void close() {
			this.pools.close();
		}

	}

	@State(Scope.Thread)
	public static class Stream {

		private CudaStream stream;

		@Setup
		public void open(Pool shared) {
			this.stream = shared.variant.equals("borrowed")
					? shared.pool.borrowStream(shared.pool.withContext(shared.pools.driver().calls()::createStream))
					: shared.pool.createStream();
		}

	}

}
