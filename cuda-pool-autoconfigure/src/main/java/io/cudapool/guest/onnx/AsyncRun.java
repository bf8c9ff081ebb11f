package io.cudapool.guest.onnx;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.Result;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Observed;
import org.jspecify.annotations.Nullable;

/**
 * One run that no thread waits for. The caller only keeps the inputs. The sequencing
 * thread queues the {@link Call} and cancels it, so runs queue in the order of their
 * calls, and neither the caller nor whoever cancels takes a lock of the pool. When the
 * call has ended, a mover lets go of the inputs and the model. Only then does a callback
 * thread complete the future, whose continuations may therefore block, or close the
 * model.
 */
final class AsyncRun {

	private final CompletableFuture<Result> future = new CompletableFuture<>();

	private final Background background;

	private final Route route;

	private final Set<String> outputs;

	private final KeptInputs inputs;

	/** On the copy that the route has reached, like the next three. */
	private volatile @Nullable Call<Result> call;

	private @Nullable Observed observed;

	/** Null unless the run keeps it open. */
	private @Nullable ModelCopy entered;

	/** Gives back its place among the tenant's asynchronous calls. */
	private @Nullable Runnable leave;

	private AsyncRun(Route route, Set<String> outputs) {
		this.route = route;
		this.outputs = outputs;
		this.inputs = new KeptInputs(route.copy().model.backend);
		this.background = route.copy().model.device.background;
		Background.afterwards(this.future, this::withdraw);
	}

	/** Starts a run on one of a model's copies, and returns at once. */
	static CompletableFuture<Result> start(List<ModelCopy> copies, Map<String, ?> inputs, Set<String> outputs) {
		AsyncRun run;
		try {
			run = new AsyncRun(new Route(copies, inputs, Map.of()), outputs);
		}
		catch (RuntimeException ex) {
			return CompletableFuture.failedFuture(ex);
		}
		run.begin(inputs);
		return run.future;
	}

	private void withdraw() {
		Call<Result> current = this.call;
		if (current != null && !current.result().isDone()) {
			this.background.inSequence(current::cancel);
		}
	}

	/** Takes the run to its route's copy. It comes again only if that refuses it. */
	@SuppressWarnings("FutureReturnValueIgnored")
	private void begin(Map<String, ?> given) {
		Call<Result> next;
		try {
			next = prepare(this.route.copy(), given);
		}
		catch (OrtException | RuntimeException | Error ex) {
			end(given, null, ex, Runnable::run);
			return;
		}
		next.result()
			.whenComplete((result, failure) -> this.background.movers()
				.execute(() -> end(this.inputs.tensors(), result, failure, this.background.callbacks())));
		this.call = next;
		this.background.inSequence(next::start);
		if (this.future.isDone()) {
			withdraw();
		}
	}

	private Call<Result> prepare(ModelCopy copy, Map<String, ?> given) throws OrtException {
		this.observed = null;
		this.entered = null;
		this.leave = null;
		ModelContext model = copy.model;
		Account payer = model.credit().payer();
		this.observed = model.device.observe(payer, model.name);
		model.device.requireUsable(payer);
		copy.enterOrThrow();
		this.entered = copy;
		// Of the caller's tensors, since only they lead to their spill groups.
		Call.Terms terms = new RunRequest(model, given, this.outputs, Map.of(), null).terms(this.route, this.observed);
		this.leave = model.device.admitAsync(payer);
		RunRequest request = new RunRequest(model, this.inputs.keep(given), this.outputs, Map.of(), null);
		return new Call<>(model, terms, request.feed(), () -> {
			if (this.future.isDone()) {
				throw new CancellationException();
			}
			this.inputs.awaitEarlierWork();
			return AsyncResults.outsidePool(model.backend, copy.runOnLane(request));
		});
	}

	/**
	 * Leaves the copy, and either goes on to another or delivers.
	 * @param callbacks where users' code may run, which includes the observers
	 */
	private void end(Map<String, ?> given, @Nullable Result result, @Nullable Throwable failure, Executor callbacks) {
		boolean diverted = failure != null && this.route.divert(failure);
		if (!diverted) {
			this.inputs.close();
		}
		if (this.entered != null) {
			this.entered.exit();
		}
		callbacks.execute(() -> {
			if (diverted) {
				report(failure);
				begin(given);
			}
			else {
				deliver(result, failure);
			}
		});
	}

	private void report(@Nullable Throwable failure) {
		if (this.leave != null) {
			this.leave.run();
		}
		if (this.observed != null) {
			this.observed.end(failure);
		}
	}

	private void deliver(@Nullable Result result, @Nullable Throwable failure) {
		report(this.future.isDone() ? this.future.handle((value, outside) -> outside).join() : failure);
		if (failure != null) {
			this.future.completeExceptionally(failure);
			return;
		}
		Result given = AsyncResults.closedIfDropped(this.route.copy().model.backend.binding(),
				Objects.requireNonNull(result));
		if (!this.future.complete(given)) {
			given.close();
		}
	}

}
