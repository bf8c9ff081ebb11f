package io.cudapool.engine.admission;

import java.util.function.LongSupplier;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Memory that stays in use for as long as a request waits, such as that of its scope.
 *
 * @param owner what holds it. Holdings with one owner are the same memory.
 * @param bytes less those that count as long-lived. They may change during the wait.
 * @param isPresumed whether another thread might close it, and not wait with the request
 * @param gate what else it has one place in, if anything: a model's {@link Lanes}, or the
 * {@link Spillable} that it is reloading
 */
@Internal
public record Holding(Object owner, Account account, LongSupplier bytes, boolean isPresumed, @Nullable Object gate) {

	long heldBytes() {
		return this.bytes.getAsLong();
	}

}
