package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

import io.cudapool.driver.Cuda;

/** Plain, pinned and managed memory, each of which belongs to a context. */
final class Allocations {

	private static final long ALIGNMENT = 512;

	private final Contexts contexts;

	private final Scheduler scheduler;

	private final AddressSpace space;

	private final TreeMap<Long, Allocation> live = new TreeMap<>();

	Allocations(Contexts contexts, Scheduler scheduler, AddressSpace space) {
		this.contexts = contexts;
		this.scheduler = scheduler;
		this.space = space;
	}

	Region allocate(Kind kind, long bytes) {
		Context context = this.contexts.current();
		Refusal.require(bytes != 0, "the size is 0");
		long address = this.space.claim(bytes, (bytes >= Device.GRANULARITY) ? Device.GRANULARITY : ALIGNMENT);
		int[] access = new int[this.contexts.devices().size()];
		Region region;
		if (kind == Kind.DEVICE) {
			context.device.take(bytes);
			access[context.device.id] = Cuda.ACCESS_READ_WRITE;
			region = new Region(address, bytes, new Storage(), 0, context.device.id, access, this.scheduler.now());
		}
		else {
			Arrays.fill(access, Cuda.ACCESS_READ_WRITE);
			region = new Region(address, bytes, new HostStorage(bytes), 0, -1, access, this.scheduler.now());
		}
		this.space.add(region);
		this.live.put(address, new Allocation(kind, context, region));
		return region;
	}

	/** Waits for all the work that could use such memory, then frees it. */
	void free(long address, Set<Kind> kinds) {
		Allocation allocation = Refusal.found(this.live.get(address), Cuda.ERROR_INVALID_VALUE,
				"not the start of a live allocation");
		Refusal.require(kinds.contains(allocation.kind()), "another call frees this kind of memory");
		Device device = allocation.context().device;
		device.checkHealthy();
		this.scheduler.awaitAll((context) -> allocation.kind() != Kind.DEVICE || context.device == device);
		device.checkHealthy();
		Refusal.require(this.live.containsKey(address), "another thread freed the allocation meanwhile");
		release(allocation);
	}

	void contextDestroyed(Context context) {
		this.live.values().stream().filter((each) -> each.context() == context).toList().forEach(this::release);
	}

	private void release(Allocation allocation) {
		Region region = allocation.region();
		this.live.remove(region.address);
		this.space.remove(region);
		if (region.storage instanceof HostStorage host) {
			host.release();
		}
		else {
			allocation.context().device.allocatedBytes -= region.bytes;
		}
	}

	long bytes(Kind kind) {
		return this.live.values()
			.stream()
			.filter((each) -> each.kind() == kind)
			.mapToLong((each) -> each.region().bytes)
			.sum();
	}

	ByteBuffer window(long address, int bytes) {
		Region region = containing(address, bytes).region();
		if (region.storage instanceof HostStorage host) {
			return (bytes == 0) ? ByteBuffer.allocateDirect(0).order(ByteOrder.nativeOrder())
					: host.window(region.offsetOf(address), bytes);
		}
		throw new Refusal(Cuda.ERROR_INVALID_VALUE, "the host cannot address device memory");
	}

	Region managed(long address, long bytes) {
		Allocation allocation = containing(address, bytes);
		Refusal.require(allocation.kind() == Kind.MANAGED, "not managed memory");
		return allocation.region();
	}

	private Allocation containing(long address, long bytes) {
		Map.Entry<Long, Allocation> entry = this.live.floorEntry(address);
		if (entry == null || bytes < 0 || bytes > entry.getValue().region().end() - address) {
			throw new Refusal(Cuda.ERROR_INVALID_VALUE,
					"the range is not within one live pinned or managed allocation");
		}
		return entry.getValue();
	}

	enum Kind {

		DEVICE, PINNED, MANAGED

	}

	private record Allocation(Kind kind, Context context, Region region) {
	}

}
