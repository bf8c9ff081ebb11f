package io.cudapool.guest.onnx;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;

import ai.onnxruntime.NodeInfo;
import ai.onnxruntime.OnnxModelMetadata;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.Result;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.guest.OrtTable;
import org.jspecify.annotations.Nullable;

/**
 * An ONNX Runtime session whose weights and working memory come from a pool. Its methods
 * are {@link OrtSession}'s. Safe for use from any thread. Its runs go side by side over
 * one copy of the weights, up to its {@linkplain ModelSpec#concurrency concurrency}.
 * <p>
 * An input or a pinned output is an {@link OnnxTensor} or a {@link DeviceTensor}. A run
 * waits for a lane and its memory together, and throws {@link CudaOutOfMemoryException}
 * once its timeout is over, or sooner if the memory that it needs is held by callers that
 * wait themselves. The model goes on working after any failed run.
 */
public final class OnnxModel implements AutoCloseable {

	/** Added to {@link #uses} by {@link #close}. */
	private static final int CLOSING = 1 << 30;

	private final ModelContext model;

	private final GuardedOptions options;

	private final OrtSession session;

	private final Set<String> inputNames;

	private final Set<String> outputNames;

	private final Set<String> outputsOnDevice;

	private final Consumer<OnnxModel> whenClosed;

	/** Closes the session before a closing pool frees its memory. */
	private final Runnable closer = this::close;

	/** The calls that are using the session. */
	private final AtomicInteger uses = new AtomicInteger();

	private final CompletableFuture<Boolean> unused = new CompletableFuture<>();

	private final CompletableFuture<Boolean> closed = new CompletableFuture<>();

	/**
	 * Whether somebody else has the session's handle, and so says when it is destroyed.
	 */
	private final boolean lent;

	private OnnxModel(ModelContext model, GuardedOptions options, OrtSession session, boolean lent,
			Consumer<OnnxModel> whenClosed) {
		this.lent = lent;
		this.model = model;
		this.options = options;
		this.session = session;
		this.inputNames = Collections.unmodifiableSet(session.getInputNames());
		this.outputNames = Collections.unmodifiableSet(session.getOutputNames());
		this.outputsOnDevice = model.backend.outputsOnDevice(session);
		this.whenClosed = whenClosed;
	}

