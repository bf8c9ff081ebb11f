package io.cudapool.test;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.LeakReport;
import io.cudapool.MemorySize;

/**
 * What was open at one moment, so that a test is blamed only for what it added.
 */
final class OpenMemory {

	private static final int MOST_NAMED = 10;

	private final CudaPools pools;

	private final Set<Allocation> buffers = new HashSet<>();

	private final long pinnedBytes;

	private final long managedBytes;

	OpenMemory(CudaPools pools) {
		this.pools = pools;
		for (DevicePool pool : pools.pools()) {
			Internals.openBuffers(pool).forEach((buffer) -> this.buffers.add(Allocation.of(pool, buffer)));
		}
		this.pinnedBytes = pools.pinned().stats().usedBytes();
		this.managedBytes = pools.managedStats().usedBytes();
	}

	/** Describes what has been opened since, and is neither closed nor long-lived. */
	List<String> leakedSince() {
		List<String> leaks = new ArrayList<>();
		int count = 0;
		for (DevicePool pool : this.pools.pools()) {
			Set<Long> longLived = Set.copyOf(Internals.longLivedAddresses(pool));
			for (LeakReport buffer : Internals.openBuffers(pool)) {
				if (!longLived.contains(buffer.address()) && !this.buffers.contains(Allocation.of(pool, buffer))
						&& ++count <= MOST_NAMED) {
					leaks.add(describe(pool, buffer));
				}
			}
		}
		if (count > MOST_NAMED) {
			leaks.add("Buffers not shown: " + (count - MOST_NAMED));
		}
		addGrowth(leaks, "pinned", this.pools.pinned().stats().usedBytes() - this.pinnedBytes);
		addGrowth(leaks, "managed", this.pools.managedStats().usedBytes() - this.managedBytes);
		return leaks;
	}

	private static void addGrowth(List<String> leaks, String kind, long bytes) {
		if (bytes > 0) {
			leaks.add(MemorySize.format(bytes) + " of " + kind
					+ " memory. If it is meant to stay, call SimulatedGpu.allowLeaks().");
		}
	}

	private static String describe(DevicePool pool, LeakReport buffer) {
		StringBuilder text = new StringBuilder(MemorySize.format(buffer.sizeBytes()) + " on device " + pool.id());
		if (buffer.label() != null) {
			text.append(", labelled '").append(buffer.label()).append('\'');
		}
		text.append(", allocated");
		buffer.allocatedAt().forEach((frame) -> text.append(System.lineSeparator()).append("\tat ").append(frame));
		return text.toString();
	}

	/**
	 * An address alone will not do, since a test may close one buffer and leak the next.
	 */
	private record Allocation(int device, long address, List<StackTraceElement> origin) {

		static Allocation of(DevicePool pool, LeakReport buffer) {
			return new Allocation(pool.id(), buffer.address(), buffer.allocatedAt());
		}

	}

}
