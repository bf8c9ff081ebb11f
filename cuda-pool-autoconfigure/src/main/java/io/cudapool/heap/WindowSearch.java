package io.cudapool.heap;

import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Finds where in the free blocks a request needs the least mapping. A <i>window</i> is a
 * part of a free block as long as the request. Of equal windows the first in the smallest
 * block wins, which keeps the addresses in use compact, and so their mappings useful.
 */
final class WindowSearch {

	// Costs, in microseconds of driver time.

	private static final int MAP = 32;

	private static final int REMAP = 53;

	/** Reserved bytes come before time. */
	private static final int CREATE = 1 << 16;

	private static final long IMPOSSIBLE = 1L << 40;

	private final AddressRange range;

	private final Pages pages;

	private final long search;

	private final long size;

	private final @Nullable Timeline readyFor;

	private final int freePages;

	private long bestCost = IMPOSSIBLE;

	private @Nullable Window best;

	private @Nullable Fence obstacle;

	// The block being scanned, its slots [low, high) under consideration, and their sums.

	private long scan;

	private int low;

	private int high;

	private long cost;

	private int pagesNeeded;

	/**
	 * Prepares a search.
	 * @param search the number that the free pages are marked with
	 * @param readyFor the stream that must not have to wait, or null if it may
	 */
	WindowSearch(AddressRange range, Pages pages, long search, long size, @Nullable Timeline readyFor, int freePages) {
		this.range = range;
		this.pages = pages;
		this.search = search;
		this.size = size;
		this.readyFor = readyFor;
		this.freePages = freePages;
	}

	@Nullable Window find() {
		Bins free = this.range.arena.free;
		for (Block block = free.first(this.size); block != null && this.bestCost > 0; block = free.after(block)) {
			if (block.size >= this.size) {
				scan(block);
			}
		}
		return this.best;
	}

	/** The work that kept aliases from being unmapped. */
	@Nullable Fence obstacle() {
		return this.obstacle;
	}

	/** Tries the block's start, each slot boundary in it, and its end. */
	private void scan(Block block) {
		this.scan = this.pages.nextSearch();
		flagPendingSlots(block);
		long last = block.end() - this.size;
		long lastWorthTrying = Math.max(block.address, this.range.addressOf(this.range.slotsUsed));
		this.low = this.range.indexOf(block.address);
		this.high = this.low;
		long address = block.address;
		while (address <= lastWorthTrying) {
			slideTo(this.range.indexOf(address), this.range.indexFrom(address + this.size));
			long total = this.cost + (long) Math.max(0, this.pagesNeeded - this.freePages) * CREATE;
			if (total < this.bestCost && isWhole(this.low, address) && isWhole(this.high - 1, address)) {
				this.bestCost = total;
				this.best = new Window(block, address, this.low, this.high);
			}
			if (address == last) {
				break;
			}
			address = Math.min(last, this.range.addressOf(this.low + 1));
		}
		slideTo(this.high, this.high);
	}

	/** Whether the window at an address has all of a slot's large page, if any. */
	private boolean isWhole(int index, long address) {
		LargePage page = this.range.slot(index).large;
		return page == null || page.liesWithin(address, address + this.size);
	}

	private void flagPendingSlots(Block block) {
		Readiness readiness = this.range.arena.readiness;
		// Only the slots at its ends hold taken blocks too, and so are no free page's
		// home.
		for (long address : new long[] { block.address, block.end() - 1 }) {
			int index = this.range.indexOf(address);
			if (this.readyFor != null && index < this.range.slotsUsed
					&& !readiness.isReady(this.range.slot(index).inherited, this.readyFor)) {
				this.range.slot(index).unreadyIn = this.scan;
			}
		}
		for (PendingRange pending = block.firstPending; pending != null; pending = pending.next) {
			if (!readiness.isReady(pending, null)) {
				boolean unready = this.readyFor != null && !readiness.isReady(pending, this.readyFor);
				for (int index = this.range.indexOf(pending.start); index < this.range
					.indexFrom(pending.end); index++) {
					Slot slot = this.range.slot(index);
					slot.busyIn = this.scan;
					slot.unreadyIn = unready ? this.scan : slot.unreadyIn;
				}
				this.obstacle = Fence.add(Fence.union(this.obstacle, pending.others), pending.timeline, pending.stamp);
			}
		}
	}

	private void slideTo(int from, int to) {
		count(this.high, to, 1);
		count(this.low, from, -1);
		this.high = Math.max(this.high, to);
		this.low = Math.max(this.low, from);
	}

	/** Untouched slots are all alike, and a very large block has thousands. */
	private void count(int from, int to, int sign) {
		int used = this.range.slotsUsed;
		for (int index = from; index < Math.min(to, used); index++) {
			count(this.range.slot(index), sign);
		}
		int untouched = Math.max(0, to - Math.max(from, used));
		this.pagesNeeded += sign * untouched;
		this.cost += (long) sign * untouched * MAP;
	}

	/** Adds a slot to the sums, or takes it out again. */
	private void count(Slot slot, int sign) {
		this.pagesNeeded += (slot.blocks == 0 && slot.large == null) ? sign : 0;
		this.cost += sign * (costOf(slot, sign) + ((slot.unreadyIn == this.scan) ? IMPOSSIBLE : 0));
	}

	private long costOf(Slot slot, int sign) {
		Page page = slot.page;
		if (page == null) {
			return slot.leaving ? IMPOSSIBLE : (slot.large != null) ? 0 : MAP;
		}
		if (page.freeIn == this.search) {
			// A page serves one slot of the window; any other mapped to it must change.
			boolean contested = ((sign > 0) ? page.inWindow++ : --page.inWindow) > 0;
			return !contested ? 0 : hasBusyAlias(page) ? IMPOSSIBLE : REMAP;
		}
		if (!slot.home) {
			return (slot.busyIn == this.scan) ? IMPOSSIBLE : REMAP;
		}
		return (slot.blocks > 0) ? 0 : IMPOSSIBLE;
	}

	private boolean hasBusyAlias(Page page) {
		for (Slot slot : page.mappings) {
			if (!slot.home && slot.busyIn == this.scan) {
				return true;
			}
		}
		return false;
	}

	/**
	 * Where to build a block.
	 *
	 * @param from the window's first slot
	 * @param to one past its last slot
	 */
	record Window(Block block, long address, int from, int to) {
	}

}
