package io.cudapool.engine.admission;

import io.cudapool.error.Internal;

/**
 * Memory that the pool can move out of the way by itself, which is tried before any hook.
 */
@Internal
public interface Relief {

	boolean isEmpty();

	/** The bytes that are being moved out of the way. Takes no lock. */
	long leavingBytes();

	/**
	 * Starts to make room, without blocking. Called under the admission's lock.
	 * @return whether some is on its way, so that the waiter should not give up yet
	 */
	boolean makeRoom(Need need);

}
