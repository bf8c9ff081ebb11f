package io.cudapool.typed;

import java.util.Map;

import io.cudapool.MemorySize;

/**
 * An immutable snapshot of a {@link CachingAllocator}. Hits and misses are its own
 * requests since the last reset, without the empty ones. The cached figures are those of
 * all the pools that have not failed, whoever freed the memory.
 */
public final class CachingStats {

	private final Map<ElementType<?>, Long> hits;

	private final Map<ElementType<?>, Long> misses;

	private final long cachedBytes;

	private final long cachedBuffers;

	CachingStats(Map<ElementType<?>, Long> hits, Map<ElementType<?>, Long> misses, long cachedBytes,
			long cachedBuffers) {
		this.hits = Map.copyOf(hits);
		this.misses = Map.copyOf(misses);
		this.cachedBytes = cachedBytes;
		this.cachedBuffers = cachedBuffers;
	}

	/** The requests served from memory that was reserved and mapped already. */
	public long hits() {
		return this.hits.values().stream().mapToLong(Long::longValue).sum();
	}

	public long hits(ElementType<?> type) {
		return this.hits.getOrDefault(type, 0L);
	}

	/** The requests that had to create or map memory. */
	public long misses() {
		return this.misses.values().stream().mapToLong(Long::longValue).sum();
	}

	public long misses(ElementType<?> type) {
		return this.misses.getOrDefault(type, 0L);
	}

	/** The bytes that the pools hold free. */
	public long cachedBytes() {
		return this.cachedBytes;
	}

	/**
	 * How many pieces the cached bytes are in. Free neighbours merge, and the driver's
	 * pool shows none.
	 */
	public long cachedBuffers() {
		return this.cachedBuffers;
	}

	@Override
	public String toString() {
		return "hits=" + hits() + ", misses=" + misses() + ", cached=" + MemorySize.format(this.cachedBytes) + " in "
				+ this.cachedBuffers + " buffers";
	}

}
