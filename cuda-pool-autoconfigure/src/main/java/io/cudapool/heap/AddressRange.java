package io.cudapool.heap;

import java.util.Arrays;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;

import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * The reserved addresses of one arena, cut into slots, and which pages are at home in
 * them. A slot gets its object on first need, and those of a large page share one.
 * Guarded by the heap's lock.
 */
final class AddressRange implements Backing {

	final Arena arena;

	final Block firstEdge;

	private final Pages pages;

	private final long base;

	private final long end;

	private final long pageSize;

	private @Nullable Slot[] slots = {};

	/**
	 * One past the highest slot that was ever mapped. The rest are <i>untouched</i>.
	 */
	int slotsUsed;

	AddressRange(Arena arena, Pages pages, long base, long size) {
		this.arena = arena;
		this.pages = pages;
		this.base = base;
		this.end = base + size;
		this.pageSize = pages.size;
		this.firstEdge = arena.addList(base, size);
	}

	/** The index of the slot that holds an address. */
	int indexOf(long address) {
		return this.pages.count(address - this.base);
	}

	/** The index of the first slot that starts at or above an address. */
	int indexFrom(long address) {
		return indexOf(address + this.pageSize - 1);
	}

	long addressOf(int index) {
		return this.base + index * this.pageSize;
	}

	Slot slot(int index) {
		Slot slot = (index < this.slots.length) ? this.slots[index] : null;
		if (slot == null) {
			slot = new Slot(this, addressOf(index), 1);
			install(slot);
		}
		return slot;
	}

	/** Puts an object in the place of all the slots that it stands for. */
	void install(Slot slot) {
		int from = indexOf(slot.address);
		int to = from + slot.width;
		if (to > this.slots.length) {
			this.slots = Arrays.copyOf(this.slots, to + 64 + to / 8);
		}
		Arrays.fill(this.slots, from, to, slot);
	}

	/**
	 * Makes a slot with no memory usable again, as single slots if it stood for several.
	 */
	void reset(Slot slot) {
		int from = indexOf(slot.address);
		Arrays.fill(this.slots, from, from + slot.width, null);
	}

	/** The index after a slot, or after the large page that it is part of. */
	int after(int index) {
		Slot slot = slot(index);
		return indexOf(slot.address) + slot.width;
	}

	/** Where a run of slots that have no memory ends, by {@code end} at the latest. */
	int endOfBareRun(int from, int end) {
		for (int index = from; index < Math.min(end, this.slotsUsed); index++) {
			if (!slot(index).isBare()) {
				return index;
			}
		}
		return end;
	}

	/** Looks from the window's far end, so that one bad slot rules out many starts. */
	@Override
	public long firstUsable(long start, long size, long end, Timeline user) {
		long address = start;
		while (address + size <= end) {
			int from = indexOf(address);
			int index = indexOf(address + size - 1);
			if (index >= this.slotsUsed) {
				return NONE;
			}
			long window = 0;
			for (; index >= from; index--) {
				Slot slot = slot(index);
				if (!slot.home) {
					window = (window == 0) ? this.pages.nextSearch() : window;
					if (!canReturn(slot, window, addressOf(from), address + size, user)) {
						break;
					}
				}
				else if (slot.inherited != null && !this.arena.readiness.isReady(slot.inherited, user)) {
					break;
				}
			}
			if (index < from) {
				return address;
			}
			address = addressOf(index + 1);
		}
		return NONE;
	}

	/** Whether an alias can have its page back, for a window of addresses. */
	private boolean canReturn(Slot alias, long window, long start, long end, Timeline user) {
		Page page = alias.page;
		if (page == null || !alias.accessible || !page.isFree() || page.chosenIn == window) {
			return false;
		}
		page.chosenIn = window;
		Slot home = page.home;
		return home == null || ((home.address < start || home.address >= end)
				&& this.arena.readiness.isReady(Pages.workOn(page), user));
	}

