package io.cudapool;

/**
 * An immutable snapshot of one kind of memory. Counts and peaks run from the last reset.
 * Like every stats type it is not for implementing, and may gain methods.
 */
public interface MemoryStats {

	/** The cap on reserved bytes. */
	long limitBytes();

	/**
	 * The bytes held from the driver. {@code nvidia-smi} shows these plus the context.
	 */
	long reservedBytes();

	/** The bytes in open buffers, each rounded up to 256. */
	long usedBytes();

	/** Reserved less used. */
	default long cachedBytes() {
		return reservedBytes() - usedBytes();
	}

	/** Sampled when a stream's cache cannot serve a request, and when stats are read. */
	long peakUsedBytes();

	long peakReservedBytes();

	/** The requests served from memory that was reserved and mapped already. */
	long hits();

	/** The requests that had to create or map memory. */
	long misses();

	/** The requests that failed, for want of memory or on an error. */
	long failures();

	/** The requests that are waiting for memory now. */
	int waiting();

	/**
	 * The share of the reserved bytes, from 0 to 1, that is free but cannot be moved or
	 * given back, because it lies in a page or segment with used bytes.
	 */
	double fragmentation();

}
