package io.cudapool.engine.memory;

import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Frees the memory behind a buffer that is not a block of the pool's heap.
 */
@Internal
@FunctionalInterface
public interface Disposer {

	/**
	 * Called once, with no lock held, by the thread that closes the buffer or takes the
	 * last reference off it. Not called once the pool is closed.
	 * @param pending the queued work that may still use the memory
	 */
	void dispose(@Nullable Fence pending);

	/** Whether a call that threw is to be made again later, until one succeeds. */
	default boolean isRepeatable() {
		return false;
	}

}
