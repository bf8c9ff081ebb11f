package io.cudapool.heap;

import java.util.function.Supplier;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Freed blocks that a guest keeps on its own side. They stay held until they are handed
 * back, but the heap treats them as cached: they do not count as used, and come back
 * whenever the streams' caches are drained.
 * <p>
 * The figures may be read under any lock, or none.
 *
 * @hidden
 */
@Internal
public interface OuterCache {

	/** Says whether it may keep and reuse blocks. Called under the heap's lock. */
	void setOpen(boolean open);

	/** Hands every block to {@link Heap#takeBack}. Called under the heap's lock. */
	void drain();

	/** The least that empties it. */
	Reach reach();

	/** As {@link #drain}, for the large blocks alone. */
	void drainLarge();

	/** What its blocks are charged to. */
	Quota quota();

	long cachedBytes();

	long cachedBlocks();

	long hits();

	/** The heap, as such a cache uses it. */
	interface Host {

		void attach(OuterCache cache);

		/** Empties a cache, and forgets it. */
		void detach(OuterCache cache);

		<T extends @Nullable Object> T locked(Supplier<T> action);

		/**
		 * Ends the hold on a block that only its home stream used. The caller has the
		 * lock.
		 */
		void takeBack(StreamCache home, Block block, long generation);

	}

}
