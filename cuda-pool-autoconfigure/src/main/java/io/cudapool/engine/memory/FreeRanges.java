package io.cudapool.engine.memory;

import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;

import io.cudapool.error.Internal;

/**
 * The free parts of one piece of memory, cut by first fit. Its user guards it. A call
 * that meets a full Java heap changes nothing.
 */
@Internal
public final class FreeRanges {

	private final long size;

	/** Sizes by offset. */
	private final NavigableMap<Long, Long> free = new TreeMap<>();

	public FreeRanges(long size) {
		this.size = size;
		this.free.put(0L, size);
	}

	/** The offset of a range of that many bytes, now taken; or -1. */
	public long cut(long bytes) {
		for (Map.Entry<Long, Long> range : this.free.entrySet()) {
			if (range.getValue() >= bytes) {
				return take(range.getKey(), range.getValue(), bytes);
			}
		}
		return -1;
	}

	private long take(Long offset, long length, long bytes) {
		if (length > bytes) {
			this.free.put(offset + bytes, length - bytes);
		}
		this.free.remove(offset);
		return offset;
	}

	public void giveBack(long offset, long bytes) {
		Long end = offset + bytes;
		long length = bytes + this.free.getOrDefault(end, 0L);
		Map.Entry<Long, Long> below = this.free.floorEntry(offset);
		this.free.merge((below != null && below.getKey() + below.getValue() == offset) ? below.getKey() : offset,
				length, Long::sum);
		this.free.remove(end);
	}

	public boolean isAllFree() {
		return this.free.getOrDefault(0L, 0L) == this.size;
	}

}
