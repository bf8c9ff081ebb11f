package io.cudapool.engine.base;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

import io.cudapool.error.Internal;

/**
 * What a device's shutdown must close besides its heaps and streams. A closer is added
 * and removed within the driver call that makes or frees its resource. Shutdown waits for
 * such calls, so it frees each resource once.
 */
@Internal
public final class Closers {

	private final Map<Runnable, Phase> all = new ConcurrentHashMap<>();

	public void add(Runnable closer, Phase phase) {
		this.all.put(closer, phase);
	}

	public boolean contains(Runnable closer) {
		return this.all.containsKey(closer);
	}

	/** Returns whether the closer was still there. */
	public boolean remove(Runnable closer) {
		return this.all.remove(closer) != null;
	}

	public List<Runnable> in(Phase phase) {
		return this.all.entrySet()
			.stream()
			.filter((entry) -> entry.getValue() == phase)
			.map(Map.Entry::getKey)
			.toList();
	}

	/** How many resources users have left open. */
	public long leftOpen() {
		return this.all.values()
			.stream()
			.filter((phase) -> phase != Phase.MODELS && phase != Phase.HEAP_POOL && phase != Phase.SPILL_GROUPS
					&& phase != Phase.SPILLED_MEMORY)
			.count();
	}

	/** In the order of closing: each before what it may depend on. */
	public enum Phase {

		/** Sockets and descriptors. They need nothing of the GPU. */
		SHARES, MODELS, GRAPHS, MANAGED_MEMORY,

		/**
		 * Their pages and addresses, and then the host memory that they were spilled to.
		 */
		SPILL_GROUPS, SPILLED_MEMORY,

		IMPORTED_POOLS, POOLS,
		/** The view of the driver's pool behind the heap, which no user closes. */
		HEAP_POOL

	}

}
