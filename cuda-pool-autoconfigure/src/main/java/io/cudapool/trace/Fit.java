package io.cudapool.trace;

import java.util.OptionalLong;
import java.util.function.LongConsumer;
import java.util.function.LongPredicate;

import io.cudapool.CudaPools;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.Internal;
import io.cudapool.error.InvalidSettingException;
import io.cudapool.heap.Block;

/**
 * Looks for the smallest limit that a log runs in, on a driver's first device.
 * <p>
 * The limit changes where blocks go, so a log may fit one limit and not a larger one. The
 * answer is therefore a limit that was run, at most 2 MiB or 0.25% above one that failed
 * or could not hold the live bytes.
 *
 * @hidden
 */
@Internal
public final class Fit {

	private static final long GRAIN = 2L << 20;

	private Fit() {
	}

	/** The smallest limit found; empty if the whole device is too small. */
	public static OptionalLong smallestLimit(AllocationLog log, CudaDriver driver, PoolSettings settings) {
		return smallestLimit(log, driver, settings, (limit) -> {
		});
	}

	/**
	 * As above.
	 * @param progress told each limit before it is tried
	 */
	public static OptionalLong smallestLimit(AllocationLog log, CudaDriver driver, PoolSettings settings,
			LongConsumer progress) {
		return search(log.peakLiveBytes(), driver.calls().devices().get(0).totalBytes(), (limit) -> {
			progress.accept(limit);
			return runsIn(log, driver, settings, limit);
		});
	}

	/** Whether one pass of the log fits a new pool with that limit. */
	public static boolean runsIn(AllocationLog log, CudaDriver driver, PoolSettings settings, long limit) {
		try (CudaPools pools = CudaPools.builder(driver).build();
				Replayer replayer = new Replayer(log, pools.addDevice(0, settings.withLimit(limit)))) {
			replayer.pass();
			return true;
		}
		catch (CudaOutOfMemoryException ex) {
			return false;
		}
		catch (InvalidSettingException ex) {
			if (ex.setting().equals("limit")) {
				return false;
			}
			throw ex;
		}
	}

	/** Climbs from the live bytes in strides that double, then halves the last one. */
	static OptionalLong search(long liveBytes, long deviceBytes, LongPredicate runsIn) {
		long ceiling = deviceBytes / GRAIN * GRAIN;
		long resolution = Math.max(GRAIN, liveBytes / 400 / GRAIN * GRAIN);
		long fits = Math.max(GRAIN, Block.alignUp(liveBytes, GRAIN));
		long fails = fits - GRAIN;
		if (fits > ceiling) {
			return OptionalLong.empty();
		}
		for (long stride = resolution; !runsIn.test(fits); stride *= 2) {
			if (fits == ceiling) {
				return OptionalLong.empty();
			}
			fails = fits;
			fits = Math.min(ceiling, fits + stride);
		}
		while (fits - fails > resolution) {
			long middle = fails + (fits - fails) / 2 / GRAIN * GRAIN;
			if (runsIn.test(middle)) {
				fits = middle;
			}
			else {
				fails = middle;
			}
		}
		return OptionalLong.of(fits);
	}

}
