package io.cudapool.tools;

import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;

import io.cudapool.AllocatorType;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.heap.Block;
import io.cudapool.trace.AllocationLog;
import io.cudapool.trace.Fit;
import org.jspecify.annotations.Nullable;

/**
 * What {@code --fit} finds: how each allocator does on a log, and the settings to use.
 *
 * @param candidates the allocators that the device supports
 * @param yaml lines for {@code application.yml}; null if the device is too small
 */
record Advice(List<Candidate> candidates, @Nullable String yaml) {

	/** Another allocator is recommended when it needs less than this of the default's. */
	private static final double WORTH_A_CHANGE = 0.9;

	private static final double HEADROOM = 1.1;

	private static final long MIB = 1L << 20;

	/**
	 * Compares the allocators.
	 * @param asked the one to advise on, or {@code AUTO} for whichever is best
	 * @param known a measurement under the default limit, which need not be taken again
	 */
	static Advice find(AllocationLog log, CudaDriver driver, AllocatorType asked, @Nullable Measurement known,
			Progress progress) {
		DeviceInfo device = driver.calls().devices().get(0);
		List<Candidate> candidates = new ArrayList<>();
		for (AllocatorType allocator : supportedBy(device)) {
			PoolSettings settings = PoolSettings.defaults().withAllocator(allocator);
			Measurement roomy = (known != null && known.allocator() == allocator) ? known
					: Measurement.take(log, driver, settings, progress);
			candidates.add(new Candidate(roomy, Fit.smallestLimit(log, driver, settings, (limit) -> progress
				.report("Fitting the " + allocator + " allocator: " + MemorySize.format(limit)))));
		}
		Candidate best = choose(candidates, asked);
		if (best.fitBytes().isEmpty()) {
			return new Advice(candidates, null);
		}
		long fit = best.fitBytes().getAsLong();
		long grain = (fit < 640 * MIB) ? 16 * MIB : 64 * MIB;
		long limit = Math.min(device.totalBytes() / MIB * MIB, Block.alignUp((long) (fit * HEADROOM), grain));
		PoolSettings settings = PoolSettings.defaults().withAllocator(best.allocator());
		progress.report("Checking the recommended limit");
		// A larger limit can place blocks worse, so only one that was run is recommended.
		long checked = Fit.runsIn(log, driver, settings, limit) ? limit : fit;
		return new Advice(candidates,
				"cuda:\n  pool:\n    limit: " + MemorySize.ofBytes(checked) + "\n"
						+ ((best.allocator() != candidates.get(0).allocator())
								? "    allocator: " + best.allocator() + "\n" : ""));
	}

	/** The one that {@code auto} picks comes first. */
	static List<AllocatorType> supportedBy(DeviceInfo device) {
		List<AllocatorType> allocators = new ArrayList<>();
		if (device.supportsVirtualMemory()) {
			allocators.add(AllocatorType.PAGED);
		}
		allocators.add(AllocatorType.SEGMENTED);
		if (device.supportsPools()) {
			allocators.add(AllocatorType.DRIVER);
		}
		return allocators;
	}

	static Candidate choose(List<Candidate> candidates, AllocatorType asked) {
		Candidate best = candidates.get(0);
		double toBeat = best.fitBytes().orElse(Long.MAX_VALUE) * WORTH_A_CHANGE;
		for (Candidate candidate : candidates) {
			if (candidate.allocator() == asked) {
				return candidate;
			}
			long fit = candidate.fitBytes().orElse(Long.MAX_VALUE);
			if (fit < toBeat) {
				best = candidate;
				toBeat = (double) fit;
			}
		}
		return best;
	}

	OptionalLong fitBytes(AllocatorType allocator) {
		return choose(this.candidates, allocator).fitBytes();
	}

	/** One allocator under the default limit, and the smallest limit found for it. */
	record Candidate(Measurement roomy, OptionalLong fitBytes) {

		AllocatorType allocator() {
			return this.roomy.allocator();
		}

	}

}
