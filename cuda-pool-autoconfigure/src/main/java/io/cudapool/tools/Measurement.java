package io.cudapool.tools;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

import io.cudapool.AllocatorType;
import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.DeviceStats;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.trace.AllocationLog;
import io.cudapool.trace.Replayer;
import org.jspecify.annotations.Nullable;

/**
 * What a log costs in a new pool.
 *
 * @param allocator the one in use
 * @param limitBytes the pool's limit
 * @param firstPass null if the log does not fit
 * @param warmNanosPerEvent the median of the later passes; null if none fitted
 * @param refusal the pool's reason, if any pass did not fit
 */
record Measurement(AllocatorType allocator, long limitBytes, @Nullable FirstPass firstPass,
		@Nullable Double warmNanosPerEvent, @Nullable String refusal) {

	private static final int WARM_PASSES = 5;

	/** A log with more steps gets one warm pass, which is long enough to be steady. */
	private static final int LONG_LOG = 2_000_000;

	static Measurement take(AllocationLog log, CudaDriver driver, PoolSettings settings, Progress progress) {
		CountingDriver counting = new CountingDriver(driver);
		try (CudaPools pools = CudaPools.builder(counting).build()) {
			DevicePool pool = pools.addDevice(0, settings);
			DeviceStats stats = pool.stats();
			int passes = (log.steps() > LONG_LOG) ? 1 : WARM_PASSES;
			FirstPass first = null;
			List<Long> warm = new ArrayList<>();
			String refusal = null;
			try (Replayer replayer = new Replayer(log, pool)) {
				progress.report("Replaying with the " + stats.allocator() + " allocator: first pass");
				long callsBefore = counting.count();
				long nanos = replayer.pass();
				first = new FirstPass(nanos / 1e6, counting.count() - callsBefore, pool.stats().peakReservedBytes());
				while (warm.size() < passes) {
					progress.report("Replaying with the " + stats.allocator() + " allocator: warm pass "
							+ (warm.size() + 1) + " of " + passes);
					warm.add(replayer.pass());
				}
			}
			catch (CudaOutOfMemoryException ex) {
				refusal = ex.getMessage();
			}
			warm.sort(Comparator.naturalOrder());
			return new Measurement(stats.allocator(), stats.limitBytes(), first,
					warm.isEmpty() ? null : warm.get(warm.size() / 2) / (double) Math.max(1, log.steps()), refusal);
		}
	}

	record FirstPass(double millis, long driverCalls, long peakReservedBytes) {
	}

}
