package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.function.ToLongFunction;

import io.cudapool.driver.DeviceInfo;
import io.cudapool.heap.HeapUsage;
import org.jspecify.annotations.Nullable;

/**
 * The values behind the stats interfaces. They are hidden so that they can gain fields.
 */
final class Snapshots {

	private Snapshots() {
	}

	static double fragmentation(HeapUsage usage) {
		return (usage.reserved() == 0) ? 0 : (double) usage.stranded() / usage.reserved();
	}

	static CombinedStats combine(List<DeviceStats> devices) {
		List<DeviceStats> sound = devices.stream().filter((device) -> device.state() != DeviceState.FAILED).toList();
		long reserved = sum(sound, MemoryStats::reservedBytes);
		double stranded = sound.stream().mapToDouble((one) -> one.fragmentation() * one.reservedBytes()).sum();
		Memory total = new Memory(sum(sound, MemoryStats::limitBytes), reserved, sum(sound, MemoryStats::usedBytes),
				sum(sound, MemoryStats::peakUsedBytes), sum(sound, MemoryStats::peakReservedBytes),
				sum(sound, MemoryStats::hits), sum(sound, MemoryStats::misses), sum(sound, MemoryStats::failures),
				(int) sum(sound, MemoryStats::waiting), (reserved == 0) ? 0 : stranded / reserved);
		return new Combined(total, devices,
				devices.stream()
					.filter((device) -> device.state() == DeviceState.FAILED)
					.map((device) -> device.device().id())
					.toList());
	}

	private static long sum(List<DeviceStats> devices, ToLongFunction<DeviceStats> figure) {
		return devices.stream().mapToLong(figure).sum();
	}

	record Memory(long limitBytes, long reservedBytes, long usedBytes, long peakUsedBytes, long peakReservedBytes,
			long hits, long misses, long failures, int waiting, double fragmentation) implements MemoryStats {
	}

	record Device(DeviceInfo device, DeviceState state, AllocatorType allocator, long limitBytes, long reservedBytes,
			long usedBytes, long peakUsedBytes, long peakReservedBytes, long releaseThresholdBytes, long hits,
			long misses, long failures, int waiting, double fragmentation, long freeBlocks,
			List<TenantStats> tenants) implements DeviceStats {
	}

	record Tenant(String name, long guaranteedBytes, long limitBytes, long usedBytes, int waiting,
			long failures) implements TenantStats {
	}

	record Combined(MemoryStats total, List<DeviceStats> devices,
			List<Integer> failedDevices) implements CombinedStats {
	}

	record Block(long address, long sizeBytes, long requestedBytes, BlockInfo.State state, long streamHandle,
			@Nullable String label, @Nullable String tenant) implements BlockInfo {
	}

	record Leak(long address, long sizeBytes, boolean collected, Duration age, @Nullable String label,
			List<StackTraceElement> allocatedAt) implements LeakReport {
	}

}
