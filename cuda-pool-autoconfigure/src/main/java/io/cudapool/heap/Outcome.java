package io.cudapool.heap;

import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * How a request that had no ready block ended.
 *
 * @param block the block, unless it was refused
 * @param pending with {@link Kind#PENDING}, the work to wait for before trying again
 * @hidden
 */
@Internal
public record Outcome(Kind kind, @Nullable Block block, @Nullable Fence pending) {

	static Outcome served(Block block, boolean miss) {
		return new Outcome(miss ? Kind.MISS : Kind.HIT, block, null);
	}

	static Outcome refused(Kind kind) {
		return new Outcome(kind, null, null);
	}

	/** Refused for the given cause, unless there is pending work that might lift it. */
	static Outcome refused(Kind kind, @Nullable Fence pending) {
		return new Outcome((pending != null) ? Kind.PENDING : kind, null, pending);
	}

	public enum Kind {

		HIT,

		/** Served by creating or mapping memory. */
		MISS,

		/** Taken bytes and the request together pass the limit. */
		LIMIT,

		QUOTA,

		/** Enough bytes are free, but they share pages or segments with taken ones. */
		FRAGMENTED,

		/** Memory would be free if queued GPU work had ended. */
		PENDING,

		/**
		 * Slow driver calls are due, as when memory is on its way back. With the heap's
		 * lock let go, call {@link Heap#finishReleases} and try again.
		 */
		RELEASING,

		/** The driver ran out below the limit. */
		DRIVER,

		/** The cache's stream is closed or capturing, or the heap is closed. */
		DETACHED

	}

}
