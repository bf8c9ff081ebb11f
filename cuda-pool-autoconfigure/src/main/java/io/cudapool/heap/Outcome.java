package io.cudapool.heap;

import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * How a request that had no ready block ended.
 *
 * @hidden
 */
@Internal
public final class Outcome {

	private final Kind kind;

	private final @Nullable Fence pending;

	private @Nullable Block block;

	public Outcome(Kind kind, @Nullable Block block, @Nullable Fence pending) {
		this.kind = kind;
		this.block = block;
		this.pending = pending;
	}

	/**
	 * A success, to be given its block by {@link #of}. It is made before that is taken,
	 * so that a full Java heap cannot lose the block.
	 */
	static Outcome serving(boolean miss) {
		return new Outcome(miss ? Kind.MISS : Kind.HIT, null, null);
	}

	static Outcome refused(Kind kind) {
		return new Outcome(kind, null, null);
	}

	/** Refused for the given cause, unless there is pending work that might lift it. */
	static Outcome refused(Kind kind, @Nullable Fence pending) {
		return new Outcome((pending != null) ? Kind.PENDING : kind, null, pending);
	}

	Outcome of(Block taken) {
		this.block = taken;
		return this;
	}

	public Kind kind() {
		return this.kind;
	}

	/** The block, unless it was refused. */
	public @Nullable Block block() {
		return this.block;
	}

	/** With {@link Kind#PENDING}, the work to wait for before trying again. */
	public @Nullable Fence pending() {
		return this.pending;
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
