package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * One heap's physical pages and their mappings. Each driver call is recorded only once it
 * has succeeded. The caller sees to it that no queued work uses what is unmapped. Guarded
 * by the heap's lock.
 */
final class Pages {

	private static final int RECIPROCAL_BITS = 33;

	final long size;

	final List<Page> all = new ArrayList<>();

	/** How many have a taken block in them. */
	int occupied;

	/** Orders the slots' uses. */
	long clock;

	/** The size is an odd number of units of this many bits: 1, or 3 for 12 MiB. */
	private final int unitShift;

	private final long reciprocal;

	private final DeviceContext context;

	private final Map<Integer, Integer> peerAccess;

	private long searches;

	private volatile long reserved;

	Pages(DeviceContext context, long size, Map<Integer, Integer> peerAccess) {
		this.context = context;
		this.size = size;
		this.unitShift = Long.numberOfTrailingZeros(size);
		this.reciprocal = ((1L << RECIPROCAL_BITS) - 1) / (size >>> this.unitShift) + 1;

		this.peerAccess = peerAccess;
	}

	long reserved() {
		return this.reserved;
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
		Page page = new Page(this.context.call((driver) -> driver.createPage(device, this.size)));
		this.all.add(page);
		this.reserved = this.all.size() * this.size;
		return page;
	}

	/** Maps a page at a slot that is no page's home. */
	void map(Slot slot, Page page) {
		unmap(slot);
		this.context.run((driver) -> driver.map(slot.address, this.size, page.handle));
		slot.page = page;
		page.mappings.add(slot);
	}

	/** One call for several slots would cost as much as one for each. */
	void grantAccess(Slot slot) {
		if (!slot.accessible) {
			this.context.run((driver) -> {
				driver.setAccess(slot.address, this.size, this.context.device().id(), Cuda.ACCESS_READ_WRITE);
				this.peerAccess.forEach((peer, access) -> driver.setAccess(slot.address, this.size, peer, access));
			});
			slot.accessible = true;
		}
	}

	/** Releases a page that no work uses, at any of its addresses. */
	void release(Page page) {
		evict(page);
		while (!page.mappings.isEmpty()) {
			unmap(page.mappings.get(page.mappings.size() - 1));
		}
		this.context.run((driver) -> driver.releasePage(page.handle));
		this.all.remove(this.all.lastIndexOf(page));
		this.reserved = this.all.size() * this.size;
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

}
