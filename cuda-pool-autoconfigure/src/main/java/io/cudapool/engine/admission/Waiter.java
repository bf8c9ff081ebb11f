package io.cudapool.engine.admission;

import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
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

	/** Only its rank changes, under the admission's lock. */
	volatile Claim claim;

	final @Nullable Job job;

	final WaitFuture<T> future;

	/** Whether users' code may be attached to the future. */
	final boolean asynchronous;

	private final long since;

	final long timeoutNanos;

	/** Whether its first pass is over. */
	volatile boolean tried;

	/** The thread that makes an asynchronous request, until it hands the future out. */
	volatile @Nullable Thread maker = Thread.currentThread();

	/**
	 * Whether the hooks have been asked for it. Like the next six, guarded by the
	 * admission's lock.
	 */
	boolean isShort;

	/** Whether the pool itself is making room for it. */
	boolean isRelieved;

	/**
	 * When it was first found to be short; only a hook's call that starts later answers
	 * it.
	 */
	long shortSince;

	/**
	 * Whether the hooks have been asked since the heap, and not a budget, refused it.
	 */
	boolean isShortOfSpace;

	/** The hooks' {@linkplain Hooks#frees frees} at {@link #shortSince}. */
	long freesSeen;

	/** How often it has been found short anew. */
	int rounds;

	/** How often jobs have begun again to make room for it. */
	int timesSpared;

	private final Function<Span, T> wrapper;

	private final AtomicReference<State> state = new AtomicReference<>(State.NEW);

	/** The memory that was found on a borrowed stream, whose lock guards this. */
	private @Nullable Span found;

	/** {@code withdrawal} is called when the user ends the future. */
	Waiter(Request request, Claim claim, long since, long timeoutNanos, boolean asynchronous, Function<Span, T> wrapper,
			Consumer<Waiter<?>> withdrawal) {
		this.request = request;
		this.claim = claim;
		this.job = Job.of(request);
		this.since = since;
		this.timeoutNanos = timeoutNanos;
		this.asynchronous = asynchronous;
		this.wrapper = wrapper;
		this.future = new WaitFuture<>(() -> withdrawal.accept(this));
	}

	boolean isPasser() {
		return this.claim.rank() == Rank.PASSER;
	}

	/** Whether reviews look at it. Holders may line up behind a job at any time. */
	boolean needsReview() {
		return this.claim.rank() != Rank.NEWCOMER || this.job != null;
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
			if (hasEnded()) {
				return null;
			}
			// Its owner has had the stream to itself since the request was checked.
			if (loan.isReturned()) {
				throw this.request.stream().closed();
			}
			loan.requireUsable();
			Attempt attempt = heap.apply(this.request);
			Span span = attempt.span();
			if (span != null) {
				// The memory may have to go back after the stream is gone.
				span.releases().cover(span);
				this.found = span;
			}
			return attempt;
		});
	}

	/**
	 * For a waiter that has ended with no memory: waits for a try that is under way, and
	 * keeps what that found from vouching for a borrowed stream. Its user may then
	 * destroy the stream.
	 */
	void letGoOfStream() {
		Loan loan = this.request.stream().loan;
		if (loan != null) {
			loan.guarded(() -> {
				if (this.found != null) {
					loan.forget(this.found.block());
					this.found = null;
				}
				return true;
			});
		}
	}

	void deliver(Span span) {
		boolean delivered = false;
		try {
			delivered = this.future.offer(this.wrapper.apply(span));
		}
		catch (RuntimeException | Error ex) {
			letGoOfStream();
			this.future.fail(ex);
		}
		if (!delivered) {
			discard(span);
		}
	}

	/** Gives back memory that came too late. Like any free, it needs every lock off. */
	void discard(Span span) {
		letGoOfStream();
		span.releases().discard(span);
	}

	enum State {

		NEW, QUEUED, ENDED

	}

}
