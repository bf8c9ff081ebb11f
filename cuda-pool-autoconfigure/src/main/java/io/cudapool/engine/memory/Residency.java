package io.cudapool.engine.memory;

import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Memory that is on the device only while it is held.
 */
@Internal
public interface Residency {

	/** Blocks until the memory is resident, and keeps it so until {@link #release}. */
	void hold();

	/** Ends a hold. The memory still stays until that work has ended. */
	void release(@Nullable Fence work);

	/** Throws if the pool's own writes to it are refused. */
	void requireWritable();

}
