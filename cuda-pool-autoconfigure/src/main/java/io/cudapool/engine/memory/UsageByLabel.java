package io.cudapool.engine.memory;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongSupplier;
import java.util.stream.Collectors;

import io.cudapool.engine.base.Text;
import io.cudapool.error.Internal;

/**
 * Running totals of a pool's labelled bytes, so that a refusal can name who holds the
 * memory without walking the heap.
 */
@Internal
public final class UsageByLabel {

	private static final int NAMED = 5;

	private final Map<String, Long> totals = new ConcurrentHashMap<>();

	/** Memory that comes and goes too often for its blocks to carry their label. */
	final Map<LongSupplier, String> unmarked = new ConcurrentHashMap<>();

	private final KeptMemory kept;

	public UsageByLabel(KeptMemory kept) {
		this.kept = kept;
	}

	void label(Lease lease, long size, String label) {
		synchronized (lease) {
			forget(lease, size);
			lease.label = label;
			count(lease, size);
		}
	}

	void forget(Lease lease, long size) {
		count(lease, -size);
		lease.label = null;
	}

	private void count(Lease lease, long bytes) {
		String label = lease.label;
		if (lease.disposer == null && label != null && bytes != 0) {
			this.totals.merge(label, bytes, (held, change) -> (held + change == 0) ? null : held + change);
		}
	}

	long bytesOf(String label) {
		return this.totals.getOrDefault(label, 0L);
	}

	/** The bytes by label. Buffers may come and go while they are copied. */
	public Map<String, Long> totals() {
		Map<String, Long> all = new HashMap<>(this.totals);
		this.kept.addTo(all);
		this.unmarked.forEach((bytes, label) -> all.merge(label, bytes.getAsLong(), Long::sum));
		all.values().removeIf((bytes) -> bytes == 0);
		return all;
	}

	/** The largest holders, such as {@code 'weights' 2 GiB, unlabelled 10 MiB}. */
	public String describe(long usedBytes) {
		Map<String, Long> holders = totals();
		long unlabelled = usedBytes - holders.values().stream().mapToLong(Long::longValue).sum();
		String named = holders.entrySet()
			.stream()
			.sorted(Map.Entry.<String, Long>comparingByValue().reversed())
			.limit(NAMED)
			.map((holder) -> Text.quote(holder.getKey()) + " " + Text.bytes(holder.getValue()))
			.collect(Collectors.joining(", "));
		if (unlabelled <= 0) {
			return named.isEmpty() ? "none" : named;
		}
		return named + (named.isEmpty() ? "" : ", ") + "unlabelled " + Text.bytes(unlabelled);
	}

}
