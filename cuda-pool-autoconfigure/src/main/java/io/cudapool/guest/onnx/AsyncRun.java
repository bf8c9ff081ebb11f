package io.cudapool.guest.onnx;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;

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

	private static final CompletableFuture<Result> DELIVERED = CompletableFuture
		.failedFuture(new CancellationException());

	/**
	 * The user's, until the run delivers. Memory that outlives a run refers to that run,
	 * which must not keep a dropped result from being collected.
	 */
	private volatile CompletableFuture<Result> future = new CompletableFuture<>();

	private final Background background;

	private final Route route;

	private final Set<String> outputs;

	private final KeptInputs inputs;

	/** On the copy that the route has reached. */
	private volatile @Nullable Call<Result> call;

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
			run = new AsyncRun((copies.size() > 1) ? new Route(copies, inputs, Map.of()) : new Route(copies), outputs);
		}
		catch (RuntimeException ex) {
			return CompletableFuture.failedFuture(ex);
		}
		CompletableFuture<Result> future = run.future;
		run.new Visit().begin(inputs);
		return future;
	}

	private void withdraw() {
		Call<Result> current = this.call;
		if (current != null && !current.result().isDone()) {
			this.background.inSequence(current::cancel);
		}
	}

	/** The run's stay on one copy. There is another only if that copy refuses it. */
	private final class Visit {

		private final ModelCopy copy = AsyncRun.this.route.copy();

		private @Nullable Observed observed;

		private boolean entered;

		/** Gives back its place among the tenant's asynchronous calls. */
		private @Nullable Runnable leave;

		@SuppressWarnings("FutureReturnValueIgnored")
		void begin(Map<String, ?> given) {
			Call<Result> next;
			try {
				next = prepare(given);
			}
			catch (OrtException | RuntimeException | Error ex) {
				if (AsyncRun.this.route.divert(ex)) {
					exit();
					report(ex);
					new Visit().begin(given);
				}
				else {
					release();
					deliver(null, ex);
				}
				return;
			}
			next.result()
				.whenComplete(
						(result, failure) -> AsyncRun.this.background.movers().execute(() -> end(result, failure)));
			AsyncRun.this.call = next;
			AsyncRun.this.background.inSequence(next::start);
			if (AsyncRun.this.future.isDone()) {
				withdraw();
			}
		}

		private Call<Result> prepare(Map<String, ?> given) throws OrtException {
			ModelContext model = this.copy.model;
			Account payer = model.credit().payer();
			this.observed = model.device.observe(payer, model.name);
			model.device.requireUsable(payer);
			this.copy.enterOrThrow();
			this.entered = true;
			// Of the caller's tensors, since only they lead to their spill groups.
			Call.Terms terms = request(given).terms(this.observed);
			this.leave = model.device.admitAsync(payer);
			RunRequest request = request(AsyncRun.this.inputs.keep(given));
			// The caller goes on, so what its scopes hold does not wait for this run.
			return new Call<>(model, terms, AsyncRun.this.route, request.feed(), List.of(), () -> run(request));
		}

		private RunRequest request(Map<String, ?> tensors) {
			return new RunRequest(this.copy.model, tensors, AsyncRun.this.outputs, Map.of(), null);
		}

		private Result run(RunRequest request) throws OrtException {
			if (AsyncRun.this.future.isDone()) {
				throw new CancellationException();
			}
			AsyncRun.this.inputs.awaitEarlierWork();
			return AsyncResults.outsidePool(this.copy.model.backend, this.copy.runOnLane(request));
		}

		private void end(@Nullable Result result, @Nullable Throwable failure) {
			if (failure != null && AsyncRun.this.route.divert(failure)) {
				exit();
				// Observers are users' code.
				AsyncRun.this.background.callbacks().execute(() -> {
					report(failure);
					new Visit().begin(AsyncRun.this.inputs.tensors());
				});
				return;
			}
			release();
			AsyncRun.this.background.callbacks().execute(() -> deliver(result, failure));
		}

		private void release() {
			AsyncRun.this.inputs.close();
			exit();
		}

		private void exit() {
			if (this.entered) {
				this.copy.exit();
			}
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
			CompletableFuture<Result> outcome = AsyncRun.this.future;
			AsyncRun.this.future = DELIVERED;
			report(outcome.isDone() ? outcome.handle((value, outside) -> outside).join() : failure);
			if (failure != null) {
				outcome.completeExceptionally(failure);
				return;
			}
			Result given = AsyncResults.closedIfDropped(this.copy.model.backend.binding(),
					Objects.requireNonNull(result));
			if (!outcome.complete(given)) {
				given.close();
			}
		}

	}

}
