package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;

import org.jspecify.annotations.Nullable;

/**
 * A piece of physical memory. It may be mapped at several slots, but blocks lie in only
 * one of them, its <i>home</i>. Guarded by the heap's lock.
 */
final class Page {

	long handle;

	boolean retired;

	final List<Slot> mappings = new ArrayList<>(2);

	/** Null before its first use and after its last, when no work uses it. */
	@Nullable Slot home;

	// The rest is scratch space of one search.

	/** The search that found the page free, and fit for its stream. */
	long freeIn;

	/** The search that chose the page for its window. */
	long chosenIn;

	/** How many slots of the window under consideration are mapped to it. */
	int inWindow;

	boolean isFree() {
		return this.home == null || this.home.blocks == 0;
	}

	long lastUse() {
		return (this.home != null) ? this.home.lastUse : 0;
	}

}
