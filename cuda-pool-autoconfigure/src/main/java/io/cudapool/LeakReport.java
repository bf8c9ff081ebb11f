package io.cudapool;

import java.time.Duration;
import java.util.List;

import org.jspecify.annotations.Nullable;

/**
 * An open buffer that looks leaked. Its memory is never handed to anyone else, because
 * its address may still be in use; {@link DevicePool#free(LeakReport)} takes it back.
 */
public interface LeakReport {

	/**
	 * The kind of memory: {@code device}, {@code pinned}, {@code managed} or
	 * {@code driver-pool}.
	 */
	default String kind() {
		return "device";
	}

	long address();

	long sizeBytes();

	/**
	 * Whether the buffer was collected unclosed, as opposed to held past the threshold.
	 */
	boolean collected();

	Duration age();

	@Nullable String label();

	/** The stack that allocated it, from the first frame outside the pool. */
	List<StackTraceElement> allocatedAt();

}
