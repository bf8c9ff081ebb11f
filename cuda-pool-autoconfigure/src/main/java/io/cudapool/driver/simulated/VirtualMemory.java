package io.cudapool.driver.simulated;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

import io.cudapool.driver.Cuda;

/** Reserved addresses, physical pages and the mappings between them. No call waits. */
final class VirtualMemory {

	private final Contexts contexts;

	private final Scheduler scheduler;

	private final AddressSpace space;

	private final TreeMap<Long, Long> reservations = new TreeMap<>();

	private final Map<Long, Page> pages = new HashMap<>();

	private final Map<Long, Mapping> mappings = new HashMap<>();

	private long nextPage = 0x5000_0000_0000L;

	/** The most bytes of addresses that may be reserved at once. */
	long addressLimit = Long.MAX_VALUE;

	VirtualMemory(Contexts contexts, Scheduler scheduler, AddressSpace space) {
		this.contexts = contexts;
		this.scheduler = scheduler;
		this.space = space;
	}

	long reserve(long bytes, long alignment) {
		checkSupported(this.contexts.device(0));
		checkGranular(bytes);
		Refusal.require(alignment >= 0 && Long.bitCount(alignment) <= 1, "the alignment is not a power of two");
		if (bytes > this.addressLimit - this.reservations.values().stream().mapToLong(Long::longValue).sum()) {
			throw new Refusal(Cuda.ERROR_OUT_OF_MEMORY, "the process may reserve no more addresses");
		}
		long address = this.space.claim(bytes, Math.max(alignment, Device.GRANULARITY));
		this.reservations.put(address, bytes);
		return address;
	}

	void free(long address, long bytes) {
		Refusal.require(!this.space.overlaps(address, bytes), "part of the range is still mapped");
		Refusal.require(this.reservations.remove(address, bytes), "not exactly one reserved range");
	}

	long createPage(int deviceId, long bytes) {
		Device device = this.contexts.device(deviceId);
		checkSupported(device);
		device.checkHealthy();
		checkGranular(bytes);
		device.take(bytes);
		this.pages.put(this.nextPage, new Page(device, bytes));
		return this.nextPage++;
	}

	void releasePage(long handle) {
		Refusal.found(this.pages.remove(handle), Cuda.ERROR_INVALID_VALUE, "not a live page").dropReference();
	}

	void map(long address, long bytes, long handle) {
		Page page = Refusal.found(this.pages.get(handle), Cuda.ERROR_INVALID_VALUE, "not a live page");
		checkGranular(bytes);
		checkGranular(address);
		if (bytes != page.bytes) {
			throw new Refusal((bytes < page.bytes) ? Cuda.ERROR_NOT_SUPPORTED : Cuda.ERROR_INVALID_VALUE,
					"a page can only be mapped whole");
		}
		Map.Entry<Long, Long> reserved = this.reservations.floorEntry(address);
		Refusal.require(reserved != null && bytes <= reserved.getKey() + reserved.getValue() - address,
				"the range is not reserved");
		Refusal.require(!this.space.overlaps(address, bytes), "part of the range is already mapped");
		Region region = new Region(address, bytes, page.storage, 0, page.device.id,
				new int[this.contexts.devices().size()], this.scheduler.now());
		page.references++;
		this.space.add(region);
		this.mappings.put(address, new Mapping(region, page));
	}

	void unmap(long address, long bytes) {
		for (Mapping mapping : wholeMappings(address, bytes)) {
			this.mappings.remove(mapping.region().address);
			this.space.remove(mapping.region());
			mapping.page().dropReference();
		}
	}

	void setAccess(long address, long bytes, int device, int flags) {
		int id = this.contexts.device(device).id;
		checkAccessFlags(flags);
		for (Mapping mapping : wholeMappings(address, bytes)) {
			mapping.region().access[id] = flags;
		}
	}

	static void checkAccessFlags(int flags) {
		Refusal.require(flags == Cuda.ACCESS_NONE || flags == Cuda.ACCESS_READ || flags == Cuda.ACCESS_READ_WRITE,
				"not an access flag");
	}

	private List<Mapping> wholeMappings(long address, long bytes) {
		checkGranular(bytes);
		String reason = "the range is not made of whole mappings";
		List<Mapping> found = new ArrayList<>();
		long covered = 0;
		while (covered < bytes) {
			Mapping mapping = Refusal.found(this.mappings.get(address + covered), Cuda.ERROR_INVALID_VALUE, reason);
			found.add(mapping);
			covered += mapping.region().bytes;
		}
		Refusal.require(covered == bytes, reason);
		return found;
	}

	private static void checkGranular(long value) {
		Refusal.require(value > 0 && value % Device.GRANULARITY == 0, "not a positive multiple of 2 MiB");
	}

	private static void checkSupported(Device device) {
		if (!device.info.supportsVirtualMemory()) {
			throw new Refusal(Cuda.ERROR_NOT_SUPPORTED, "the device has no virtual-memory support");
		}
	}

	private record Mapping(Region region, Page page) {
	}

	private static final class Page {

		private final Device device;

		private final long bytes;

		private final Storage storage = new Storage();

		/** One for the handle and one for each mapping. */
		private int references = 1;

		Page(Device device, long bytes) {
			this.device = device;
			this.bytes = bytes;
		}

		void dropReference() {
			if (--this.references == 0) {
				this.device.allocatedBytes -= this.bytes;
			}
		}

	}

}
