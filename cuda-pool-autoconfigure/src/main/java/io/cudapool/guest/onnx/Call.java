package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtException.OrtErrorCode;
import io.cudapool.driver.CaptureGate;
import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Grant;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Lanes;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.admission.Spillable;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Models;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.guest.OrtTable;
import org.jspecify.annotations.Nullable;

/**
 * Takes one load or run through the pool: a ticket for its whole need, and then an
 * {@link Attempt} on one of the model's threads. If that runs short of memory, ONNX
 * Runtime has freed all that it took by the time it returns. The call then queues again
 * for more, in its old place, until its time is up.
 * <p>
 * A run that has a graph queues for that graph's lane instead, and needs no memory. Its
 * caller replays it if it can. If the graph has gone by then, it queues again.
 *
 * @param <T> its result
 */
final class Call<T> {

	/** Completed on the pool's own threads, once none of them uses the call's tensors. */
	private final CompletableFuture<T> result = new CompletableFuture<>();

	private final ModelContext model;

	final Terms terms;

	private final NativeCall<T> body;

	private final RunCredit credit;

	private final List<Spillable> groups = new ArrayList<>(0);

	private final long start;

	/** Null unless its model has replays. */
	private final @Nullable Replaying<T> replaying;

	private final Demand demand;

	/** What its caller keeps in use while it waits. One that goes on keeps nothing. */
	private List<Holding> holdings = List.of();

	/** How long its tickets waited while every lane was busy, and while one was free. */
	private long laneWaitNanos;

	private long memoryWaitNanos;

	private volatile @Nullable CompletableFuture<Grant> asked;

	private volatile boolean cancelled;

	/** Starts the clock. */
	Call(ModelContext model, Terms terms, @Nullable Feed<T> feed, NativeCall<T> body) {
		Route route = terms.route;
		this.model = model;
		this.terms = terms;
		ReplayedModel replayed = model.replayed;
		this.replaying = (replayed != null) ? new Replaying<>(replayed, feed) : null;
		this.body = (route != null) ? route.watch(terms, body) : body;
		this.credit = model.credit();
		this.start = (route != null) ? route.start(model.device.now()) : model.device.now();

		if (model.weights != null) {
			this.groups.add(model.weights);
		}
		this.groups.addAll(terms.groups);
		this.demand = new Demand(model, terms, this.credit, this.groups);
	}

	/**
	 * Makes the call, and waits for its result.
	 * @param locking runs the steps that take the pool's locks
	 */
	T run(Executor locking) throws OrtException {
		Thread caller = Thread.currentThread();
		this.holdings = this.model.device.holdings();
		locking.execute(() -> start(caller.equals(Thread.currentThread())));
		try {
			if (this.replaying != null) {
				this.replaying.awaitTurn(this::replay);
			}
			HandOver.awaitResult(this.result, this.model.lastRunNanos);
			return this.result.get();
		}
		catch (InterruptedException ex) {
			locking.execute(this::cancel);
			this.result.handle((value, failure) -> true).join();
			Thread.currentThread().interrupt();
			return outcome(ex);
		}
		catch (ExecutionException | CancellationException ex) {
			return outcome(null);
		}
	}

	/** No code of users' may be attached to it. */
	CompletableFuture<T> result() {
		return this.result;
	}

	/** Queues it, which takes the pool's locks. */
	void start() {
		start(false);
	}

	private void start(boolean byCaller) {
		try {
			this.model.device.requireUsable(this.credit.payer());
			queue(null, (this.replaying != null) ? this.replaying.route(byCaller) : null);
		}
		catch (RuntimeException | Error ex) {
			end(null, null, ex);
		}
	}

