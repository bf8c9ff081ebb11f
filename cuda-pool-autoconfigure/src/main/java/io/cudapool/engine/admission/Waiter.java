package io.cudapool.engine.admission;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;

import io.cudapool.engine.admission.Claim.Rank;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.Loan;
import org.jspecify.annotations.Nullable;

/**
 * A request that waits. Whoever {@linkplain #end ends} it first settles it, so memory
 * that arrives too late is given back by the one who brought it.
 *
 * @param <T> what its future gives
 */
final class Waiter<T> {

	final Request request;

	final Claim claim;

	final CompletableFuture<T> future = new CompletableFuture<>();

	/** Whether users' code may be attached to the future. */
	final boolean asynchronous;

	private final long since;

	final long timeoutNanos;

	/** Whether its first pass is over. */
	volatile boolean tried;

	/** The thread that makes an asynchronous request, until it hands the future out. */
	volatile @Nullable Thread maker = Thread.currentThread();

	/**
	 * Whether the hooks have been asked for it. Like the next two, guarded by the
	 * admission's lock.
	 */
	boolean isShort;

	/**
	 * When it was first found to be short; only a hook's call that starts later answers
	 * it.
	 */
	long shortSince;

	/**
	 * Whether the hooks have been asked since the heap, and not a budget, refused it.
	 */
	boolean isShortOfSpace;

	private final Function<Span, T> wrapper;

	private final AtomicReference<State> state = new AtomicReference<>(State.NEW);

	Waiter(Request request, Claim claim, long since, long timeoutNanos, boolean asynchronous,
			Function<Span, T> wrapper) {
		this.request = request;
		this.claim = claim;
		this.since = since;
		this.timeoutNanos = timeoutNanos;
		this.asynchronous = asynchronous;
		this.wrapper = wrapper;
	}

	boolean isPasser() {
		return this.claim.rank() == Rank.PASSER;
	}

	long age() {
		return System.nanoTime() - this.since;
	}

	boolean hasEnded() {
		return this.state.get() == State.ENDED;
	}

	/** Returns whether it was new, and now really waits. */
	boolean queue() {
		return this.state.compareAndSet(State.NEW, State.QUEUED);
	}

	/** Returns what it was before. Whoever ends it first must settle it. */
	State end() {
		return this.state.getAndSet(State.ENDED);
	}

	/** Tries the heap, unless it has ended. */
	@Nullable Attempt attempt(Function<Request, Attempt> heap) {
		Loan loan = this.request.stream().loan;
		if (loan == null) {
			return hasEnded() ? null : heap.apply(this.request);
		}
		return loan.guarded(() -> {
			Attempt attempt = hasEnded() ? null : heap.apply(this.request);
			Span span = (attempt != null) ? attempt.span() : null;
			if (span != null) {
				// The memory may have to go back after the stream is gone.
				span.releases().cover(span);
			}
			return attempt;
		});
	}

	/**
	 * Waits for a try that is under way, after which its user may destroy a borrowed
	 * stream.
	 */
	void outlastAttempt() {
		Loan loan = this.request.stream().loan;
		if (loan != null) {
			loan.guarded(() -> true);
		}
	}

	void deliver(Span span) {
		boolean delivered = false;
		try {
			delivered = this.future.complete(this.wrapper.apply(span));
		}
		catch (RuntimeException | Error ex) {
			this.future.completeExceptionally(ex);
		}
		if (!delivered) {
			span.releases().discard(span);
		}
	}

	enum State {

		NEW, QUEUED, ENDED

	}

}
