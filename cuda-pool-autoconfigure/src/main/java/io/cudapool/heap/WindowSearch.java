package io.cudapool.heap;

import io.cudapool.heap.Block.State;
import org.jspecify.annotations.Nullable;

/**
 * Finds the cheapest place to build a block that no free block is large enough for.
 * <p>
 * A <i>run</i> is a stretch of free blocks and holes between two taken blocks, and a
 * <i>window</i> is a part of a run as long as the request. Its cost is the driver's time
 * to put a page under each of its slots, and a charge for every page that it uses up. An
 * alias whose page is free is nearly free itself, which is what makes a warm pool fast.
 */
final class WindowSearch {

	// Costs, in microseconds of driver time.

	private static final int MAP = 31;

	private static final int UNMAP = 20;

	private static final int REHOME = 1;

	/** Favours windows that fill partly used pages, which keeps later peaks low. */
	private static final int PAGE_USED = Integer.getInteger("t.used", 40);

	/** Reserved bytes come before time. */
	private static final int PAGE_CREATED = 1 << 16;

	/** An alias that queued work still uses cannot be unmapped. */
	private static final long IMPOSSIBLE = 1L << 40;

	/**
	 * Aliases may spread over this many slots for each page before old ones are reused.
	 */
	private static final int SLOTS_PER_PAGE = Integer.getInteger("t.spread", 4);

	private final AddressRange range;

	private final Readiness readiness;

	private final long search;

	private final long size;

	private final @Nullable Timeline readyFor;

	private final int freePages;

	private final int slotBudget;

	private long bestCost = IMPOSSIBLE;

	private long bestAddress;

	private @Nullable Block bestRun;

	private @Nullable Fence obstacle;

	// The slots [low, high) under consideration, and their sums.

	private int low;

	private int high;

	private long cost;

	private int pagesUsed;

	/**
	 * Prepares a search.
	 * @param search the number that the free pages are marked with
	 * @param readyFor the stream that must not have to wait, or null if it may
	 */
	WindowSearch(AddressRange range, Readiness readiness, long search, long size, @Nullable Timeline readyFor,
			int freePages, int allPages) {
		this.range = range;
		this.readiness = readiness;
		this.search = search;
		this.size = size;
		this.readyFor = readyFor;
		this.freePages = freePages;
		this.slotBudget = Math.max(range.slotsUsed, SLOTS_PER_PAGE * allPages);
	}

	@Nullable Window find() {
		Bins holes = this.range.arena.holes;
		for (Block hole = holes.first(0); hole != null; hole = holes.after(hole)) {
			Block first = isOpen(hole.previous) ? hole.previous : hole;
			// A run is scanned from its first hole only.
			if (first.previous.state != State.HOLE) {
				Block last = hole;
				while (isOpen(last.next)) {
					last = last.next;
				}
				if (last.end() - first.address >= this.size) {
					scan(first, last.end());
				}
			}
		}
		Block anchor = this.bestRun;
		if (anchor == null) {
			return null;
		}
		while (anchor.state == State.FREE || anchor.state == State.HOLE) {
			anchor = anchor.previous;
		}
		return new Window(anchor, this.bestAddress, this.range.indexOf(this.bestAddress),
				this.range.indexFrom(this.bestAddress + this.size));
	}

	/** The work that ruled windows out. */
	@Nullable Fence obstacle() {
		return this.obstacle;
	}

	private boolean isOpen(Block block) {
		return block.state == State.HOLE || (block.state == State.FREE
				&& (this.readyFor == null || this.range.arena.isReady(block, block.end(), this.readyFor)));
	}

	/** Tries the run's start, each slot boundary in it, and its end. */
	private void scan(Block first, long end) {
		long last = end - this.size;
		long lastWorthTrying = Math.max(first.address, this.range.addressOf(this.range.slotsUsed));
		this.low = this.range.indexOf(first.address);
		this.high = this.low;
		long address = first.address;
		while (address <= lastWorthTrying) {
			slideTo(this.range.indexOf(address), this.range.indexFrom(address + this.size));
			long total = this.cost + (long) this.pagesUsed * PAGE_USED
					+ (long) Math.max(0, this.pagesUsed - this.freePages) * PAGE_CREATED;
			if (total < this.bestCost || (total == this.bestCost && address < this.bestAddress)) {
				this.bestCost = total;
				this.bestAddress = address;
				this.bestRun = first;
			}
			if (address == last) {
				break;
			}
			address = Math.min(last, this.range.addressOf(this.low + 1));
		}
		slideTo(this.high, this.high);
	}

	private void slideTo(int from, int to) {
		for (; this.high < to; this.high++) {
			count(this.high, 1);
		}
		for (; this.low < from; this.low++) {
			count(this.low, -1);
		}
	}

	/** Adds a slot to the sums, or takes it out again. */
	private void count(int index, int sign) {
		Slot slot = this.range.slot(index);
		Page page = slot.page;
		if (page == null) {
			this.cost += (long) sign * ((index < this.slotBudget) ? MAP : 2 * (MAP + UNMAP));
			this.pagesUsed += sign;
		}
		else if (page.freeIn == this.search) {
			// A page serves one slot of the window; any other mapped to it must change.
			boolean contested = ((sign > 0) ? page.inWindow++ : --page.inWindow) > 0;
			if (contested) {
				this.cost += sign * (canUnmapAliases(page) ? MAP + UNMAP : IMPOSSIBLE);
			}
			this.cost += (page.home == slot) ? 0 : (long) sign * REHOME;
			this.pagesUsed += sign;
		}
		else if (page.home != slot) {
			this.cost += sign * (canUnmap(slot) ? MAP + UNMAP : IMPOSSIBLE);
			this.pagesUsed += sign;
		}
	}

	private boolean canUnmapAliases(Page page) {
		for (int i = 0; i < page.mappings.size(); i++) {
			if (!canUnmap(page.mappings.get(i))) {
				return false;
			}
		}
		return true;
	}

	/** Gives one answer for a slot throughout a search, or the sums would drift. */
	private boolean canUnmap(Slot slot) {
		if (slot.fence != null && slot.busyIn != this.search) {
			if (this.readiness.hasEnded(slot.fence)) {
				slot.fence = null;
			}
			else {
				slot.busyIn = this.search;
				this.obstacle = Fence.union(this.obstacle, slot.fence);
			}
		}
		return slot.fence == null;
	}

	/**
	 * Where to build a block.
	 *
	 * @param anchor a block below the window that stays as it is while pages move
	 * @param from the window's first slot
	 * @param to one past its last slot
	 */
	record Window(Block anchor, long address, int from, int to) {
	}

}
