package io.cudapool.engine.memory;

import java.time.Duration;
import java.util.List;
import java.util.stream.Collectors;

import io.cudapool.engine.base.Text;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * An open buffer, as the leak tracker saw it.
 *
 * @param id what {@link LeakTracker#freeWatched} knows it by
 * @param kind such as {@code pinned}
 * @param collected whether nothing can reach it any more
 * @param allocatedAt the stack, from the first frame outside the pool
 */
@Internal
public record Leak(long id, String kind, long address, long sizeBytes, boolean collected, boolean longLived,
		Duration age, @Nullable String label, List<StackTraceElement> allocatedAt) {

	public static final String DEVICE = "device";

	public String describe() {
		return Text.bytes(this.sizeBytes) + (this.kind.equals(DEVICE) ? "" : " of " + this.kind + " memory")
				+ ((this.label != null) ? " labelled " + Text.quote(this.label) : "")
				+ (this.collected ? ", collected unclosed" : ", held for " + this.age.toSeconds() + " s")
				+ ", allocated"
				+ this.allocatedAt.stream()
					.map((frame) -> System.lineSeparator() + "\tat " + frame)
					.collect(Collectors.joining());
	}

}
