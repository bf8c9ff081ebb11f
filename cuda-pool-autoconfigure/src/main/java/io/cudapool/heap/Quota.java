package io.cudapool.heap;

import io.cudapool.error.Internal;

/**
 * An account that blocks are charged to from when they leave the heap until they return.
 * A cached block stays charged and serves only the same account, so a hit needs no
 * bookkeeping. Called under the heap's lock.
 *
 * @hidden
 */
@Internal
public interface Quota {

	boolean admits(long bytes);

	/** The quota that this one's bytes count for in the end. Needs no lock. */
	default Quota payer() {
		return this;
	}

	/** Charges bytes, or refunds them when negative. */
	void charge(long bytes);

}