	/** The work that the pages under a range bring with them. */
	@Nullable Fence inheritedBy(long address, long size) {
		Fence fence = null;
		for (int index = indexOf(address), last = indexOf(address + size - 1); index <= last; index = after(index)) {
			Slot slot = slot(index);
			if (slot.large == null) {
				fence = Fence.union(fence,
						slot.home ? slot.inherited : Pages.workOn(Objects.requireNonNull(slot.page)));
			}
		}
		return fence;
	}

	@Override
	public void occupy(long address, long size) {
		int first = indexOf(address);
		int last = indexOf(address + size - 1);
		int index = first;
		// This allocates, so it ends before any slot is counted or loses its work.
		while (index <= last) {
			Slot slot = slot(index);
			if (!slot.home && slot.large == null) {
				Pages.bringHome(slot);
			}
			index += slot.width;
		}
		index = first;
		while (index <= last) {
			Slot slot = slot(index);
			if (slot.inherited != null && index > first && index < last) {
				// The block's own stream is behind that work, and the block fills the
				// page.
				slot.inherited = null;
			}
			this.pages.occupied += (slot.blocks++ == 0) ? slot.width : 0;
			index += slot.width;
		}
	}

	@Override
	public void vacate(long address, long size) {
		long now = ++this.pages.clock;
		int index = indexOf(address);
		int last = indexOf(address + size - 1);
		while (index <= last) {
			Slot slot = slot(index);
			slot.lastUse = now;
			this.pages.occupied -= (--slot.blocks == 0) ? slot.width : 0;
			index += slot.width;
		}
	}

	@Override
	public long seamBelow(long address) {
		LargePage page = slot(indexOf(address)).large;
		return (page != null) ? page.address : address;
	}

	@Override
	public long seamAbove(long address) {
		LargePage page = slot(indexOf(address - 1)).large;
		return (page != null) ? page.address + page.bytes : address;
	}

	/** The work that may still use a slot in which no taken block lies. */
	@Nullable Fence workOn(Slot slot) {
		return Fence.union(workOn(slot.address, this.pageSize), slot.inherited);
	}

	/** The work that may still use the addresses of some free, whole slots. */
	@Nullable Fence workOn(long address, long bytes) {
		Bins free = this.arena.free;
		Block block = free.first(bytes);
		while (block != null && (address < block.address || address >= block.end())) {
			block = free.after(block);
		}
		return PendingRanges.within(Objects.requireNonNull(block), address, address + bytes);
	}

	/** How many slots those of the blocks that lie here touch. */
	int slotsUnder(NavigableMap<Long, Long> blocks) {
		int count = 0;
		int next = 0;
		for (Map.Entry<Long, Long> block : blocks.subMap(this.base, this.end).entrySet()) {
			int to = indexFrom(block.getKey() + block.getValue());
			count += to - Math.max(next, indexOf(block.getKey()));
			next = to;
		}
		return count;
	}

	/** The longest block that fits between some others, given so many spare pages. */
	long largestBetween(NavigableMap<Long, Long> blocks, int spare) {
		long largest = 0;
		long start = this.base;
		for (Map.Entry<Long, Long> block : blocks.subMap(this.base, this.end).entrySet()) {
			largest = Math.max(largest, largestIn(start, block.getKey(), spare));
			start = block.getKey() + block.getValue();
		}
		return Math.max(largest, largestIn(start, this.end, spare));
	}

	/**
	 * A gap's ends come with its neighbours' pages, and its whole slots need their own.
	 */
	private long largestIn(long start, long stop, int spare) {
		int from = indexFrom(start);
		int to = indexOf(stop);
		return (to - from <= spare) ? stop - start
				: spare * this.pageSize + Math.max(addressOf(from) - start, stop - addressOf(to));
	}

	/** Visits a taken block, or those stretches of a free one that have pages at home. */
	void visit(Block block, BlockVisitor visitor) {
		long start = block.address;
		int end = Math.min(this.slotsUsed, indexFrom(block.end()));
		for (int index = indexOf(start); index <= end; index++) {
			if (index == end || (!slot(index).home && slot(index).large == null)) {
				long stop = Math.min(block.end(), addressOf(index));
				if (stop > start) {
					visitor.visit(block, start, stop);
				}
				start = addressOf(index + 1);
			}
		}
	}

}
