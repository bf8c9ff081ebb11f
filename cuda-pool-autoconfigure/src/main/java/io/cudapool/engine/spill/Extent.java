package io.cudapool.engine.spill;

import java.util.List;

import io.cudapool.engine.memory.FreeRanges;
import org.jspecify.annotations.Nullable;

/**
 * A part of a group: addresses that it keeps for life, the one page under them while it
 * is resident, and its copy on the host. The table's lock guards the ranges. The rest
 * belongs to whoever moves the group.
 */
final class Extent {

	final long address;

	final long size;

	final FreeRanges ranges;

	/**
	 * 0 when it has none. A page is charged to the group's account for as long as it
	 * exists.
	 */
	volatile long page;

	boolean mapped;

	/** Whether the host store has promised it room. */
	boolean promised;

	long @Nullable [] chunks;

	/** Frees its page and its addresses; among the device's closers. */
	@Nullable Runnable closer;

	Extent(long address, long size) {
		this.address = address;
		this.size = size;
		this.ranges = new FreeRanges(size);
	}

	/** The bytes of those that have a page. */
	static long residentBytes(List<Extent> extents) {
		return extents.stream().filter((extent) -> extent.page != 0).mapToLong((extent) -> extent.size).sum();
	}

	void forgetHostCopy(HostStore store) {
		if (this.promised) {
			store.giveBack(this.size, this.chunks);
			this.promised = false;
			this.chunks = null;
		}
	}

}
