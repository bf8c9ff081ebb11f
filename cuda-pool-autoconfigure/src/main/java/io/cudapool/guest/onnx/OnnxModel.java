package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;
import java.util.Collections;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.Consumer;

import ai.onnxruntime.NodeInfo;
import ai.onnxruntime.OnnxModelMetadata;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.Result;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.DevicePool;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaOutOfMemoryException;
import org.jspecify.annotations.Nullable;

/**
 * An ONNX Runtime session whose weights and working memory come from a pool. Its methods
 * are {@link OrtSession}'s. Safe for use from any thread; its runs take turns, in order
 * of arrival.
 * <p>
 * An input or a pinned output is an {@link OnnxTensor} or a {@link DeviceTensor}. A run
 * waits for its turn and its memory together, and throws {@link CudaOutOfMemoryException}
 * once its timeout is over, or sooner if the memory that it needs is held by callers that
 * wait themselves. The model goes on working after any failed run.
 */
public final class OnnxModel implements AutoCloseable {

	private final ModelContext model;

	private final GuardedOptions options;

	private final OrtSession session;

	private final Set<String> inputNames;

	private final Set<String> outputNames;

	private final Set<String> outputsOnDevice;

	private final Consumer<OnnxModel> whenClosed;

	/** Closes the session before a closing pool destroys its stream. */
	private final Runnable closer = this::close;

	/** Each use of the session reads, and closing writes. */
	private final ReadWriteLock uses = new ReentrantReadWriteLock();

	private volatile boolean closing;

	/** Guarded by the write lock. */
	private boolean closed;

	private OnnxModel(ModelContext model, GuardedOptions options, OrtSession session, Consumer<OnnxModel> whenClosed) {
		this.model = model;
		this.options = options;
		this.session = session;
		this.inputNames = Collections.unmodifiableSet(session.getInputNames());
		this.outputNames = Collections.unmodifiableSet(session.getOutputNames());
		this.outputsOnDevice = model.backend.outputsOnDevice(session);
		this.whenClosed = whenClosed;
	}

	/**
	 * Creates the session. The model owns the context and the options only if this
	 * returns.
	 */
	static OnnxModel load(ModelContext model, GuardedOptions options, long bytes, NativeCall<OrtSession> create,
			Consumer<OnnxModel> whenClosed) throws OrtException {
		OrtSession session = new Call<>(model, Call.Terms.ofLoad(bytes), () -> {
			OrtSession created = create.call();
			// It fills the weights on the legacy stream, which no other waits for.
			Log.quietly("Waiting for a model's weights", model.device.stream(0).timeline::settle);
			return created;
		}).run();
		try {
			OnnxModel loaded = new OnnxModel(model, options, session, whenClosed);
			return model.pool.withContext(() -> {
				model.device.lifecycle.closers.add(loaded.closer, Closers.Phase.GRAPHS);
				return loaded;
			});
		}
		catch (RuntimeException | Error ex) {
			closeSession(model, session);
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
		Observed observed = this.model.device.observe(this.model.credit().payer(), name());
		NativeCall<Result> run = () -> {
			this.model.device.requireUsable(this.model.credit().payer());
			return whileOpen(() -> run(new RunRequest(this.model, inputs, requestedOutputs, pinnedOutputs, runOptions),
					observed));
		};
		return (observed != null) ? observed.around(run::call) : run.call();
	}

	private Result run(RunRequest request, @Nullable Observed observed) throws OrtException {
		return new Call<>(this.model, request.terms(observed), () -> {
			try (Arguments arguments = new Arguments(this.model, this.outputsOnDevice)) {
				return arguments.run(this.session, request);
			}
		}).run();
	}

	private <T> T whileOpen(NativeCall<T> call) throws OrtException {
		requireOpen();
		Lock lock = this.uses.readLock();
		lock.lock();
		try {
			requireOpen();
			return call.call();
		}
		finally {
			lock.unlock();
		}
	}

	private void requireOpen() {
		if (this.closing) {
			throw new IllegalStateException("The model " + Text.quote(name()) + " is closed. Load it again.");
		}
	}

	/**
	 * Refuses new runs, waits for those under way, and gives the weights back. Results
	 * stay valid. Closing again does nothing.
	 */
	@Override
	public void close() {
		this.closing = true;
		Lock lock = this.uses.writeLock();
		lock.lock();
		try {
			if (!this.closed) {
				this.closed = true;
				this.whenClosed.accept(this);
				closeSession(this.model, this.session);
				this.options.release();

				this.model.close();
				this.model.device.lifecycle.closers.remove(this.closer);
			}
		}
		finally {
			lock.unlock();
		}
	}

	/** ONNX Runtime's destructors may end the process when CUDA fails under them. */
	private static void closeSession(ModelContext model, OrtSession session) {
		if (model.backend.simulated() || model.pool.failure().isEmpty()) {
			model.threads.runAndWait(() -> {
				try {
					session.close();
				}
				catch (OrtException ex) {
					Log.at(Level.WARNING, "Closing the model " + Text.quote(model.name) + " failed", ex);
				}
			});
		}
	}

	@Override
	public String toString() {
		return "OnnxModel[" + Text.quote(name()) + ", device=" + pool().id()
				+ (this.model.backend.simulated() ? ", on the CPU" : "") + (this.closing ? ", closed" : "") + "]";
	}

}
