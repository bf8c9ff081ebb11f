package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.simulated.Stream.Point;
import org.jspecify.annotations.Nullable;

/**
 * The handles of stream-ordered pools, their allocations and their sharing. An allocation
 * is addressable from when its stream reaches it until a stream reaches its free, and
 * both moments count as writes.
 */
final class Pools {

	private static final int EXPORT_BYTES = 64;

	private final Contexts contexts;

	private final Scheduler scheduler;

	private final AddressSpace space;

	private final Violations violations;

	private final Map<Long, Pool> pools = new LinkedHashMap<>();

	private final Map<Integer, Long> defaults = new HashMap<>();

	/** Destroyed pools that still hold memory. */
	private final List<Pool> dying = new ArrayList<>();

	private final Map<Long, Allocation> live = new HashMap<>();

	private final Map<Integer, Pool> descriptors = new HashMap<>();

	private long nextPool = 0x6000_0000_0000L;

	/**
	 * Far above any real descriptor, so that one passed to the system by mistake fails.
	 */
	private int nextDescriptor = 1 << 30;

	Pools(Contexts contexts, Scheduler scheduler, AddressSpace space, Violations violations) {
		this.contexts = contexts;
		this.scheduler = scheduler;
		this.space = space;
		this.violations = violations;
	}

	long create(int deviceId, boolean shareable, @Nullable Pool exporter) {
		Device device = this.contexts.device(deviceId);
		if (!device.info.supportsPools()) {
			throw new Refusal(Cuda.ERROR_NOT_SUPPORTED, "the device has no stream-ordered pools");
		}
		this.pools.put(this.nextPool,
				new Pool(device, shareable, exporter, this.contexts.devices().size(), this.scheduler, this.space));
		return this.nextPool++;
	}

	long defaultPool(int device) {
		return this.defaults.computeIfAbsent(device, (id) -> create(id, false, null));
	}

	Pool get(long handle) {
		return Refusal.found(this.pools.get(handle), Cuda.ERROR_INVALID_VALUE, "not a live pool");
	}

	void destroy(long handle) {
		Refusal.require(!this.defaults.containsValue(handle), "the default pool cannot be destroyed");
		this.dying.add(get(handle));
		this.pools.remove(handle);
		reap();
	}

	private void reap() {
		this.dying.forEach(Pool::releaseUnused);
		this.dying.removeIf((pool) -> pool.reservedBytes == 0);
	}

	/** What the driver does whenever the host synchronises. */
	void afterSynchronization() {
		this.pools.values().forEach(Pool::afterSynchronization);
		reap();
	}

	long attribute(long handle, int attribute) {
		Pool pool = get(handle);
		return switch (attribute) {
			case Cuda.POOL_RELEASE_THRESHOLD -> pool.releaseThreshold;
			case Cuda.POOL_RESERVED_BYTES -> pool.reservedBytes;
			case Cuda.POOL_PEAK_RESERVED_BYTES -> pool.peakReservedBytes;
			case Cuda.POOL_USED_BYTES -> pool.usedBytes;
			default -> throw new Refusal(Cuda.ERROR_INVALID_VALUE, "not a pool attribute");
		};
	}

	void setAttribute(long handle, int attribute, long value) {
		Pool pool = get(handle);
		if (attribute == Cuda.POOL_RELEASE_THRESHOLD) {
			pool.releaseThreshold = value;
			return;
		}
		Refusal.require(attribute == Cuda.POOL_PEAK_RESERVED_BYTES && value == 0,
				"only the release threshold can be set, and the peak reset to 0");
		pool.peakReservedBytes = pool.reservedBytes;
	}

	void setAccess(long handle, int deviceId, int flags) {
		Pool pool = get(handle);
		Device device = this.contexts.device(deviceId);
		VirtualMemory.checkAccessFlags(flags);
		if (device == pool.device && flags != Cuda.ACCESS_READ_WRITE) {
			throw new Refusal(Cuda.ERROR_INVALID_DEVICE, "the owning device always has full access");
		}
		pool.access[deviceId] = flags;
	}

