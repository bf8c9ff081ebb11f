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
import io.cudapool.engine.admission.Turns;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Observer;
import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import org.jspecify.annotations.Nullable;

/**
 * An ONNX Runtime session whose weights and working memory come from a pool. Its methods
 * are {@link OrtSession}'s. Safe for use from any thread; its runs take turns, in order
 * of arrival, and a caller is refused if {@code max-waiters} of its tenant's runs wait
 * for one already.
 * <p>
 * An input or a pinned output is an {@link OnnxTensor} or a {@link DeviceTensor}. On a
 * full pool a run waits, and throws {@link CudaOutOfMemoryException} once its timeout is
 * over, or sooner if the memory that it needs is held by callers that wait themselves.
 * The model goes on working after any failed run.
 */
public final class OnnxModel implements AutoCloseable {

	private final Home home;

	private final GuardedOptions options;

	private final OrtSession session;

	private final @Nullable Weights weights;

	private final Set<String> inputNames;

	private final Set<String> outputNames;

	private final Set<String> outputsOnDevice;

	private final Consumer<OnnxModel> whenClosed;

	private final Needs needs = new Needs();

	/** Closes the session before a closing pool destroys its stream. */
	private final Runnable closer = this::close;

	/** Each use of the session reads, and closing writes. */
	private final ReadWriteLock uses = new ReentrantReadWriteLock();

	private final Turns turns;

	private volatile boolean closing;

	/** Guarded by the write lock. */
	private boolean closed;

	private OnnxModel(Home home, GuardedOptions options, @Nullable Weights weights, OrtSession session,
			Consumer<OnnxModel> whenClosed) {
		this.home = home;
		this.options = options;
		this.weights = weights;
		this.session = session;
		this.inputNames = Collections.unmodifiableSet(session.getInputNames());
		this.outputNames = Collections.unmodifiableSet(session.getOutputNames());
		this.outputsOnDevice = home.backend().outputsOnDevice(session);
		this.whenClosed = whenClosed;
		this.turns = new Turns(home.pool().engine().refusals, home.usage().name);
	}

	/**
	 * Creates the session. The model owns the home and the options only if this returns.
	 */
	static OnnxModel load(Home home, GuardedOptions options, boolean spillable,
			SessionAllocator.NativeCall<OrtSession> create, Consumer<OnnxModel> whenClosed) throws OrtException {
		Weights weights = spillable ? new Weights(home) : null;
		OrtSession session = null;
		try {
			try (Attempts attempts = new Attempts(home, weights, null)) {
				session = attempts.make(0, (scope, onPeak, nanosLeft) -> new Load(scope, onPeak, nanosLeft, weights),
						create);

			}
			OnnxModel model = new OnnxModel(home, options, weights, session, whenClosed);
			home.pool().withContext(() -> {
				home.pool().engine().lifecycle.closers.add(model.closer, Closers.Phase.GRAPHS);
				return model;
			});
			return model;
		}
		catch (OrtException | RuntimeException | Error ex) {
			if (session != null) {
				closeSession(home, session);
			}
			if (weights != null) {
				weights.close();
			}
			throw ex;
		}
	}

	/** Its name in the endpoint, the meters and errors. */
	public String name() {
		return this.home.usage().name;
	}

	/** The pool of the device that it is on. */
	public DevicePool pool() {
		return this.home.pool();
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
		Observed observed = pool().engine().observe(Observer.Type.MODEL, this.home.account(), name());
		return (observed != null)
				? observed.around(() -> run(inputs, requestedOutputs, pinnedOutputs, runOptions, observed))
				: run(inputs, requestedOutputs, pinnedOutputs, runOptions, null);
	}

	private Result run(Map<String, ?> inputs, Set<String> requestedOutputs, Map<String, ?> pinnedOutputs,
			@Nullable RunOptions runOptions, @Nullable Observed observed) throws OrtException {
		pool().engine().refusals.requireUsable(this.home.account());
		return whileOpen(() -> {
			Result result = null;
			try {
				try (Arguments arguments = new Arguments(this.home, this.outputsOnDevice);
						Attempts attempts = new Attempts(this.home, this.weights, observed)) {
					attempts.takeTurn(this.turns);
					arguments.add(inputs, requestedOutputs, pinnedOutputs);
					requireOpen(runOptions);
					result = learn(arguments.size, attempts,
							() -> this.session.run(arguments.inputs, requestedOutputs, arguments.outputs, runOptions));
					arguments.deliver(result);

				}
				this.home.usage().runs.increment();
				return result;
			}
			catch (RuntimeException | Error ex) {
				if (result != null) {
					result.close();
				}
				if (ex instanceof CudaOutOfMemoryException) {
					this.home.usage().failures.increment();
				}
				throw ex;
			}
		});
	}

	private Result learn(long size, Attempts attempts, SessionAllocator.NativeCall<Result> call) throws OrtException {
		try {
			Result result = attempts.make(this.needs.expected(size), Work::new, call);
			this.needs.note(size, attempts.peak());
			return result;
		}
		catch (CudaOutOfMemoryException ex) {
			// One impossible request must not make the next of its size run alone.
			if (attempts.peak() > 0 && ex.reason() != Reason.TOO_LARGE) {
				this.needs.noteAtLeast(size, attempts.peak());
			}
			throw ex;
		}
	}

	private <T> T whileOpen(SessionAllocator.NativeCall<T> call) throws OrtException {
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

	/** A run would read the freed memory of closed options. Only their getters check. */
	private static void requireOpen(@Nullable RunOptions runOptions) throws OrtException {
		try {
			if (runOptions != null) {
				runOptions.getLogVerbosityLevel();
			}
		}
		catch (IllegalStateException ex) {
			throw new IllegalArgumentException("The run's options are closed. Close them after the run.", ex);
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
				closeSession(this.home, this.session);
				this.options.release();
				if (this.weights != null) {
					Log.quietly("Closing a model's spill group", this.weights::close);
				}
				this.home.close();
				pool().engine().lifecycle.closers.remove(this.closer);
			}
		}
		finally {
			lock.unlock();
		}
	}

	/** ONNX Runtime's destructors may end the process when CUDA fails under them. */
	private static void closeSession(Home home, OrtSession session) {
		if (home.backend().simulated() || home.pool().failure().isEmpty()) {
			try {
				session.close();
			}
			catch (OrtException ex) {
				Log.at(Level.WARNING, "Closing the model " + Text.quote(home.usage().name) + " failed", ex);
			}
		}
	}

	@Override
	public String toString() {
		return "OnnxModel[" + Text.quote(name()) + ", device=" + pool().id()
				+ (this.home.backend().simulated() ? ", on the CPU" : "") + (this.closing ? ", closed" : "") + "]";
	}

}
