package io.cudapool.heap;

import java.util.Arrays;
import java.util.function.Consumer;
import java.util.function.ToLongFunction;

/**
 * The caches that cache for one heap. While caching is <i>suspended</i> they are all
 * empty and closed. The heap's lock guards every change; the sums can be read without it.
 */
@SuppressWarnings("EnumOrdinal")
final class StreamCaches {

	/** How many caches, besides its own, a large request looks into. */
	private static final int VISITED = 8;

	private final Consumer<Block> heap;

	/** Copied on write. */
	private volatile StreamCache[] all = {};

	/** Copied on write. */
	private volatile OuterCache[] outer = {};

	private int nextVisited;

	/** For each reach, how many suspensions include it. */
	private final int[] suspensions = new int[Reach.values().length];

	/** {@code heap} takes the blocks that leave a cache. */
	StreamCaches(Consumer<Block> heap) {
		this.heap = heap;
	}

	void add(StreamCache cache) {
		cache.detached = false;
		StreamCache[] more = Arrays.copyOf(this.all, this.all.length + 1);
		more[more.length - 1] = cache;
		this.all = more;
		drain(cache);
	}

	void add(OuterCache cache) {
		OuterCache[] more = Arrays.copyOf(this.outer, this.outer.length + 1);
		more[more.length - 1] = cache;
		this.outer = more;
		cache.setOpen(isOpen(cache));
	}

	void remove(StreamCache cache) {
		cache.detached = true;
		drain(cache);
		this.all = Arrays.stream(this.all).filter((other) -> other != cache).toArray(StreamCache[]::new);
	}

	void remove(OuterCache cache) {
		cache.setOpen(false);
		cache.drain();
		this.outer = Arrays.stream(this.outer).filter((other) -> other != cache).toArray(OuterCache[]::new);
	}

	void suspend(Reach reach) {
		count(reach, 1);
	}

	void resume(Reach reach) {
		count(reach, -1);
	}

	private void count(Reach reach, int change) {
		boolean switched = false;
		for (int i = 0; i <= reach.ordinal(); i++) {
			this.suspensions[i] += change;
			switched |= this.suspensions[i] == Math.max(0, change);
		}
		if (switched) {
			drain(reach);
		}
	}

	private boolean isOpen(OuterCache cache) {
		return this.suspensions[cache.reach().ordinal()] == 0;
	}

	/** Whether any cache stays when the heap grows. */
	boolean anyOutlastsGrowth() {
		for (OuterCache cache : this.outer) {
			if (cache.reach() != Reach.BEFORE_GROWTH) {
				return true;
			}
		}
		return false;
	}

	/** Empties a cache, and opens or closes it as the heap's state asks. */
	void drain(StreamCache cache) {
		cache.drain(this.suspensions[0] == 0 && !cache.detached, this.heap);
	}

	void drainAll() {
		drain(Reach.ALL);
	}

	/** Those beyond the reach give up only their large blocks. */
	void drain(Reach reach) {
		for (StreamCache cache : this.all) {
			drain(cache);
		}
		for (OuterCache cache : this.outer) {
			if (reach.includes(cache.reach())) {
				cache.setOpen(isOpen(cache));
				cache.drain();
			}
			else {
				cache.drainLarge();
			}
		}
	}

	/** Leaves no block held that its user has freed. */
	void drainOuter() {
		for (OuterCache cache : this.outer) {
			cache.drain();
		}
	}

	/**
	 * Lets best fit see the large blocks that caches hold, at a cost that stays bounded.
	 */
	void drainLarge(StreamCache own) {
		own.drainLarge(this.heap);
		StreamCache[] caches = this.all;
		for (int left = Math.min(VISITED, caches.length); left > 0; left--) {
			this.nextVisited = (this.nextVisited + 1 < caches.length) ? this.nextVisited + 1 : 0;
			caches[this.nextVisited].drainLarge(this.heap);
		}
	}

	long cachedBytes() {
		return sum(StreamCache::cachedBytes, OuterCache::cachedBytes);
	}

	long cachedBytes(Quota quota) {
		return sum((cache) -> cache.cachedBytes(quota), (cache) -> (cache.quota() == quota) ? cache.cachedBytes() : 0);
	}

	long cachedBlocks() {
		return sum(StreamCache::cachedBlocks, OuterCache::cachedBlocks);
	}

	long hits() {
		return sum(StreamCache::hits, OuterCache::hits);
	}

	private long sum(ToLongFunction<StreamCache> figure, ToLongFunction<OuterCache> outerFigure) {
		long sum = 0;
		for (StreamCache cache : this.all) {
			sum += figure.applyAsLong(cache);
		}
		for (OuterCache cache : this.outer) {
			sum += outerFigure.applyAsLong(cache);
		}
		return sum;
	}

}