	private T outcome(@Nullable InterruptedException interrupt) throws OrtException {
		Throwable failure = this.result.handle((value, thrown) -> thrown).join();
		if (failure == null) {
			return this.result.join();
		}
		if (failure instanceof CancellationException && interrupt != null) {
			throw new WaitInterruptedException(
					"Interrupted while waiting for the model " + Text.quote(this.model.name) + ".", interrupt);
		}
		if (failure instanceof CancellationException) {
			failure = new OrtException(OrtErrorCode.ORT_FAIL, "The run of the model " + Text.quote(this.model.name)
					+ " was ended while it waited, since the terminate flag of its options is set.");
		}
		// It was made on another thread, and the stack that matters is the caller's.
		failure.setStackTrace(new Throwable().getStackTrace());
		if (failure instanceof OrtException own) {
			throw own;
		}
		throw Cleanup.unchecked(failure);
	}

	/** Ends its waiting. An attempt that is under way goes on to its end. */
	void cancel() {
		this.cancelled = true;
		CompletableFuture<Grant> waiting = this.asked;
		if (waiting != null) {
			waiting.cancel(false);
		}
	}

	/** Queues for a replay's lane, or else for one of the model's and for memory. */
	@SuppressWarnings("FutureReturnValueIgnored")
	private void queue(@Nullable Grant earlier, @Nullable Lanes replayLane) {
		long asked = System.nanoTime();
		Ticket ticket = (replayLane != null) ? Ticket.credit(this.credit, 0, 0, replayLane) : this.demand.ticket();
		CompletableFuture<Grant> waiting = this.model.device
			.enqueue(bound(ticket).using(this.groups, isLoad() ? Spillable.Use.FILLING : Spillable.Use.SCOPE)
				.holding(this.holdings)
				.cancelledWhen((this.terms.runOptions != 0) ? this::isCancelled : null)
				.inPlaceOf(earlier));
		this.asked = waiting;
		boolean waits = !waiting.isDone();
		boolean lacksLane = waits && !Objects.requireNonNullElse(replayLane, this.model.lanes).hasFree();
		if (this.cancelled) {
			waiting.cancel(false);
		}
		waiting.whenComplete((grant, failure) -> {
			try {
				if (waits) {
					countWait(asked, lacksLane);
				}
				if (failure != null) {
					fail(null, failure);
				}
				else if (replayLane != null && this.replaying != null) {
					this.replaying.dispatch(grant, this::replay);
				}
				else {
					this.model.threads.execute(() -> attempt(grant));
				}
			}
			catch (RuntimeException | Error ex) {
				end(grant, null, ex);
			}
		});
	}

	private void countWait(long since, boolean forLane) {
		if (forLane) {
			this.laneWaitNanos += System.nanoTime() - since;
		}
		else {
			this.memoryWaitNanos += System.nanoTime() - since;
		}
		if (this.terms.observed != null) {
			this.terms.observed.waitedSince(since);
		}
	}

	private void replay(Grant grant) {
		long begun = System.nanoTime();
		Replaying<T> own = Objects.requireNonNull(this.replaying);
		T value = null;
		try {
			Objects.requireNonNull(this.terms.route).bind();
			value = own.replay();
			if (value == null) {
				own.leave();
				queue(grant, null);
				return;
			}
			countRun(begun);
		}
		catch (RuntimeException | Error ex) {
			// A result must reach its caller, who closes it.
			if (value == null) {
				fail(grant, ex);
				return;
			}
		}
		end(grant, value, null);
	}

	private void attempt(Grant grant) {
		long begun = System.nanoTime();
		Attempt attempt = null;
		T value = null;
		Throwable failure = null;
		try {
			attempt = (this.model.allocator != null) ? new Attempt(this.model, this.credit, grant, this) : null;
			Attempt made = attempt;
			value = (this.replaying != null && made != null) ? this.replaying.ordinary(made, () -> call(made))
					: call(made);
		}
		catch (OrtException | RuntimeException | Error ex) {
			failure = (attempt != null && attempt.failure != null) ? attempt.failure : ex;
		}
		try {
			this.model.threads.finishing();
			long peak = (attempt != null) ? attempt.peak : 0;
			if (failure instanceof CudaOutOfMemoryException shortage) {
				boolean late = this.model.device.now() - this.start >= this.model.timeoutNanos;
				failure = this.demand.raise(shortage, peak, grant.promised(), late);
				if (failure == null) {
					this.model.usage.retries.increment();
					queue(grant, null);
					return;
				}
			}
			else if (failure == null && !isLoad()) {
				this.model.peaks.note(this.terms.size, peak);
				this.model.lastRunNanos = System.nanoTime() - begun;
				countRun(begun);
			}
		}
		catch (RuntimeException | Error ex) {
			failure = (value == null) ? ex : null;
		}
		if (failure != null) {
			fail(grant, failure);
		}
		else {
			end(grant, value, null);
		}
	}

