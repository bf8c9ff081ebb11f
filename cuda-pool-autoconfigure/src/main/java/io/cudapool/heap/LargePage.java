package io.cudapool.heap;

import java.util.List;

/**
 * One piece of physical memory under many neighbouring slots. The driver maps no part of
 * a page, so it never moves, and a block takes all of it or none. Guarded by the heap's
 * lock; until it is built, only its builder touches the handle and the mapping.
 */
final class LargePage {

	final List<Slot> slots;

	final long address;

	final long bytes;

	long handle;

	boolean created;

	boolean mapped;

	LargePage(List<Slot> slots, long pageSize) {
		this.slots = List.copyOf(slots);
		this.address = slots.get(0).address;
		this.bytes = slots.size() * pageSize;
	}

	boolean isFree() {
		return this.slots.get(0).blocks == 0;
	}

	boolean liesWithin(long start, long end) {
		return this.address >= start && this.address + this.bytes <= end;
	}

}
