package io.cudapool.engine.admission;

import java.util.function.LongSupplier;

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

	/**
	 * What else it has one place in, if anything: a model's {@link Lanes}, or the
	 * {@link Spillable} that it is reloading.
	 */
	default @Nullable Object gate() {
		return null;
	}

	/**
	 * Any holding but a spill group itself. Its bytes may change while a request waits.
	 */
	record Of(Object owner, Account account, LongSupplier bytes, boolean isPresumed,
			@Nullable Object gate) implements Holding {
		@Override
		public long heldBytes() {
			return this.bytes.getAsLong();
		}

	}

}
