package io.cudapool.heap;

import io.cudapool.error.Internal;

/**
 * A heap's figures at one moment. Hits and misses count from its start.
 *
 * @param freeBlocks the free and cached blocks
 * @param stranded the free bytes that share a page or a segment with taken ones
 * @hidden
 */
@Internal
public record HeapUsage(long reserved, long used, long peakReserved, long peakUsed, long hits, long misses,
		long freeBlocks, long stranded) {
}
