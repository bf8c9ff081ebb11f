package io.cudapool.trace;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * Numbers a log's streams in the order of their first use. The per-thread default stream
 * is one stream for each thread. If that makes too many, it is one stream for all of
 * them, from the start of the log.
 */
final class LogStreams {

	/** {@code cudaStreamPerThread}. */
	static final long PER_THREAD = 0x2;

	private final AllocationLog.Builder log;

	private Map<Key, Integer> indexes = new LinkedHashMap<>();

	private boolean shared;

	LogStreams(AllocationLog.Builder log) {
		this.log = log;
	}

	int indexOf(long handle, String thread) {
		Key key = new Key(handle, (handle == PER_THREAD && !this.shared) ? thread : "");
		Integer known = this.indexes.get(key);
		if (known != null) {
			return known;
		}
		if (this.indexes.size() == AllocationLog.MAX_STREAMS && !this.shared) {
			share();
			return indexOf(handle, thread);
		}
		return add(this.indexes, key);
	}

	/** Whether there were too many streams to give each thread its own. */
	boolean shared() {
		return this.shared;
	}

	private void share() {
		Map<Key, Integer> merged = new HashMap<>();
		this.log.renumberStreams(
				this.indexes.keySet().stream().mapToInt((key) -> add(merged, new Key(key.handle, ""))).toArray());
		this.indexes = merged;
		this.shared = true;
	}

	private static int add(Map<Key, Integer> indexes, Key key) {
		return indexes.computeIfAbsent(key, (first) -> indexes.size());
	}

	private record Key(long handle, String thread) {
	}

}
