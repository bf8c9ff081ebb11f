package io.cudapool.engine.admission;

import java.lang.System.Logger.Level;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.stream.StreamGuard;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome.Kind;

/**
 * Hands tickets in, and waits for their outcomes: on a thread or in a future. Each has
 * one deadline, which no hook, reload function or GPU work can put off.
 */
@Internal
public final class Waiting {

	/** Even a timeout of 0 gives an idle device the time to take free segments back. */
	private static final long RELEASE_GRACE_NANOS = TimeUnit.MILLISECONDS.toNanos(250);

	private static final long POLL_NANOS = TimeUnit.MILLISECONDS.toNanos(1);

	/** How often a flag that cancels a ticket is looked at. */
	private static final long FLAG_NANOS = TimeUnit.MILLISECONDS.toNanos(20);

	/** How many asynchronous calls may be on their way to a queue that has no places. */
	private static final int MOST_ON_THEIR_WAY = 1024;

	private final Admission admission;

	private final Waiters waiters;

	private final Capacity capacity;

	private final Refusals refusals;

	private final Background background;

	private final AtomicInteger unstarted = new AtomicInteger();

	public Waiting(Admission admission, Waiters waiters, Capacity capacity, Refusals refusals, Background background) {
		this.admission = admission;
		this.waiters = waiters;
		this.capacity = capacity;
		this.refusals = refusals;
		this.background = background;
	}

	/** The time that deadlines go by. */
	public long now() {
		return this.waiters.clock.getAsLong();
	}

	/** Whether a new request must go behind others. */
	public boolean isOccupied() {
		return this.waiters.isOccupied();
	}

	/** Blocks until a ticket is granted, or throws. */
	public Grant await(Ticket ticket) {
		long start = (ticket.observed != null) ? System.nanoTime() : 0;
		submit(ticket, true);
		boolean waits = !ticket.outcome.isDone();
		try {
			watch(ticket);
			ticket.outcome.get();
		}
		catch (InterruptedException ex) {
			Thread.currentThread().interrupt();
			this.waiters.fail(ticket, () -> this.refusals.interrupted(ticket, ex));
		}
		catch (ExecutionException | RuntimeException | Error ex) {
			this.waiters.failWith(ticket, ex);
		}
		finally {
			if (waits && ticket.observed != null) {
				ticket.observed.waitedSince(start);
			}
		}
		return take(ticket);
	}

	/**
	 * Hands a ticket in without blocking. Ending the future from outside withdraws it.
	 * @param patient whether it may wait for the admission's lock
	 * @param executor completes the future, unless that is done before this returns. A
	 * run's grant does not go through it, but straight to its lane.
	 * @param taker takes the grant over, or throws and leaves it
	 */
	public <T> CompletableFuture<T> enqueue(Ticket ticket, boolean patient, Executor executor,
			Function<Grant, T> taker) {
		submit(ticket, patient);
		try {
			return futureOf(ticket, executor, taker);
		}
		catch (RuntimeException | Error ex) {
			// Nobody is left to take what it may be given.
			this.waiters.failWith(ticket, ex);
			take(ticket).discard();
			throw ex;
		}
	}

	@SuppressWarnings("FutureReturnValueIgnored")
	private <T> CompletableFuture<T> futureOf(Ticket ticket, Executor executor, Function<Grant, T> taker) {
		WaitFuture<T> future = new WaitFuture<>(() -> {
			this.waiters.fail(ticket, CancellationException::new);
			letGoOfStream(ticket);
		});
		if (check(ticket) == 0) {
			deliver(ticket, future, taker);
			return future;
		}
		ticket.outcome.thenAccept((outcome) -> {
			if (ticket.isRun && outcome instanceof Grant) {
				deliver(ticket, future, taker);
				return;
			}
			try {
				executor.execute(() -> deliver(ticket, future, taker));
			}
			catch (RuntimeException | Error ex) {
				Log.at(Level.WARNING, "No thread could be had to complete a request", ex);
				this.background.after(POLL_NANOS, () -> this.background.execute(() -> deliver(ticket, future, taker)));
			}
		});
		// A future that was forced, as by obtrudeValue, has not withdrawn.
		Background.afterwards(future, () -> this.waiters.fail(ticket, CancellationException::new));
		watch(ticket);
		return future;
	}

	private <T> void deliver(Ticket ticket, WaitFuture<T> future, Function<Grant, T> taker) {
		Grant grant = null;
		Throwable failure = null;
		try {
			grant = take(ticket);
			if (future.offer(taker.apply(grant))) {
				return;
			}
		}
		catch (RuntimeException | Error ex) {
			failure = ex;
		}
		if (grant != null) {
			letGoOfStream(ticket);
			grant.discard();
		}
		if (failure != null) {
			this.refusals.countError(ticket.account, failure);
			future.fail(failure);
		}
	}

