package io.cudapool.guest.onnx;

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
import io.cudapool.engine.admission.Need;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.admission.Spillable;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Text;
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

	private final List<Holding> holdings;

	private final long start;

	private final @Nullable Route route;

	/** Null unless its model has replays. */
	private final @Nullable Replaying<T> replaying;

	private final Demand demand;

	private final RunTimes times;

	private volatile @Nullable CompletableFuture<Grant> ticket;

	private volatile boolean cancelled;

	/** Reads the caller's context, and starts the clock. */
	Call(ModelContext model, Terms terms, @Nullable Route route, @Nullable Feed<T> feed, NativeCall<T> body) {
		this(model, terms, route, feed, model.device.holdings(), body);
	}

	/** {@code holdings} is what stays in use while it waits. */
	Call(ModelContext model, Terms terms, @Nullable Route route, @Nullable Feed<T> feed, List<Holding> holdings,
			NativeCall<T> body) {
		this.model = model;
		this.terms = terms;
		this.route = route;
		ReplayedModel replayed = model.replayed;
		this.replaying = (replayed != null) ? new Replaying<>(replayed, feed) : null;
		this.body = (route != null) ? route.watch(terms, body) : body;
		this.credit = model.credit();
		this.holdings = holdings;
		this.start = (route != null) ? route.start(model.device.now()) : model.device.now();

		if (model.weights != null) {
			this.groups.add(model.weights);
		}
		this.groups.addAll(terms.groups);
		this.demand = new Demand(model, terms, this.credit, this.groups);
		this.times = new RunTimes(model.usage, terms.observed);
	}

	/**
	 * Makes the call, and waits for its result.
	 * @param locking runs the steps that take the pool's locks
	 */
	T run(Executor locking) throws OrtException {
		Thread caller = Thread.currentThread();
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
			leaveReplay();
			this.result.completeExceptionally(ex);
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
		CompletableFuture<Grant> waiting = this.ticket;
		if (waiting != null) {
			waiting.cancel(false);
		}
	}

	/** Queues for a replay's lane, or else for one of the model's and for memory. */
	@SuppressWarnings("FutureReturnValueIgnored")
	private void queue(@Nullable Grant earlier, @Nullable Lanes replayLane) {
		this.times.asking();
		Need need = (replayLane != null) ? Need.credit(this.credit, 0, 0, replayLane) : this.demand.need();
		CompletableFuture<Grant> waiting = this.model.device
			.enqueue(bound(need).using(this.groups, isLoad() ? Spillable.Use.FILLING : Spillable.Use.SCOPE)
				.holding(this.holdings)
				.cancelledWhen((this.terms.runOptions != 0) ? this::isCancelled : null)
				.inPlaceOf(earlier));
		this.ticket = waiting;
		if (!waiting.isDone()) {
			this.times.waiting(Objects.requireNonNullElse(replayLane, this.model.lanes));
		}
		if (this.cancelled) {
			waiting.cancel(false);
		}
		waiting.whenComplete((grant, failure) -> {
			this.times.answered();
			try {
				if (failure != null) {
					leaveReplay();
					fail(failure);
				}
				else if (replayLane != null && this.replaying != null) {
					this.replaying.dispatch(grant, this::replay);
				}
				else {
					this.model.threads.execute(() -> attempt(grant));
				}
			}
			catch (RuntimeException | Error ex) {
				try (grant) {
					leaveReplay();
					this.result.completeExceptionally(ex);
				}
			}
		});
	}

	/** It counts in its lane's load until the lane is free for the next. */
	private void replay(Grant grant) {
		long begun = System.nanoTime();
		T value = null;
		try {
			if (this.route != null) {
				this.route.bind();
			}
			value = Objects.requireNonNull(this.replaying).replay();
			if (value == null) {
				leaveReplay();
				queue(grant, null);
				return;
			}
			this.times.count(begun);
			grant.close();
			leaveReplay();
			this.result.complete(value);
		}
		catch (RuntimeException | Error ex) {
			Log.quietly("Giving back a replay's lane", grant::close);
			leaveReplay();
			if (value == null || !this.result.complete(value)) {
				fail(ex);
			}
		}
	}

	private void leaveReplay() {
		if (this.replaying != null) {
			this.replaying.leave();
		}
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
				this.times.count(begun);
			}
			grant.close();
		}
		catch (RuntimeException | Error ex) {
			failure = (value == null) ? ex : null;
			Log.quietly("Giving back a model's lane", grant::close);
		}
		if (failure != null) {
			fail(failure);
		}
		else {
			this.result.complete(Objects.requireNonNull(value));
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

	private void fail(Throwable failure) {
		if (!isLoad() && !(failure instanceof CancellationException) && !isCancelled()) {
			this.model.usage.failures.increment();
			this.model.device.countError(this.credit.payer(), failure, failure instanceof OrtException);
		}
		this.result.completeExceptionally(failure);
	}

	private boolean isLoad() {
		return this.terms.isLoad;
	}

	boolean isCancelled() {
		return this.cancelled || (this.terms.runOptions != 0 && OrtTable.isTerminated(this.terms.runOptions));
	}

	/** Gives a need the call's one deadline, and its observer. */
	Need bound(Need need) {
		return need.within(this.start, this.model.timeoutNanos).observedBy(this.terms.observed);
	}

	/**
	 * What is known of a call before it starts.
	 *
	 * @param size the bytes of a run's inputs, or of a load's files
	 * @param groups those under a run's tensors
	 * @param repeatable false if an output overlaps an input, which an attempt may change
	 * @param runOptions the handle of the options whose terminate flag ends its waiting,
	 * or 0
	 */
	record Terms(boolean isLoad, long size, Collection<Spillable> groups, boolean repeatable, long runOptions,
			@Nullable Observed observed) {

		static Terms ofLoad(long bytes) {
			return new Terms(true, bytes, List.of(), true, 0, null);
		}

	}

}
