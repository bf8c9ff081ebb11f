package io.cudapool.bench;

import java.nio.ByteBuffer;
import java.util.Random;
import java.util.stream.IntStream;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.MemorySize;
import io.cudapool.PinnedBuffer;
import io.cudapool.PoolSettings;
import io.cudapool.driver.DriverCalls;

/**
 * Pooled pinned memory beside the driver's own, and what staging through it gains.
 */
final class PinnedSuite {

	private static final int BYTES = 64 << 20;

	private PinnedSuite() {
	}

	static void run(Report report) {
		byte[] data = new byte[BYTES];
		new Random(1).nextBytes(data);
		try (CudaPools pools = Gpu.open(PoolSettings.defaults());
				CudaPools pageable = CudaPools.builder(pools.driver()).pinnedLimit(MemorySize.ZERO).build()) {
			pageable.addDevice(0, PoolSettings.defaults());
			pools.pool(0).orElseThrow().withContext(() -> {
				besideTheDriver(report, pools, data);
				return null;
			});
			Table table = new Table("Array, there and back", "Staged through pinned memory", "Pageable");
			for (int size : new int[] { 64 << 10, 256 << 10, 1 << 20, 8 << 20, BYTES }) {
				table.row(MemorySize.format(size), Table.format("%.0f µs", roundTrip(pools, data, size) / 1e3),
						Table.format("%.0f µs", roundTrip(pageable, data, size) / 1e3));
			}
			report.detail("Copies of Java arrays", table);
		}
	}

	private static void besideTheDriver(Report report, CudaPools pools, byte[] data) {
		DriverCalls calls = pools.driver().calls();
		double pooled = nanos(100_000, () -> pools.pinned().allocate(BYTES).close());
		double raw = nanos(1, () -> calls.freePinned(calls.allocatePinned(BYTES)));
		report.atLeast("Take and return 64 MiB of pinned memory: speed / `cuMemHostAlloc`'s",
				Table.format("%.0f ns; %.1f ms", pooled, raw / 1e6), raw / pooled, 1000);
		long own = calls.allocatePinned(BYTES);
		calls.hostWindow(own, BYTES).put(data);
		try (CudaStream stream = pools.pool(0).orElseThrow().createStream();
				DeviceBuffer target = stream.pool().allocate(stream, BYTES);
				PinnedBuffer source = pools.pinned().allocate(BYTES).write(0, data)) {
			double ours = nanos(10, () -> target.copyFrom(source).stream().synchronize());
			double theirs = nanos(10, () -> {
				calls.copy(target.address(), own, BYTES, stream.handle());
				calls.synchronizeStream(stream.handle());
			});
			report.atLeast("Upload from it: speed / a raw pinned copy's",
					Table.format("%.1f GB/s; %.1f GB/s", BYTES / ours, BYTES / theirs), theirs / ours, 0.95);
		}
		calls.freePinned(own);
	}

	private static double roundTrip(CudaPools pools, byte[] data, int size) {
		return nanos(Math.max(1, (16 << 20) / size), () -> pools
			.run((scope) -> scope.upload(ByteBuffer.wrap(data, 0, size)).copyTo(ByteBuffer.wrap(data, 0, size))));
	}

	/** The median of nine timings, each of so many runs. */
	private static double nanos(int runs, Runnable action) {
		return Report.median(IntStream.range(0, 9).mapToDouble((i) -> {
			long start = System.nanoTime();
			for (int run = 0; run < runs; run++) {
				action.run();
			}
			return (double) (System.nanoTime() - start) / runs;
		}).toArray());
	}

}
