package io.cudapool.heap;

import io.cudapool.error.Internal;

/**
 * Sees every block that leaves or enters a heap, in order, under the heap's lock.
 *
 * @hidden
 */
@Internal
public interface HeapListener {

	void taken(Block block);

	void given(Block block);

}
