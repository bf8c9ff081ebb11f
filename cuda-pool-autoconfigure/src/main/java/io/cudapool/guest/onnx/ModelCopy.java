package io.cudapool.guest.onnx;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.Result;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.DeviceState;
import io.cudapool.PinnedPool;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Models;
import io.cudapool.guest.OrtTable;
import org.jspecify.annotations.Nullable;

/**
 * A model's session on one device, from its load to its closing. Closing waits for the
 * calls that use the session, and so does the closing of the device's pool.
 */
final class ModelCopy {

	/** Added to {@link #uses} by {@link #close}. */
	private static final int CLOSING = 1 << 30;

	final ModelContext model;

	private final GuardedOptions options;

	final OrtSession session;

	final Set<String> outputsOnDevice;

	private final DeviceRuns deviceRuns;

	/** Closes the session before a closing pool frees its memory. */
	private final Runnable closer = this::close;

	/** The calls that are using the session. */
	private final AtomicInteger uses = new AtomicInteger();

	private final CompletableFuture<Boolean> unused = new CompletableFuture<>();

	/** Completed once its last run has ended, before its memory goes back. */
	private final CompletableFuture<Boolean> retired = new CompletableFuture<>();

	private final CompletableFuture<Boolean> closed = new CompletableFuture<>();

	/**
	 * Whether somebody else has the session's handle, and so says when it is destroyed.
	 */
	private volatile boolean lent;

	private ModelCopy(ModelContext model, GuardedOptions options, OrtSession session) {
		this.model = model;
		this.options = options;
		this.session = session;
		this.outputsOnDevice = model.backend.outputsOnDevice(session);
		this.deviceRuns = new DeviceRuns(this);
	}

	/**
	 * Creates the session. If that fails, it closes the context.
	 * @param replayThrough the memory in which replays stage their tensors, or null for
	 * no replays
	 */
	static ModelCopy load(ModelContext model, GuardedOptions options, ModelSource source,
			@Nullable PinnedPool replayThrough) throws OrtException {
		OrtSession session = null;

		try {
			if (options.spillable) {
				model.makeSpillable();
			}
			long bytes = source.contents.weightBytes();
			session = new Call<>(model, Call.Terms.ofLoad(bytes), null, () -> {
				OrtSession created = source.open(model.backend.environment(), options);
				try {
					model.countWeights(bytes);
					return created;
				}
				catch (RuntimeException | Error ex) {
					created.close();
					throw ex;
				}
			}).run(Runnable::run);

			Operators operators = source.contents.operators();
			model.mayWaitForDevice = !model.backend.simulated()
					&& (operators.areUnknown() || options.hasCustomOperators || options.tunes);
			ModelCopy loaded = new ModelCopy(model, options, session);
			if (replayThrough != null) {
				String obstacle = ReplayedModel.obstacle(model, session, options, operators);
				model.noReplays = new Models.Replays(0, 0, 0, obstacle);
				model.replayed = (obstacle == null) ? new ReplayedModel(loaded, operators, replayThrough) : null;
			}
			return model.pool.withContext(() -> {
				model.device.lifecycle.closers.add(loaded.closer, Closers.Phase.MODELS);
				return loaded;
			});
		}
		catch (OrtException | RuntimeException | Error ex) {
			model.close();
			model.destroy(session);
			throw ex;
		}
	}

	/** Makes a run, and waits for its result. */
	Result run(Map<String, ?> inputs, Set<String> requestedOutputs, Map<String, ?> pinnedOutputs,
			@Nullable RunOptions runOptions, Route route) throws OrtException {
		return admitted((observed) -> {
			RunRequest request = new RunRequest(this.model, inputs, requestedOutputs, pinnedOutputs, runOptions);
			return new Call<>(this.model, request.terms(route, observed), request.feed(), () -> runOnLane(request))
				.run(Runnable::run);
		});
	}

	/** The body of a run's call. */
	Result runOnLane(RunRequest request) throws OrtException {
		try (Arguments arguments = new Arguments(this)) {
			return arguments.run(request);
		}
	}

	/** Makes a run whose outputs stay on the device, and waits for them. */
	Map<String, DeviceTensor> runOnDevice(Map<String, ?> inputs, Route route) throws OrtException {
		return admitted((observed) -> this.deviceRuns.run(inputs, observed, route));
	}

