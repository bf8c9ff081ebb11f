package io.cudapool.driver.simulated;

import java.util.ArrayList;
import java.util.List;

import io.cudapool.driver.simulated.Ranges.Range;
import org.jspecify.annotations.Nullable;

/**
 * The last writer and the readers since, for each range of one {@link Storage}. Work runs
 * in an order that respects happens-before, so a new access need only be checked against
 * these.
 */
final class History {

	private static final int MIN_PRUNE_SIZE = 256;

	private final Ranges<Users> users = new Ranges<>();

	private int pruneSize = MIN_PRUNE_SIZE;

	/** Notes an access and answers an earlier one that it races with, if any. */
	@Nullable Stamp access(long start, long end, boolean write, Work work) {
		Stamp rival = null;
		for (Range<Users> range : this.users.slice(start, end)) {
			Users before = range.value();
			Stamp writer = (before != null) ? before.writer() : null;
			if (writer != null && !work.follows(writer)) {
				rival = writer;
			}
			List<Stamp> unordered = new ArrayList<>();
			if (before != null) {
				for (Stamp reader : before.readers()) {
					if (!work.follows(reader)) {
						unordered.add(reader);
					}
				}
			}
			if (!write) {
				unordered.add(work.stamp());
				this.users.put(range.start(), range.end(), new Users(writer, unordered));
			}
			else if (!unordered.isEmpty()) {
				rival = unordered.get(0);
			}
		}
		if (write) {
			this.users.put(start, end, new Users(work.stamp(), List.of()));
		}
		return rival;
	}

	boolean needsPruning() {
		return this.users.size() >= this.pruneSize;
	}

	/** Forgets the ranges whose users the host saw end before the given time. */
	void prune(long time) {
		this.users.removeIf((entry) -> (entry.writer() == null || entry.writer().observedBefore(time))
				&& entry.readers().stream().allMatch((reader) -> reader.observedBefore(time)));
		this.pruneSize = 2 * this.users.size() + MIN_PRUNE_SIZE;
	}

	private record Users(@Nullable Stamp writer, List<Stamp> readers) {
	}

}
