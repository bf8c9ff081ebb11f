package io.cudapool.heap;

import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

import org.jspecify.annotations.Nullable;

/**
 * What has left a heap's placement: the bytes, whose they are, and the counts and peaks.
 * Guarded by the heap's lock, though the figures may be read without it.
 */
final class Accounting {

	private final StreamCaches caches;

	private long taken;

	/**
	 * The part of the taken and reserved bytes that lies in pages which others keep.
	 */
	private volatile long aside;

	private long hits;

	private long misses;

	private long peakUsed;

	private long peakReserved;

	/** Taken blocks by address. Built on first need, as most programs never ask. */
	private @Nullable Map<Long, Block> index;

	/** Copied on write. */
	private HeapListener[] listeners = {};

	Accounting(StreamCaches caches) {
		this.caches = caches;
	}

	long taken() {
		return this.taken;
	}

	long aside() {
		return this.aside;
	}

	long used() {
		return Math.max(0, this.taken - this.caches.cachedBytes());
	}

	long peakUsed() {
		return this.peakUsed;
	}

	/** Enters a block that has left the placement. */
	void charge(Block block, StreamCache cache, long requested, @Nullable Quota quota) {
		if (block.cache != cache) {
			block.cache = cache;
		}
		if (block.quota != quota) {
			block.quota = quota;
		}
		block.requested = requested;
		this.taken += block.size;
		if (quota != null) {
			quota.charge(block.size);
		}
		if (this.index != null || this.listeners.length > 0) {
			announce(block, true);
		}
	}

	/** Never fails for want of Java heap, since the block has changed hands already. */
	private void announce(Block block, boolean taken) {
		try {
			if (this.index != null && taken) {
				this.index.put(block.address, block);
			}
			else if (this.index != null) {
				this.index.remove(block.address);
			}
			for (HeapListener listener : this.listeners) {
				if (taken) {
					listener.taken(block);
				}
				else {
					listener.given(block);
				}
			}
		}
		catch (OutOfMemoryError ex) {
			this.index = null;
		}
	}

	/** Starts the hold on a charged block that is ready for use. */
	void handOut(Block block, boolean miss) {
		if (miss) {
			this.misses++;
		}
		else {
			this.hits++;
		}
		block.nextGeneration();
		if (this.taken > this.peakUsed) {
			this.peakUsed = Math.max(this.peakUsed, used());
		}
	}

	void discharge(Block block) {
		block.uncacheable = false;
		this.taken -= block.size;
		if (block.quota != null) {
			block.quota.charge(-block.size);
		}
		if (this.index != null || this.listeners.length > 0) {
			announce(block, false);
		}
	}

	/** Negative bytes are taken back. */
	void setAside(long bytes, Quota quota) {
		long before = this.aside;
		this.aside = before + bytes;
		this.taken += bytes;
		quota.charge(bytes);
		this.peakUsed = Math.max(this.peakUsed, used());
	}

	void noteReserved(long reserved) {
		this.peakReserved = Math.max(this.peakReserved, reserved);
	}

	void addCounts(long moreHits, long moreMisses) {
		this.hits += moreHits;
		this.misses += moreMisses;
	}

	void resetPeaks(long reserved) {
		this.peakUsed = used();
		this.peakReserved = reserved;
	}

	/** {@code exact} says that the caller holds the lock. */
	HeapUsage usage(long reserved, long freeBlocks, long stranded, boolean exact) {
		long used = used();
		if (exact) {
			this.peakUsed = Math.max(this.peakUsed, used);
		}
		return new HeapUsage(reserved, Math.min(used, reserved), Math.max(this.peakReserved, reserved),
				Math.max(this.peakUsed, used), this.hits + this.caches.hits(), this.misses, freeBlocks, stranded);
	}

	/** The taken block that starts at an address, if there is one. */
	@Nullable Block takenAt(long address, Placement placement) {
		if (this.index == null) {
			Map<Long, Block> all = new HashMap<>();
			placement.forEach((block, start, end) -> {
				if (block.isTaken()) {
					all.put(block.address, block);
				}
			});
			this.index = all;
		}
		return this.index.get(address);
	}

	void addListener(HeapListener listener) {
		this.listeners = Arrays.copyOf(this.listeners, this.listeners.length + 1);
		this.listeners[this.listeners.length - 1] = listener;
	}

	/** Returns whether the listener was there. */
	boolean removeListener(HeapListener listener) {
		int before = this.listeners.length;
		this.listeners = Arrays.stream(this.listeners)
			.filter((other) -> other != listener)
			.toArray(HeapListener[]::new);
		return this.listeners.length < before;
	}

	/** Forgets the taken bytes, when the heap closes. */
	void clear() {
		this.taken = 0;
		this.aside = 0;
	}

}
