package io.cudapool;

import java.time.Duration;
import java.util.List;

import io.cudapool.engine.memory.Leak;
import org.jspecify.annotations.Nullable;

/**
 * A report that the pool made.
 *
 * @param id tells the buffer from every other, including later ones at its address
 */
record SuspectedLeak(long id, String kind, long address, long sizeBytes, boolean collected, Duration age,
		@Nullable String label, List<StackTraceElement> allocatedAt) implements LeakReport {

	static LeakReport of(Leak leak) {
		return new SuspectedLeak(leak.id(), leak.kind(), leak.address(), leak.sizeBytes(), leak.collected(), leak.age(),
				leak.label(), leak.allocatedAt());
	}

}
