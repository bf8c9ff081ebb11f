package io.cudapool.heap;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * One heap's physical pages and their mappings. Each driver call is recorded only once it
 * has succeeded. The caller sees to it that no queued work uses what is unmapped. Guarded
 * by the heap's lock, except for {@link #build} and the freeing of what is retired.
 * <p>
 * Invariant: the reserved bytes are those of the ordinary pages, of the large ones from
 * when they are claimed, and of the retired ones until they are freed.
 */
final class Pages {

	private static final int RECIPROCAL_BITS = 33;

	final long size;

	/** It always has room for the single pages that are being built. */
	final ArrayList<Page> all = new ArrayList<>();

	final List<LargePage> large = new ArrayList<>();

	/** The bytes of claimed pages that are not created yet. */
	final AtomicLong unbuilt = new AtomicLong();

	/** How many slots have a taken block in them. */
	int occupied;

	/** Orders the slots' uses. */
	long clock;

	/** The size is an odd number of units of this many bits: 1, or 3 for 12 MiB. */
	private final int unitShift;

	private final long reciprocal;

	private final DeviceContext context;

	private final Map<Integer, Integer> peerAccess;

	private final Set<Departure> departures = new LinkedHashSet<>();

	private long retiredBytes;

	private long searches;

	private volatile long reserved;

	Pages(DeviceContext context, long size, Map<Integer, Integer> peerAccess) {
		this.context = context;
		this.size = size;
		this.unitShift = Long.numberOfTrailingZeros(size);
		this.reciprocal = ((1L << RECIPROCAL_BITS) - 1) / (size >>> this.unitShift) + 1;

		this.peerAccess = new ConcurrentHashMap<>(peerAccess);
	}

	long reserved() {
		return this.reserved;
	}

	/** The reserved bytes that are not retired. */
	long staying() {
		return this.reserved - this.retiredBytes;
	}

	/** How many more pages a limit allows. */
	int room(long limit) {
		return Math.max(0, count(limit) - count(this.reserved));
	}

	/** How many whole pages fit in some bytes. */
	int count(long bytes) {
		// Division is slow, and this is exact below 2^30 units.
		return (int) (((bytes >>> this.unitShift) * this.reciprocal) >>> RECIPROCAL_BITS);
	}

	/** A number that no scratch field holds yet. */
	long nextSearch() {
		return ++this.searches;
	}

	/** The work that may still use a free page. */
	static @Nullable Fence workOn(Page page) {
		return (page.home != null) ? page.home.range.workOn(page.home) : null;
	}

	/** Makes an alias the home of its page, which is free. */
	static void bringHome(Slot alias) {
		Page page = Objects.requireNonNull(alias.page);
		alias.inherited = workOn(page);
		evict(page);
		page.home = alias;
		alias.home = true;
	}

	private static void evict(Page page) {
		if (page.home != null) {
			page.home.home = false;
			page.home.inherited = null;
			page.home = null;
		}
	}

	Page create() {
		int device = this.context.device().id();
		Page page = new Page();
		makeRoomForOneMore();
		page.handle = this.context.call((driver) -> driver.createPage(device, this.size));
		this.all.add(page);
		addReserved(this.size);
		return page;
	}

	private void makeRoomForOneMore() {
		this.all.ensureCapacity(this.all.size() + this.large.size() + 1);
	}

	/** Maps a page at a slot that is no page's home. */
	void map(Slot slot, Page page) {
		unmap(slot);
		page.mappings.add(slot);
		try {
			this.context.run((driver) -> driver.map(slot.address, this.size, page.handle));
		}
		catch (RuntimeException | Error ex) {
			page.mappings.remove(slot);
			throw ex;
		}
		slot.page = page;
	}

	/** One call for several slots would cost as much as one for each. */
	void grantAccess(Slot slot) {
		if (!slot.accessible) {
			this.context.run((driver) -> this.context.grantAccess(driver, slot.address, this.size, this.peerAccess));
			slot.accessible = true;
		}
	}

	/** A page that is being built is either mapped by now, or will see the new peer. */
	void openTo(int peer) {
		this.peerAccess.put(peer, Cuda.ACCESS_READ_WRITE);
		for (Page page : this.all) {
			page.mappings.forEach((slot) -> open(slot.address, this.size, peer));
		}
		this.large.stream().filter((page) -> page.mapped).forEach((page) -> open(page.address, page.bytes, peer));
	}

	private void open(long address, long bytes, int peer) {
		this.context.run((driver) -> driver.setAccess(address, bytes, peer, Cuda.ACCESS_READ_WRITE));
	}

	List<Remnant> remnants() {
		List<Remnant> remnants = new ArrayList<>();
		for (Page page : this.all) {
			List<Long> addresses = page.mappings.stream().map((slot) -> slot.address).toList();
			remnants.add(new Remnant(addresses, this.size, () -> retire(List.of(page))));
		}
		this.large.forEach((page) -> remnants.add(new Remnant(List.of(page.address), page.bytes, () -> retire(page))));
		return remnants;
	}

	/** Gives a large page its slots and its bytes, with no driver call. */
	LargePage claim(AddressRange range, int from, int to) {
		LargePage page = new LargePage(range, from, to);
		makeRoomForOneMore();
		this.large.add(page);
		page.slot.large = page;
		range.install(page.slot);
		addReserved(page.bytes);
		this.unbuilt.addAndGet(page.bytes);
		return page;
	}

