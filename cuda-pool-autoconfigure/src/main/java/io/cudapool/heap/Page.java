package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;

import org.jspecify.annotations.Nullable;

/**
 * A piece of physical memory. It may be mapped at several slots, but blocks are handed
 * out at only one of them, its <i>home</i>. Guarded by the heap's lock.
 */
final class Page {

	final long handle;

	final List<Slot> mappings = new ArrayList<>(2);

	/** Null between two homes. */
	@Nullable Slot home;

	/** While the page has no home, the work that may still use it. */
	@Nullable Fence fence;

	// The rest is scratch space of one search.

	/** The search that found the page wholly free, and fit for its stream. */
	long freeIn;

	/** The free block that held it then. */
	@Nullable Block block;

	/** The search that chose the page for its window. */
	long chosenIn;

	/** Whether it is to give up its home. */
	boolean leaving;

	/** How many slots of the window under consideration are mapped to it. */
	int inWindow;

	Page(long handle) {
		this.handle = handle;
	}

}