	/** Creates the session. If that fails, it closes the context and the options. */
	static OnnxModel load(ModelContext model, GuardedOptions options, ModelSource source, boolean lent,
			Consumer<OnnxModel> whenClosed) throws OrtException {
		OrtSession session = null;
		try {
			if (options.spillable) {
				model.makeSpillable();
			}
			long bytes = source.weightBytes();
			session = new Call<>(model, Call.Terms.ofLoad(bytes), () -> {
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
			OnnxModel loaded = new OnnxModel(model, options, session, lent, whenClosed);
			return model.pool.withContext(() -> {
				model.device.lifecycle.closers.add(loaded.closer, Closers.Phase.MODELS);
				return loaded;
			});
		}
		catch (OrtException | RuntimeException | Error ex) {
			model.close();
			model.destroy(session);
			options.release();
			throw ex;
		}
	}

	/** Its name in the endpoint, the meters and errors. */
	public String name() {
		return this.model.name;
	}

	/** The pool of the device that it is on. */
	public DevicePool pool() {
		return this.model.pool;
	}

	public long getNumInputs() {
		return this.inputNames.size();
	}

	public long getNumOutputs() {
		return this.outputNames.size();
	}

	public Set<String> getInputNames() {
		return this.inputNames;
	}

	public Set<String> getOutputNames() {
		return this.outputNames;
	}

	public Map<String, NodeInfo> getInputInfo() throws OrtException {
		return whileOpen(this.session::getInputInfo);
	}

	public Map<String, NodeInfo> getOutputInfo() throws OrtException {
		return whileOpen(this.session::getOutputInfo);
	}

	public OnnxModelMetadata getMetadata() throws OrtException {
		return whileOpen(this.session::getMetadata);
	}

	public long getProfilingStartTimeInNs() throws OrtException {
		return whileOpen(this.session::getProfilingStartTimeInNs);
	}

	public String endProfiling() throws OrtException {
		return whileOpen(this.session::endProfiling);
	}

	/** Computes every output. The caller closes the result. */
	public Result run(Map<String, ?> inputs) throws OrtException {
		return run(inputs, this.outputNames, Map.of(), null);
	}

	public Result run(Map<String, ?> inputs, @Nullable RunOptions runOptions) throws OrtException {
		return run(inputs, this.outputNames, Map.of(), runOptions);
	}

	public Result run(Map<String, ?> inputs, Set<String> requestedOutputs) throws OrtException {
		return run(inputs, requestedOutputs, Map.of(), null);
	}

	public Result run(Map<String, ?> inputs, Set<String> requestedOutputs, @Nullable RunOptions runOptions)
			throws OrtException {
		return run(inputs, requestedOutputs, Map.of(), runOptions);
	}

	/**
	 * Computes some outputs into the caller's tensors. Read a {@link DeviceTensor}
	 * through its buffer: the result's value for it is closed.
	 */
	public Result run(Map<String, ?> inputs, Map<String, ?> pinnedOutputs) throws OrtException {
		return run(inputs, Set.of(), pinnedOutputs, null);
	}

	public Result run(Map<String, ?> inputs, Set<String> requestedOutputs, Map<String, ?> pinnedOutputs)
			throws OrtException {
		return run(inputs, requestedOutputs, pinnedOutputs, null);
	}

	public Result run(Map<String, ?> inputs, Set<String> requestedOutputs, Map<String, ?> pinnedOutputs,
			@Nullable RunOptions runOptions) throws OrtException {
		return observed((observed) -> {
			this.model.device.requireUsable(this.model.credit().payer());
			return whileOpen(() -> run(new RunRequest(this.model, inputs, requestedOutputs, pinnedOutputs, runOptions),
					observed));
		});
	}

	private Result run(RunRequest request, @Nullable Observed observed) throws OrtException {
		return new Call<>(this.model, request.terms(observed), () -> {
			try (Arguments arguments = new Arguments(this.model, this.outputsOnDevice)) {
				return arguments.run(this.session, request);
			}
		}).run(Runnable::run);
	}

	/**
	 * Makes a run for the owner of an adopted session.
	 * @return its status, or null if the model or its pool has closed, and the run is
	 * still to be made
	 */
	@Nullable Long run(OrtTable.Run run, Executor locking) throws OrtException {
		if (!enter()) {
			return null;
		}
		AtomicLong status = new AtomicLong();
		try {
			return observed((observed) -> new Call<>(this.model,
					new Call.Terms(false, run.inputBytes(), List.of(), !run.overlap(), run.options(), observed), () -> {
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
			if (pool().state() == DeviceState.CLOSED && !(run.overlap() && status.get() != 0)) {
				return null;
			}
			throw ex;
		}
		finally {
			OrtTable.releaseStatus(status.get());
			exit();
		}
	}

	long handle() {
		return this.model.backend.binding().handleOf(this.session);
	}

	private <T> T observed(Observable<T> run) throws OrtException {
		Observed observed = this.model.device.observe(this.model.credit().payer(), name());
		return (observed != null) ? observed.around(() -> run.call(observed)) : run.call(null);
	}

	private <T> T whileOpen(NativeCall<T> call) throws OrtException {
		if (!enter()) {
			throw new IllegalStateException("The model " + Text.quote(name()) + " is closed. Load it again.");
		}
		try {
			return call.call();
		}
		finally {
			exit();
		}
	}

	private boolean enter() {
		return this.uses.getAndUpdate((count) -> (count < CLOSING) ? count + 1 : count) < CLOSING;
	}

	private void exit() {
		if (this.uses.decrementAndGet() == CLOSING) {
			this.unused.complete(true);
		}
	}

	/**
	 * Refuses new runs, waits for those under way, and gives the weights back. Results
	 * stay valid. Closing again does nothing.
	 */
	@Override
	public void close() {
		int before = this.uses.getAndUpdate((count) -> count | CLOSING);
		if (before < CLOSING) {
			try {
				if (before > 0) {
					this.unused.join();
				}
				this.whenClosed.accept(this);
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

	/** Closes a model that nobody has been given. */
	void discard() {
		close();
		if (this.lent) {
			destroy();
		}
	}

	/** Destroys the session of a closed model. */
	void destroy() {
		this.model.destroy(this.session);
		this.options.release();
	}

	@Override
	public String toString() {
		return "OnnxModel[" + Text.quote(name()) + ", device=" + pool().id()
				+ (this.model.backend.simulated() ? ", on the CPU" : "")
				+ ((this.uses.get() >= CLOSING) ? ", closed" : "") + "]";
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
