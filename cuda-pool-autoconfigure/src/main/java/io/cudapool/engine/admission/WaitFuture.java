package io.cudapool.engine.admission;

import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * A waiter's future. When its user ends it, the request is withdrawn <i>before</i> anyone
 * can see that it has ended, since whoever sees that may destroy a borrowed stream.
 *
 * @param <T> what it gives
 */
final class WaitFuture<T> extends CompletableFuture<T> {

	/** The pool's value, or empty if the user came first. */
	private final AtomicReference<@Nullable Optional<T>> decision = new AtomicReference<>();

	private final Runnable withdrawal;

	WaitFuture(Runnable withdrawal) {
		this.withdrawal = withdrawal;
	}

	/** Returns whether the future now has this value. */
	@SuppressWarnings("ReferenceEquality")
	boolean offer(T value) {
		return this.decision.compareAndSet(null, Optional.of(value))
				&& (super.complete(value) || (!isCompletedExceptionally() && join() == value));
	}

	void fail(Throwable failure) {
		super.completeExceptionally(failure);
	}

	@Override
	@Internal
	public boolean cancel(boolean mayInterruptIfRunning) {
		withdrawUnlessServed();
		return super.cancel(mayInterruptIfRunning);
	}

	@Override
	@Internal
	public boolean complete(T value) {
		withdrawUnlessServed();
		return super.complete(value);
	}

	@Override
	@Internal
	public boolean completeExceptionally(Throwable failure) {
		Objects.requireNonNull(failure);
		withdrawUnlessServed();
		return super.completeExceptionally(failure);
	}

	private void withdrawUnlessServed() {
		this.decision.compareAndSet(null, Optional.empty());
		Objects.requireNonNull(this.decision.get()).ifPresentOrElse(super::complete, this.withdrawal);
	}

}
