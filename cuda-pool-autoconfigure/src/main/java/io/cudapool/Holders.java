package io.cudapool;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;

/**
 * Running totals of a pool's labelled and long-lived bytes, so that a refusal can name
 * who holds the memory without walking the heap.
 */
final class Holders {

	private static final int NAMED = 5;

	private final Map<String, Long> bytesByLabel = new ConcurrentHashMap<>();

	private final AtomicLong longLivedBytes = new AtomicLong();

	void label(Lease lease, long size, String label) {
		synchronized (lease) {
			count(lease, -size);
			lease.label = label;
			count(lease, size);
		}
	}

	void markLongLived(Lease lease, long size) {
		synchronized (lease) {
			count(lease, -size);
			lease.longLived = true;
			count(lease, size);
		}
	}

	void forget(Lease lease, long size) {
		count(lease, -size);
	}

	private void count(Lease lease, long bytes) {
		if (lease.disposer != null) {
			return;
		}
		String label = lease.label;
		if (label != null) {
			this.bytesByLabel.merge(label, bytes, (held, change) -> (held + change == 0) ? null : held + change);
		}
		if (lease.longLived) {
			this.longLivedBytes.addAndGet(bytes);
		}
	}

	long longLivedBytes() {
		return this.longLivedBytes.get();
	}

	/** The largest holders, such as {@code 'weights' 2 GiB, unlabelled 10 MiB}. */
	String describe(long usedBytes) {
		Map<String, Long> holders = Map.copyOf(this.bytesByLabel);
		long unlabelled = usedBytes - holders.values().stream().mapToLong(Long::longValue).sum();
		String named = holders.entrySet()
			.stream()
			.sorted(Map.Entry.<String, Long>comparingByValue().reversed())
			.limit(NAMED)
			.map((holder) -> quote(holder.getKey()) + " " + MemorySize.format(holder.getValue()))
			.collect(Collectors.joining(", "));
		if (unlabelled <= 0) {
			return named.isEmpty() ? "none" : named;
		}
		return named + (named.isEmpty() ? "" : ", ") + "unlabelled " + MemorySize.format(unlabelled);
	}

	/** Quotes a user's text so that it cannot start a log line of its own. */
	static String quote(String text) {
		return "'" + text.replaceAll("[\\p{Cc}\\p{Zl}\\p{Zp}]", " ") + "'";
	}

}
