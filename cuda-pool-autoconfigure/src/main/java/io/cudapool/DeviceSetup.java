package io.cudapool;

import java.util.LinkedHashMap;
import java.util.Map;

import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.DeviceConfig;
import io.cudapool.engine.memory.LeakTracker;
import io.cudapool.error.InvalidSettingException;
import io.cudapool.heap.Block;
import io.cudapool.heap.DriverPlacement;
import io.cudapool.heap.PagedPlacement;
import io.cudapool.heap.Placement;
import io.cudapool.heap.SegmentedPlacement;
import io.cudapool.order.Events;

/**
 * A pool's settings, checked against its device and turned into bytes.
 */
final class DeviceSetup {

	final DeviceInfo device;

	final PoolSettings settings;

	final long limit;

	final long initialSize;

	final AllocatorType allocator;

	/** The access flags of the other devices that have any. */
	private final Map<Integer, Integer> peerFlags = new LinkedHashMap<>();

	DeviceSetup(DriverCalls calls, DeviceInfo device, PoolSettings settings) {
		this.device = device;
		this.settings = settings;
		this.limit = bytes(settings.limit());
		this.allocator = (settings.allocator() != AllocatorType.AUTO) ? settings.allocator()
				: (device.supportsVirtualMemory() && this.limit >= device.pageGranularityBytes()) ? AllocatorType.PAGED
						: AllocatorType.SEGMENTED;
		this.initialSize = bytes(settings.initialSize());
		checkAllocator();
		checkLimit(settings.limit(), this.allocator, Long.MAX_VALUE);
		if (this.initialSize > this.limit) {
			throw invalid("initial-size", settings.initialSize(),
					"It is above the limit of " + MemorySize.format(this.limit) + ".", "Lower it, or raise the limit.");
		}
		settings.peerAccess().forEach((peer, access) -> addPeer(calls, peer, access));
		checkTenants();
		if (bytes(settings.minFree()) >= device.totalBytes()) {
			throw invalid("min-free", settings.minFree(),
					"It leaves the pool none of the device's " + MemorySize.format(device.totalBytes()) + ".",
					"Write a smaller size, such as 2GiB.");
		}
	}

	long bytes(MemorySize size) {
		return size.toBytes(this.device.totalBytes());
	}

	/** The bytes of a limit that this device and allocator can work with. */
	long checkLimit(MemorySize size, AllocatorType type, long addressable) {
		long bytes = bytes(size);
		if (bytes > this.device.totalBytes()) {
			throw invalid("limit", size, "The device has only " + MemorySize.format(this.device.totalBytes()) + ".",
					"Write a smaller size, or a percentage such as 90%.");
		}
		long least = switch (type) {
			case PAGED -> PagedPlacement.pageSize(this.device, this.limit);
			case DRIVER -> DriverPlacement.CHUNK;
			default -> Block.ALIGNMENT;
		};
		if (bytes < least) {
			throw invalid("limit", size, "The " + type + " allocator needs at least " + MemorySize.format(least) + ".",
					"Write a size with its unit, such as 4GiB, or a percentage such as 90%.");
		}
		if (bytes > addressable) {
			throw invalid("limit", size,
					"The driver reserved addresses for only " + MemorySize.format(addressable) + ".",
					"Restart with the higher limit, and with more virtual memory (ulimit -v).");
		}
		return bytes;
	}

	private long guaranteedBytes() {
		return this.settings.tenants()
			.values()
			.stream()
			.mapToLong((budget) -> Math.min(bytes(budget.guaranteed()), 2 * this.device.totalBytes()))
			.sum();
	}

	private void checkAllocator() {
		if (this.allocator == AllocatorType.PAGED && !this.device.supportsVirtualMemory()) {
			throw invalid("allocator", this.allocator, "The device has no virtual-memory support.",
					"Write auto or segmented.");
		}
		if (this.allocator == AllocatorType.DRIVER && !this.device.supportsPools()) {
			throw invalid("allocator", this.allocator, "The device has no stream-ordered pools.", "Write auto.");
		}
		if (this.settings.shareable() && this.allocator != AllocatorType.DRIVER) {
			throw invalid("shareable", true, "Only the driver's own pool can be shared between processes.",
					"Set allocator to driver as well.");
		}
	}

	private void addPeer(DriverCalls calls, int peer, PeerAccess access) {
		if (peer == this.device.id() || access == PeerAccess.NONE) {
			return;
		}
		String setting = "peer-access." + peer;
		if (this.allocator == AllocatorType.SEGMENTED) {
			throw invalid(setting, access, "The segmented allocator cannot grant access to other devices.",
					"Use the paged or the driver allocator, or remove the entry.");
		}
		if (peer < 0 || peer >= calls.devices().size()) {
			throw invalid(setting, access, "There is no device " + peer + ".", "Name a visible device by its ordinal.");
		}
		if (!calls.canAccessPeer(peer, this.device.id())) {
			throw invalid(setting, access, "Device " + peer + " has no link to this one.", "Remove the entry.");
		}
		this.peerFlags.put(peer, access.flags());
	}

	private void checkTenants() {
		long guaranteed = guaranteedBytes();
		if (guaranteed > this.limit) {
			throw invalid("limit", this.settings.limit(),
					"The tenants are guaranteed " + MemorySize.format(guaranteed) + " in all.",
					"Raise the limit, or lower the guarantees under cuda.pool.tenants.");
		}
		this.settings.tenants().forEach((name, budget) -> {
			if (bytes(budget.guaranteed()) > bytes(budget.limit())) {
				throw invalid("tenants." + name + ".guaranteed", budget.guaranteed(),
						"It is above the tenant's limit of " + budget.limit() + ".", "Lower it, or raise that limit.");
			}
		});
	}

	DeviceConfig toConfig() {
		PoolSettings chosen = this.settings;
		// The segmented allocator cannot grant access to peers.
		boolean mayFallBack = chosen.allocator() == AllocatorType.AUTO && this.allocator == AllocatorType.PAGED
				&& this.peerFlags.isEmpty();
		return new DeviceConfig(this.device, this.limit, this.initialSize, bytes(chosen.releaseThreshold()),
				bytes(chosen.minFree()), chosen.idleTrim(), chosen.acquireTimeout(), chosen.maxWaiters(),
				chosen.zeroOnReuse(), chosen.shareable(), this.peerFlags,
				LeakTracker.Mode.valueOf(chosen.leakDetection().name()), chosen.leakThreshold(), this::createPlacement,
				mayFallBack ? DeviceSetup::createSegments : null);
	}

	private Placement createPlacement(DeviceContext context, Events events) {
		return switch (this.allocator) {
			case PAGED -> new PagedPlacement(context, this.limit, this.peerFlags);
			case DRIVER -> new DriverPlacement(events, this.settings.shareable(), this.peerFlags);
			default -> createSegments(context);
		};
	}

	private static Placement createSegments(DeviceContext context) {
		return new SegmentedPlacement((bytes) -> context.call((driver) -> driver.allocate(bytes)),
				(address) -> context.run((driver) -> driver.free(address)));
	}

	static AllocatorType typeOf(Placement placement) {
		return (placement instanceof PagedPlacement) ? AllocatorType.PAGED
				: (placement instanceof DriverPlacement) ? AllocatorType.DRIVER : AllocatorType.SEGMENTED;
	}

	InvalidSettingException invalid(String setting, Object value, String problem, String remedy) {
		return new InvalidSettingException(setting, value, problem, remedy, this.device.id());
	}

}
