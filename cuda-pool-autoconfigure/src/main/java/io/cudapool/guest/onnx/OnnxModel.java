package io.cudapool.guest.onnx;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;

import ai.onnxruntime.NodeInfo;
import ai.onnxruntime.OnnxModelMetadata;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.Result;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.DevicePool;
import io.cudapool.driver.Cleanup;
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

	/** One for each of its devices, in their order. */
	private final List<ModelCopy> copies;

	/** Answers for the model's names and shapes, and is the first to close. */
	private final ModelCopy first;

	private final boolean adopted;

	private final Set<String> inputNames;

	private final Set<String> outputNames;

	OnnxModel(List<ModelCopy> copies, boolean adopted) {
		this.copies = List.copyOf(copies);
		this.first = copies.get(0);
		this.adopted = adopted;
		this.inputNames = Collections.unmodifiableSet(this.first.session.getInputNames());
		this.outputNames = Collections.unmodifiableSet(this.first.session.getOutputNames());
	}

	/** Its name in the endpoint, the meters and errors. */
	public String name() {
		return this.first.model.name;
	}

	/**
	 * The pool of the device that it is on. For a model on
	 * {@linkplain ModelSpec#everyDevice every device} it is that of the least loaded
	 * usable one, and so may differ from call to call: ask once for all the tensors of a
	 * run.
	 */
	public DevicePool pool() {
		return new Route(this.copies).copy().model.pool;
	}

	/** The pools of all the devices that have a copy of it, usable or not. */
	public List<DevicePool> pools() {
		return this.copies.stream().map((copy) -> copy.model.pool).toList();
	}

	/** Whether it is somebody else's session, which that owner closes. */
	public boolean isAdopted() {
		return this.adopted;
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
		return this.first.whileOpen(this.first.session::getInputInfo);
	}

	public Map<String, NodeInfo> getOutputInfo() throws OrtException {
		return this.first.whileOpen(this.first.session::getOutputInfo);
	}

	public OnnxModelMetadata getMetadata() throws OrtException {
		return this.first.whileOpen(this.first.session::getMetadata);
	}

	public long getProfilingStartTimeInNs() throws OrtException {
		return this.first.whileOpen(this.first.session::getProfilingStartTimeInNs);
	}

	/** Ends the profiling of every copy, and returns the file of the first. */
	public String endProfiling() throws OrtException {
		for (ModelCopy other : this.copies.subList(1, this.copies.size())) {
			other.whileOpen(other.session::endProfiling);
		}
		return this.first.whileOpen(this.first.session::endProfiling);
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
		Route route = new Route(this.copies, inputs, pinnedOutputs);
		return route.follow((copy) -> copy.run(inputs, requestedOutputs, pinnedOutputs, runOptions, route));
	}

	/**
	 * Computes every output, and holds no thread while the run waits. The inputs may be
	 * closed as soon as this returns, but a {@link DeviceTensor}'s buffer must not be
	 * written to before the run has ended. Every failure comes through the future.
	 * <p>
	 * Whoever reads the result closes it. The future, or any later stage, may be
	 * cancelled at any moment: a result that comes too late is closed at once, and one
	 * that is dropped unread once it has been garbage-collected.
	 */
	public CompletableFuture<Result> runAsync(Map<String, ?> inputs) {
		return AsyncRun.start(this.copies, inputs, this.outputNames);
	}

	/**
	 * Computes every output, and leaves it on the device, whatever its shape. The tensors
	 * count for the model's tenant, outlive the model, and can be another run's inputs.
	 * The caller closes each.
	 * @throws IllegalArgumentException if an output is not a tensor of numbers or
	 * booleans
	 */
	public Map<String, DeviceTensor> runOnDevice(Map<String, ?> inputs) throws OrtException {
		Route route = new Route(this.copies, inputs, Map.of());
		return route.follow((copy) -> copy.runOnDevice(inputs, route));
	}

	/**
	 * Makes a run for the owner of an adopted session.
	 * @return its status, or null if the model or its pool has closed, and the run is
	 * still to be made
	 */
	@Nullable Long run(OrtTable.Run run, Executor locking) throws OrtException {
		Route route = new Route(this.copies);
		return route.follow((copy) -> Optional.ofNullable(copy.run(run, locking, route))).orElse(null);
	}

	/** Returns the session for an adopted model's owner, who must {@link #destroy} it. */
	long lend() throws OrtException {
		return this.first.lend();
	}

	/** Has a step follow its closing, or that of its pools. */
	void whenClosed(Runnable step) {
		this.copies.forEach((copy) -> copy.whenRetired(step));
	}

	/**
	 * Refuses new runs, waits for those under way, and gives the weights back. Results
	 * stay valid. Runs that {@link #runAsync} has accepted count as under way. Closing
	 * again does nothing.
	 */
	@Override
	public void close() {
		Cleanup.each(this.copies, ModelCopy::close);
	}

	/** Destroys the session that the owner of a closed model had. */
	void destroy() {
		this.first.destroy();
	}

	@Override
	public String toString() {
		return "OnnxModel[" + Text.quote(name())
				+ ((this.copies.size() == 1) ? ", device=" + pool().id()
						: ", devices=" + pools().stream().map(DevicePool::id).toList())
				+ (this.first.model.backend.simulated() ? ", on the CPU" : "")
				+ (this.first.isClosing() ? ", closed" : "") + "]";
	}

}
