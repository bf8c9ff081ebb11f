package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.function.ToLongFunction;

import io.cudapool.driver.DeviceInfo;
import io.cudapool.engine.Device;
import io.cudapool.engine.base.Counts;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.ManagedAccount;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.transfer.PinnedHeap;
import io.cudapool.heap.HeapUsage;
import org.jspecify.annotations.Nullable;

/**
 * The values behind the stats interfaces. They are hidden so that they can gain fields.
 */
final class Snapshots {

	private Snapshots() {
	}

	static DeviceState stateOf(Lifecycle device) {
		if (device.isClosed()) {
			return DeviceState.CLOSED;
		}
		if (device.failure() != null) {
			return DeviceState.FAILED;
		}
		if (device.isDraining()) {
			return DeviceState.DRAINING;
		}
		return device.context.isStarted() ? DeviceState.READY : DeviceState.IDLE;
	}

	static DeviceStats of(Device device, AllocatorType allocator) {
		HeapUsage usage = device.heap.usage();
		Counts counts = device.tally.sinceReset(usage);
		List<TenantStats> tenants = device.tenants.figures()
			.stream()
			.<TenantStats>map((one) -> new OfTenant(one.name(), one.guaranteed(), one.limit(), one.used(),
					one.waiting(), one.failures()))
			.toList();
		return new OfDevice(device.config.info(), stateOf(device.lifecycle), allocator, device.heap.limit(),
				usage.reserved(), usage.used(), usage.peakUsed(), usage.peakReserved(),
				device.trimmer.releaseThreshold(), counts.hits(), counts.misses(), counts.failures(),
				device.waiters.reported(), fragmentation(usage), usage.freeBlocks(), tenants,
				device.groups.describe(Snapshots::of));
	}

	private static SpillGroupStats of(Group group) {
		String tenant = group.account().name;
		return new OfGroup(group.name, tenant.isEmpty() ? null : tenant, group.size(),
				SpillGroupStats.Place.valueOf(group.location().name()), Duration.ofNanos(group.idleNanos()));
	}

	static MemoryStats of(PinnedHeap pinned) {
		HeapUsage usage = pinned.usage();
		Counts counts = pinned.countsSinceReset(usage);
		return new Memory(pinned.limit(), usage.reserved(), usage.used(), usage.peakUsed(), usage.peakReserved(),
				counts.hits(), counts.misses(), counts.failures(), 0, fragmentation(usage));
	}

	static MemoryStats of(ManagedAccount.Figures managed) {
		return new Memory(managed.limit(), managed.used(), managed.used(), managed.peak(), managed.peak(), 0,
				managed.counts().misses(), managed.counts().failures(), 0, 0);
	}

	private static double fragmentation(HeapUsage usage) {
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

	record OfDevice(DeviceInfo device, DeviceState state, AllocatorType allocator, long limitBytes, long reservedBytes,
			long usedBytes, long peakUsedBytes, long peakReservedBytes, long releaseThresholdBytes, long hits,
			long misses, long failures, int waiting, double fragmentation, long freeBlocks, List<TenantStats> tenants,
			List<SpillGroupStats> spillGroups) implements DeviceStats {
	}

	record OfTenant(String name, long guaranteedBytes, long limitBytes, long usedBytes, int waiting,
			long failures) implements TenantStats {
	}

	record OfGroup(String name, @Nullable String tenant, long sizeBytes, SpillGroupStats.Place place,
			Duration idleTime) implements SpillGroupStats {

	}

	record Combined(MemoryStats total, List<DeviceStats> devices,
			List<Integer> failedDevices) implements CombinedStats {
	}

}