	long allocate(long handle, long bytes, Stream stream) {
		Pool pool = get(handle);
		pool.device.checkHealthy();
		if (pool.exporter != null) {
			throw new Refusal(Refusal.NOT_PERMITTED, "an imported pool cannot allocate");
		}
		if (bytes == 0) {
			return 0;
		}
		Pool.Span span = pool.take(bytes, stream);
		Region region = new Region(span.address(), bytes, span.chunk().storage(),
				span.address() - span.chunk().address(), pool.device.id, pool.access, this.scheduler.now());
		Allocation allocation = new Allocation(pool, region, span, null);
		this.live.put(region.address, allocation);
		Point ready = this.scheduler.mark(stream, "allocateFromPool", (work) -> {
			if (!allocation.gone) {
				this.space.add(region);
				this.space.track(work, region, region.address, bytes, true);
			}
		});
		allocation.ready = ready;
		this.scheduler.settle(ready);
		return region.address;
	}

	boolean owns(long address) {
		return this.live.containsKey(address);
	}

	/**
	 * Frees in the stream's order, or at once, waiting for nothing, when there is none.
	 */
	void free(long address, @Nullable Stream stream) {
		Allocation allocation = allocation(address);
		if (allocation.imports > 0) {
			throw this.violations.add("The allocation at 0x" + Long.toHexString(address)
					+ " was freed while it is still imported. Free it in the importer first.");
		}
		this.live.remove(address);
		if (allocation.original != null) {
			allocation.original.imports--;
		}
		Point free = allocation.ready;
		if (stream != null) {
			free = this.scheduler.mark(stream, "freeAsync", (work) -> reachFree(work, allocation));
		}
		else {
			allocation.gone = true;
			this.space.remove(allocation.region);
		}
		if (free != null) {
			if (allocation.span != null) {
				allocation.pool.giveBack(allocation.span, allocation.region.bytes, free);
			}
			this.scheduler.settle(free);
		}
		reap();
	}

	private void reachFree(Work work, Allocation allocation) {
		Region region = allocation.region;
		allocation.gone = true;
		if (!this.space.remove(region)) {
			throw this.violations.add(work.stamp() + " frees 0x" + Long.toHexString(region.address)
					+ " in a race with its allocation. Make it wait for the allocating stream.");
		}
		this.space.track(work, region, region.address, region.bytes, allocation.original == null);
	}

	private Allocation allocation(long address) {
		return Refusal.found(this.live.get(address), Cuda.ERROR_INVALID_VALUE, "not a live allocation of a pool");
	}

	int export(long handle) {
		Pool pool = get(handle);
		Refusal.require(pool.shareable, "the pool was not created shareable");
		pool.exported = true;
		this.descriptors.put(this.nextDescriptor, pool);
		return this.nextDescriptor++;
	}

	long importPool(int descriptor) {
		Pool exporter = Refusal.found(this.descriptors.get(descriptor), Cuda.ERROR_INVALID_VALUE,
				"not an open descriptor of this driver");
		return create(exporter.device.id, false, exporter);
	}

	void closeDescriptor(int descriptor) {
		Refusal.require(this.descriptors.remove(descriptor) != null, "not an open descriptor of this driver");
	}

	byte[] exportPointer(long address) {
		Allocation allocation = allocation(address);
		Refusal.require(allocation.pool.exported, "the pool has never been exported");
		return ByteBuffer.allocate(EXPORT_BYTES).putLong(address).putLong(allocation.region.since).array();
	}

	long importPointer(long handle, byte[] data) {
		Pool pool = get(handle);
		Refusal.require(data.length == EXPORT_BYTES, "exported pointers have 64 bytes");
		ByteBuffer fields = ByteBuffer.wrap(data);
		Allocation original = allocation(fields.getLong());
		Region source = original.region;
		Refusal.require(source.since == fields.getLong() && original.pool == pool.exporter,
				"not a live allocation of the pool that this one was imported from");
		Region region = new Region(this.space.claim(source.bytes, Device.GRANULARITY), source.bytes, source.storage,
				source.storageOffset, source.owner, pool.access, this.scheduler.now());
		original.imports++;
		this.space.add(region);
		this.live.put(region.address, new Allocation(pool, region, null, original));
		return region.address;
	}

	/** Has either a span of its own or the original that it was imported from. */
	private static final class Allocation {

		private final Pool pool;

		private final Region region;

		private final Pool.@Nullable Span span;

		private final @Nullable Allocation original;

		private @Nullable Point ready;

		private int imports;

		private boolean gone;

		Allocation(Pool pool, Region region, Pool.@Nullable Span span, @Nullable Allocation original) {
			this.pool = pool;
			this.region = region;
			this.span = span;
			this.original = original;
		}

	}

}
