package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;

import io.cudapool.heap.Block.State;

/**
 * The reserved addresses of one arena, as slots. Slots exist only up to the highest one
 * ever considered.
 */
final class AddressRange {

	final Arena arena;

	final Block firstEdge;

	private final long base;

	private final int pageShift;

	private final List<Slot> slots = new ArrayList<>();

	/** One past the highest slot that was ever mapped. */
	int slotsUsed;

	AddressRange(Arena arena, long base, long size, long pageSize) {
		this.arena = arena;
		this.base = base;
		this.pageShift = Long.numberOfTrailingZeros(pageSize);
		this.firstEdge = arena.addList(base, size, State.HOLE);
	}

	/** The index of the slot that holds an address. */
	int indexOf(long address) {
		return (int) ((address - this.base) >>> this.pageShift);
	}

	/** The index of the first slot that starts at or above an address. */
	int indexFrom(long address) {
		return indexOf(address + (1L << this.pageShift) - 1);
	}

	long addressOf(int index) {
		return this.base + ((long) index << this.pageShift);
	}

	Slot slot(int index) {
		while (this.slots.size() <= index) {
			this.slots.add(new Slot(addressOf(this.slots.size())));
		}
		return this.slots.get(index);
	}

}