	/**
	 * Observes a blocking run, and makes it if the device is usable and this copy open.
	 */
	private <T> T admitted(Observable<T> run) throws OrtException {
		return observed((observed) -> {
			this.model.device.requireUsable(this.model.credit().payer());
			return whileOpen(() -> run.call(observed));
		});
	}

	/**
	 * Makes a run for the owner of an adopted session.
	 * @return its status, or null if the model or its pool has closed, and the run is
	 * still to be made
	 */
	@Nullable Long run(OrtTable.Run run, Executor locking, Route route) throws OrtException {
		if (!enter()) {
			return null;
		}
		AtomicLong status = new AtomicLong();
		try {
			return observed((observed) -> new Call<>(this.model,
					new Call.Terms(route, run.inputBytes(), List.of(), !run.overlap(), run.options(), observed),
					new Feed.OfOwner(run), () -> {
						OrtTable.releaseStatus(status.getAndSet(OrtTable.runNow(handle(), run.arguments())));
						if (status.get() != 0) {
							throw new RunFailed();
						}
						return 0L;
					})
				.run(locking));
		}
		catch (RunFailed ex) {
			return status.getAndSet(0);
		}
		catch (RuntimeException ex) {
			// A closing pool refuses work some time before it closes its models. Only an
			// attempt that failed may have changed the inputs.
			if (this.model.pool.state() == DeviceState.CLOSED && !(run.overlap() && status.get() != 0)) {
				return null;
			}
			throw ex;
		}
		finally {
			OrtTable.releaseStatus(status.get());
			exit();
		}
	}

	/** How many calls are using it, those that wait included. */
	int uses() {
		return this.uses.get() & ~CLOSING;
	}

	boolean isClosing() {
		return this.uses.get() >= CLOSING;
	}

	/** Has a step follow its last run. */
	@SuppressWarnings("FutureReturnValueIgnored")
	void whenRetired(Runnable step) {
		this.retired.thenRun(step);
	}

	private long handle() {
		return this.model.backend.binding().handleOf(this.session);
	}

	/** Returns the session's handle, which then lasts until {@link #destroy}. */
	long lend() throws OrtException {
		return whileOpen(() -> {
			this.lent = true;
			return handle();
		});
	}

	private <T> T observed(Observable<T> run) throws OrtException {
		Observed observed = this.model.device.observe(this.model.credit().payer(), this.model.name);
		return (observed != null) ? observed.around(() -> run.call(observed)) : run.call(null);
	}

	<T> T whileOpen(NativeCall<T> call) throws OrtException {
		enterOrThrow();
		try {
			return call.call();
		}
		finally {
			exit();
		}
	}

	/** Keeps the session open until {@link #exit}. */
	void enterOrThrow() {
		if (!enter()) {
			throw new IllegalStateException("The model " + Text.quote(this.model.name) + " is closed. Load it again.");
		}
	}

	private boolean enter() {
		return this.uses.getAndUpdate((count) -> (count < CLOSING) ? count + 1 : count) < CLOSING;
	}

	void exit() {
		if (this.uses.decrementAndGet() == CLOSING) {
			this.unused.complete(true);
		}
	}

	/**
	 * Refuses new runs, waits for those under way, and gives the weights back. Results
	 * stay valid. Closing again does nothing.
	 */
	void close() {
		int before = this.uses.getAndUpdate((count) -> count | CLOSING);
		if (before < CLOSING) {
			try {
				if (before > 0) {
					this.unused.join();
				}
				this.retired.complete(true);
				this.model.close();
				if (!this.lent) {
					destroy();
				}
				this.model.device.lifecycle.closers.remove(this.closer);
			}
			finally {
				this.closed.complete(true);
			}
		}
		this.closed.join();
	}

	/** Destroys the session of a closed copy. */
	void destroy() {
		this.model.destroy(this.session);
		this.options.release();
	}

	private interface Observable<T> {

		T call(@Nullable Observed observed) throws OrtException;

	}

	/**
	 * Stands for the status of an adopted session's run, which its owner gets as it is.
	 */
	private static final class RunFailed extends OrtException {

		private static final long serialVersionUID = 1;

		RunFailed() {
			super("The run failed in ONNX Runtime.");
		}

	}

}