	/** Creates and maps a claimed page. It needs no lock. */
	void build(LargePage page) {
		this.context.run((driver) -> {
			page.handle = driver.createPage(this.context.device().id(), page.bytes);
			page.created = true;
			this.unbuilt.addAndGet(-page.bytes);
			driver.map(page.address, page.bytes, page.handle);
			page.mapped = true;
			this.context.grantAccess(driver, page.address, page.bytes, this.peerAccess);
		});
	}

	/**
	 * Turns the single ones among some built pages into ordinary ones, at home in their
	 * slots. It allocates nothing, so a full Java heap cannot lose their block.
	 */
	void finish(List<LargePage> built) {
		for (int i = 0; i < built.size(); i++) {
			LargePage page = built.get(i);
			if (page.ordinary != null) {
				makeOrdinary(page, page.ordinary);
			}
		}
	}

	private void makeOrdinary(LargePage single, Page page) {
		page.handle = single.handle;
		Slot slot = single.slot;
		page.mappings.add(slot);
		this.all.add(page);
		this.large.remove(single);
		page.home = slot;
		slot.large = null;
		slot.page = page;
		slot.accessible = true;
		slot.home = true;
	}

	/** Takes a large page that no work uses out of service, however far it was built. */
	void retire(LargePage page) {
		if (page.created) {
			depart(new Departure(page.handle, page.bytes, List.of(page.slot),
					page.mapped ? List.of(page.address) : List.of()));
		}
		this.large.remove(page);
		page.slot.large = null;
		if (!page.created) {
			page.slot.range.reset(page.slot);
			addReserved(-page.bytes);
			this.unbuilt.addAndGet(-page.bytes);
		}
	}

	/** Takes pages that no work uses, at any of their addresses, out of service. */
	void retire(List<Page> idle) {
		try {
			for (Page page : idle) {
				depart(new Departure(page.handle, this.size, page.mappings,
						page.mappings.stream().map((slot) -> slot.address).toList()));
				page.retired = true;
				evict(page);
				for (int i = 0; i < page.mappings.size(); i++) {
					page.mappings.get(i).page = null;
					page.mappings.get(i).accessible = false;
				}
			}
		}
		finally {
			dropRetired();
		}
	}

	/** It allocates nothing, since a full Java heap may have cut the retiring short. */
	private void dropRetired() {
		int kept = 0;
		for (int i = 0; i < this.all.size(); i++) {
			if (!this.all.get(i).retired) {
				this.all.set(kept++, this.all.get(i));
			}
		}
		while (this.all.size() > kept) {
			this.all.remove(this.all.size() - 1);
		}
	}

	/** Changes nothing if it fails. */
	private void depart(Departure departure) {
		try {
			this.departures.add(departure);
		}
		catch (OutOfMemoryError ex) {
			this.departures.remove(departure);
			throw ex;
		}
		for (int i = 0; i < departure.slots.size(); i++) {
			departure.slots.get(i).leaving = true;
		}
		this.retiredBytes += departure.bytes;
	}

	boolean hasRetired() {
		return !this.departures.isEmpty();
	}

	boolean hasRetiredMappings() {
		return this.departures.stream().anyMatch((departure) -> !departure.mappings.isEmpty());
	}

	List<Retired> retired() {
		return this.departures.stream()
			.map((departure) -> new Retired(departure.bytes, () -> free(departure), () -> forget(departure)))
			.toList();
	}

	private void free(Departure departure) {
		this.context.run((driver) -> {
			while (!departure.mappings.isEmpty()) {
				driver.unmap(departure.mappings.getLast(), departure.bytes);
				departure.mappings.removeLast();
			}
			driver.releasePage(departure.handle);
		});
	}

	private void forget(Departure departure) {
		departure.slots.forEach((slot) -> slot.range.reset(slot));
		this.departures.remove(departure);
		this.retiredBytes -= departure.bytes;
		addReserved(-departure.bytes);
	}

	private void addReserved(long bytes) {
		long before = this.reserved;
		this.reserved = before + bytes;
	}

	/** Releases a page that no work uses, at any of its addresses. */
	void release(Page page) {
		evict(page);
		while (!page.mappings.isEmpty()) {
			unmap(page.mappings.get(page.mappings.size() - 1));
		}
		this.context.run((driver) -> driver.releasePage(page.handle));
		this.all.remove(this.all.lastIndexOf(page));
		addReserved(-this.size);
	}

	private void unmap(Slot slot) {
		Page page = slot.page;
		if (page != null) {
			this.context.run((driver) -> driver.unmap(slot.address, this.size));
			page.mappings.remove(slot);
			slot.page = null;
			slot.accessible = false;
		}
	}

	/** A retired page of either kind, and the addresses at which it is still mapped. */
	private static final class Departure {

		private final long handle;

		private final long bytes;

		private final List<Slot> slots;

		private final Deque<Long> mappings;

		Departure(long handle, long bytes, List<Slot> slots, List<Long> mappings) {
			this.handle = handle;
			this.bytes = bytes;
			this.slots = slots;
			this.mappings = new ArrayDeque<>(mappings);
		}

	}

}
