package io.cudapool.heap;

import io.cudapool.error.Internal;

/**
 * How far the emptying of a heap's caches goes. Each includes those before it.
 *
 * @hidden
 */
@Internal
public enum Reach {

	/** The caches that are emptied before the heap grows. */
	BEFORE_GROWTH,

	/**
	 * All that hold freed blocks. Some keep their small ones while the heap can grow,
	 * since caches that work side by side would otherwise take them from each other for
	 * ever.
	 */
	FREED,

	/** Also those whose blocks count as used, and go back only when memory is wanted. */
	ALL;

	boolean includes(Reach other) {
		return compareTo(other) >= 0;
	}

}
