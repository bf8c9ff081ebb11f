package io.cudapool.engine.admission;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.BooleanSupplier;
import java.util.function.Function;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Claim.Rank;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.Internal;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.heap.Outcome;

/**
 * The ways to wait for memory: on a thread or in a future, in the queue or beside it.
 * Each request has one deadline, which no hook or GPU work can put off.
 */
@Internal
public final class Waiting {

	/** Even a timeout of 0 gives an idle device the time to take free segments back. */
	private static final long RELEASE_GRACE_NANOS = TimeUnit.MILLISECONDS.toNanos(250);

	private static final long RELEASE_POLL_NANOS = TimeUnit.MILLISECONDS.toNanos(1);

	private final Admission admission;

	private final Waiters waiters;

	private final Obstacle obstacle;

	private final PendingRoom pendingRoom;

	private final Hooks hooks;

	private final Relief relief;

	private final Refusals refusals;

	private final Background background;

	/** How long a request that does not queue waits for hooks and pending frees. */
	private final long patienceNanos;

	public Waiting(Admission admission, Waiters waiters, Obstacle obstacle, PendingRoom pendingRoom, Hooks hooks,
			Relief relief, Refusals refusals, Background background, Duration acquireTimeout) {
		this.admission = admission;
		this.waiters = waiters;
		this.obstacle = obstacle;
		this.pendingRoom = pendingRoom;
		this.hooks = hooks;
		this.relief = relief;
		this.refusals = refusals;
		this.background = background;
		this.patienceNanos = Math.max(Hooks.GRACE_NANOS, Background.nanos(acquireTimeout));
	}

	/** Whether a new request must go behind others. */
	public boolean isOccupied() {
		return this.waiters.count() > 0;
	}

	public Errand startErrand(BooleanSupplier isMoot) {
		return new Errand(this.waiters.nextArrival(), isMoot);
	}

	/**
	 * Waits beside the queue, for as long as hooks or pending frees may lift a refusal.
	 */
	public Span pass(Request request, Outcome refusal) {
		if (!Obstacle.isPassing(refusal.kind()) && this.relief.isEmpty()
				&& (this.hooks.isEmpty() || request.account().isOverOwnLimit(request.size()))) {
			throw this.refusals.refuse(request, Refusals.reasonOf(refusal.kind()), "");
		}
		return block(request, Rank.PASSER, System.nanoTime(), this.patienceNanos);
	}

	/**
	 * Waits in the queue.
	 * @param start when the request was made, by {@link System#nanoTime}
	 */
	public Span await(Request request, long start, long timeoutNanos) {
		return block(request, rankOf(request), start, timeoutNanos);
	}

	/**
	 * Joins the queue without blocking.
	 * @param wrapper makes the future's value, and is not called under a lock
	 */
	public <T> CompletableFuture<T> enqueue(Request request, long timeoutNanos, Function<Span, T> wrapper) {
		Waiter<T> waiter = this.waiters.add(request, rankOf(request), System.nanoTime(), timeoutNanos, true, wrapper,
				this::withdraw);
		try {
			this.admission.admit(waiter, false);
			if (!waiter.hasEnded() && (timeoutNanos > 0 || !expire(waiter))) {
				// A first pass that was put off still comes before the deadline.
				expireAfter(waiter, Math.max(timeoutNanos, RELEASE_POLL_NANOS));
			}
		}
		catch (RuntimeException | Error ex) {
			this.waiters.fail(waiter, () -> ex);
		}
		waiter.maker = null;
		return waiter.future;
	}

	private static Rank rankOf(Request request) {
		for (Holding holding : request.holdings()) {
			if (!(holding instanceof Job job) || job.keepsMemory()) {
				return Rank.HOLDER;
			}
		}
		return Rank.NEWCOMER;
	}

	private void expireAfter(Waiter<?> waiter, long nanos) {
		Future<?> timer = this.background.after(nanos, () -> {
			if (!expire(waiter)) {
				expireAfter(waiter, RELEASE_POLL_NANOS);
			}
		});
		Background.afterwards(waiter.future, () -> {
			timer.cancel(false);
			// A future that was forced, as by obtrudeValue, has not withdrawn.
			leave(waiter);
		});
	}

	private Span block(Request request, Rank rank, long start, long timeoutNanos) {
		Waiter<Span> waiter = this.waiters.add(request, rank, start, timeoutNanos, false, Function.identity(),
				this::withdraw);
		try {
			this.admission.admit(waiter, true);
			long nanos = waiter.timeoutNanos - waiter.age();
			while (!isDoneWithin(waiter, nanos) && !expire(waiter)) {
				nanos = RELEASE_POLL_NANOS;
			}
			return waiter.future.get();
		}
		catch (InterruptedException ex) {
			abandon(waiter);
			Thread.currentThread().interrupt();
			throw new WaitInterruptedException("Interrupted while waiting for " + Text.bytes(waiter.request.bytes())
					+ " on device " + waiter.request.stream().device.id() + ".", ex);
		}
		catch (ExecutionException ex) {
			// Made on another thread; the stack that matters is the waiter's.
			RuntimeException failure = Cleanup.unchecked(Objects.requireNonNull(ex.getCause()));
			failure.setStackTrace(new Throwable().getStackTrace());
			throw failure;
		}
		catch (RuntimeException | Error ex) {
			abandon(waiter);
			throw ex;
		}
	}

	private static boolean isDoneWithin(Waiter<?> waiter, long nanos) throws InterruptedException, ExecutionException {
		try {
			return waiter.future.isDone() || (nanos > 0 && waiter.future.get(nanos, TimeUnit.NANOSECONDS) != null);
		}
		catch (TimeoutException ex) {
			return false;
		}
	}

	/**
	 * Ends a waiter whose time is up, and returns false if it must be asked again
	 * shortly.
	 */
	private boolean expire(Waiter<?> waiter) {
		long age = waiter.age();
		if (!waiter.hasEnded() && age < RELEASE_GRACE_NANOS && (!waiter.tried || this.pendingRoom.isImminent())) {
			return false;
		}
		Reason reason = Refusals.reasonOf(this.obstacle.of(waiter.claim));
		this.waiters.fail(waiter, () -> this.refusals.refuse(waiter.request, reason,
				(waiter.timeoutNanos == 0) ? "" : " after waiting " + TimeUnit.NANOSECONDS.toMillis(age) + " ms"));
		this.admission.reviewSoon();
		return true;
	}

	private static void abandon(Waiter<Span> waiter) {
		if (!waiter.future.cancel(false) && !waiter.future.isCompletedExceptionally()) {
			waiter.future.join().close();
		}
	}

	private void withdraw(Waiter<?> waiter) {
		leave(waiter);
		waiter.letGoOfStream();
	}

	private void leave(Waiter<?> waiter) {
		if (this.waiters.end(waiter)) {
			Log.quietly("Starting a review", this.admission::reviewSoon);
		}
	}

}
