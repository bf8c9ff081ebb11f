package io.cudapool.heap;

import org.jspecify.annotations.Nullable;

/**
 * One piece of physical memory under many neighbouring slots, for which one {@link Slot}
 * stands. The driver maps no part of a page, so it never moves, and a block takes all of
 * it or none. Guarded by the heap's lock; until it is built, only its builder touches the
 * handle and the mapping.
 * <p>
 * A <i>single</i> one has one slot, and becomes an ordinary page once it is built.
 */
final class LargePage {

	final Slot slot;

	final long address;

	final long bytes;

	/** What a single one becomes. */
	final @Nullable Page ordinary;

	long handle;

	boolean created;

	/** Also read by a thread that opens the pages to a peer. */
	volatile boolean mapped;

	LargePage(AddressRange range, int from, int to) {
		this.address = range.addressOf(from);
		this.bytes = range.addressOf(to) - this.address;
		this.slot = new Slot(range, this.address, to - from);
		this.ordinary = (to - from == 1) ? new Page() : null;
	}

	boolean isFree() {
		return this.slot.blocks == 0;
	}

	boolean liesWithin(long start, long end) {
		return this.address >= start && this.address + this.bytes <= end;
	}

}