	/** While the context is bound, closing the pool frees nothing under the call. */
	private T call(@Nullable Attempt attempt) throws OrtException {
		Lifecycle device = this.model.device.lifecycle;
		boolean gated = this.model.mayWaitForDevice;
		if (gated) {
			CaptureGate.enter();
		}
		try {
			return device.context.bound(() -> {
				try {
					SessionAllocator allocator = this.model.allocator;
					return (attempt != null && allocator != null) ? allocator.serve(attempt, this.body)
							: this.body.call();
				}
				catch (OrtException ex) {
					throw new CompletionException(ex);
				}
			});
		}
		catch (CompletionException ex) {
			throw (OrtException) Objects.requireNonNull(ex.getCause());
		}
		catch (IllegalStateException ex) {
			device.requireSound();
			throw ex;
		}
		finally {
			if (gated) {
				CaptureGate.exit();
			}
		}
	}

	/** Counts a run that gave a result, and began on its lane at that time. */
	private void countRun(long begun) {
		Models.Usage usage = this.model.usage;
		usage.runNanos.add(System.nanoTime() - begun);
		usage.laneWaitNanos.add(this.laneWaitNanos);
		usage.memoryWaitNanos.add(this.memoryWaitNanos);
		usage.runs.increment();
	}

	/** Ends it with a failure that counts against its model. */
	private void fail(@Nullable Grant grant, Throwable failure) {
		try {
			if (!isLoad() && !(failure instanceof CancellationException) && !isCancelled()) {
				this.model.usage.failures.increment();
				this.model.device.countError(this.credit.payer(), failure, failure instanceof OrtException);
			}
		}
		finally {
			end(grant, null, failure);
		}
	}

	/**
	 * The one end of every call. A replay counts in its lane's load until that lane is
	 * free for the next, and the caller hears only after both.
	 */
	private void end(@Nullable Grant grant, @Nullable T value, @Nullable Throwable failure) {
		try {
			if (grant != null) {
				grant.close();
			}
		}
		catch (RuntimeException | Error ex) {
			Log.at(Level.WARNING, "Giving back a model's lane failed", ex);
		}
		finally {
			if (this.replaying != null) {
				this.replaying.leave();
			}
			if (failure != null) {
				this.result.completeExceptionally(failure);
			}
			else {
				this.result.complete(Objects.requireNonNull(value));
			}
		}
	}

	private boolean isLoad() {
		return this.terms.isLoad();
	}

	boolean isCancelled() {
		return this.cancelled || (this.terms.runOptions != 0 && OrtTable.isTerminated(this.terms.runOptions));
	}

	/** Gives a ticket the call's one deadline, and its observer. */
	Ticket bound(Ticket ticket) {
		return ticket.within(this.start, this.model.timeoutNanos).observedBy(this.terms.observed);
	}

	/**
	 * What is known of a call before it starts.
	 *
	 * @param route a run's; a load has none
	 * @param size the bytes of a run's inputs, or of a load's files
	 * @param groups those under a run's tensors
	 * @param repeatable false if an output overlaps an input, which an attempt may change
	 * @param runOptions the handle of the options whose terminate flag ends its waiting,
	 * or 0
	 */
	record Terms(@Nullable Route route, long size, Collection<Spillable> groups, boolean repeatable, long runOptions,
			@Nullable Observed observed) {

		static Terms ofLoad(long bytes) {
			return new Terms(null, bytes, List.of(), true, 0, null);
		}

		boolean isLoad() {
			return this.route == null;
		}

	}

}
