package io.cudapool.heap;

import org.jspecify.annotations.Nullable;

/**
 * One page's worth of addresses. A slot that is mapped to a page whose home is elsewhere
 * is an <i>alias</i>. Guarded by the heap's lock.
 */
final class Slot {

	final long address;

	@Nullable Page page;

	/** Whether access rights have been set since the slot was mapped. */
	boolean accessible;

	/** For an alias, the work that may still use these addresses. */
	@Nullable Fence fence;

	/** The search that found that work still running. */
	long busyIn;

	Slot(long address) {
		this.address = address;
	}

	boolean isHome() {
		return this.page != null && this.page.home == this;
	}

}