	/**
	 * Waits for a ticket's outcome, and returns the grant. Or it throws the failure, and
	 * gives back a grant whose groups were on their way.
	 */
	private static Grant take(Ticket ticket) {
		Object result = ticket.outcome.join();
		if (result instanceof Grant granted) {
			return granted;
		}
		letGoOfStream(ticket);
		if (ticket.state.get() == Ticket.State.GRANTED) {
			Objects.requireNonNull(ticket.grant).discard();
		}
		throw Cleanup.unchecked((Throwable) ((result instanceof Supplier<?> failure) ? failure.get() : result));
	}

	/**
	 * For a ticket that has left with no memory: waits for a try that is under way, and
	 * keeps what that found from vouching for a borrowed stream. Its user may then
	 * destroy the stream.
	 */
	private static void letGoOfStream(Ticket ticket) {
		StreamGuard guard = (ticket.block != null) ? ticket.block.stream().guard : null;
		if (guard != null) {
			guard.guarded(() -> {
				Grant found = ticket.grant;
				if (found != null) {
					found.forgetIn(guard);
				}
				return true;
			});
		}
	}

	/** Has the timer check a ticket until it has an outcome. */
	private void watch(Ticket ticket) {
		long nanos = check(ticket);
		if (nanos > 0 && nanos < Long.MAX_VALUE) {
			Future<?> timer = this.background.after(nanos, () -> watch(ticket));
			// Short ones run out by themselves, and a long wait would collect thousands.
			if (nanos > FLAG_NANOS) {
				Background.afterwards(ticket.outcome, () -> timer.cancel(false));
			}
		}
	}

	/** {@code patient} says whether to wait for the lock, or leave that to a review. */
	private void submit(Ticket ticket, boolean patient) {
		this.waiters.add(ticket);
		try {
			// It may have missed a change that came after its request was checked.
			this.refusals.failIfImpossible(ticket);
			if (ticket.replaced != null) {
				ticket.replaced.close();
			}
			if (patient) {
				this.admission.serve();
			}
			else if (!this.admission.tryServe()) {
				ticket.deferred = true;
				ticket.lookAgain.run();
			}
		}
		catch (RuntimeException | Error ex) {
			this.waiters.failWith(ticket, ex);
		}
	}

	/**
	 * Ends a ticket that was cancelled or whose time is up.
	 * @return the nanoseconds until it must be checked again, or 0 if it has an outcome
	 */
	private long check(Ticket ticket) {
		BooleanSupplier cancelled = ticket.cancelled;
		if (cancelled != null && !ticket.outcome.isDone() && cancelled.getAsBoolean()) {
			this.waiters.fail(ticket, CancellationException::new);
		}
		if (ticket.outcome.isDone()) {
			return 0;
		}
		long age = this.waiters.ageOf(ticket);
		long left = ticket.hasLeft() ? Long.MAX_VALUE : ticket.timeoutNanos - age;
		if (left > 0) {
			return (cancelled != null) ? Math.min(left, FLAG_NANOS) : left;
		}
		if (age < RELEASE_GRACE_NANOS && (!ticket.tried || this.capacity.refusalOf(ticket) == Kind.RELEASING)) {
			return POLL_NANOS;
		}
		this.refusals.expire(ticket, this.capacity.reasonFor(ticket),
				(ticket.timeoutNanos == 0) ? "" : " after waiting " + TimeUnit.NANOSECONDS.toMillis(age) + " ms");
		return ticket.outcome.isDone() ? 0 : POLL_NANOS;
	}

	/**
	 * Takes a place for an asynchronous call, until the result is run. Such calls join
	 * the queue from another thread, and must not pile up on their way there.
	 * @param bytes what it will ask for, or 0 if that is not known
	 */
	public Runnable admitAsync(Account account, long bytes) {
		if (account.unstarted.incrementAndGet() > (long) this.refusals.maxWaiters + MOST_ON_THEIR_WAY) {
			account.unstarted.decrementAndGet();
			throw this.refusals.refuse(account, bytes, Reason.QUEUE_FULL, "");
		}
		this.unstarted.incrementAndGet();
		AtomicBoolean open = new AtomicBoolean(true);
		return () -> {
			if (open.getAndSet(false)) {
				account.unstarted.decrementAndGet();
				this.unstarted.decrementAndGet();
			}
		};
	}

	/** How many asynchronous calls have yet to begin their work. */
	public int unstarted() {
		return this.unstarted.get();
	}

	/** Applies a new budget to the tickets that it concerns. */
	public void budgetChanged(Account account) {
		// Only the pool's limit and a guarantee take from other accounts.
		boolean all = account.name.isEmpty() || account.guaranteed > 0;
		(all ? this.waiters.all : account.tickets).forEach(this.refusals::failIfImpossible);
		this.admission.serve();
	}

	/** Fails the tickets that can no longer be served. It takes no lock. */
	public void failImpossible() {
		this.waiters.all.forEach(this.refusals::failIfImpossible);
	}

	/**
	 * Checks every ticket and the card, as is due about once a second. Asking the card
	 * also shows a fault that only the application's own CUDA calls have met so far.
	 */
	public void remind() {
		this.waiters.all.forEach((ticket) -> ticket.stuckBytes = 0);
		this.admission.remind();
		failImpossible();
		this.waiters.all.forEach(this::check);
	}

}
