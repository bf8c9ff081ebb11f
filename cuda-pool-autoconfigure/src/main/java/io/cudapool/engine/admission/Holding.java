package io.cudapool.engine.admission;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Memory that stays in use for as long as a request waits, such as that of its scope.
 */
@Internal
public interface Holding {

	/** What holds it. Holdings with one owner are the same memory. */
	Object owner();

	Account account();

	/** Its bytes, less those that count as long-lived. */
	long heldBytes();

	/**
	 * Whether it is only presumed to wait with the request, since another thread might
	 * close it.
	 */
	default boolean isPresumed() {
		return false;
	}

	/** The gate of which it has one place, if any. */
	default @Nullable Gate gate() {
		return null;
	}

	/** A place in a gate, with no memory. */
	record AtGate(Object owner, Account account, Gate gate) implements Holding {

		@Override
		public long heldBytes() {
			return 0;
		}

	}

}
