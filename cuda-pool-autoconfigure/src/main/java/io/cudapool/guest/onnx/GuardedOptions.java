package io.cudapool.guest.onnx;

import java.util.List;
import java.util.Map;
import java.util.Set;

import ai.onnxruntime.OnnxTensorLike;
import ai.onnxruntime.OrtEpDevice;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.SessionOptions;
import ai.onnxruntime.OrtSession.SessionOptions.ExecutionMode;
import ai.onnxruntime.providers.OrtCUDAProviderOptions;
import ai.onnxruntime.providers.OrtTensorRTProviderOptions;
import io.cudapool.guest.OrtTable;
import org.jspecify.annotations.Nullable;

/**
 * A session's options, which refuse what the pool cannot make safe. ONNX Runtime has no
 * way to read options back, so they are checked as the user sets them.
 */
final class GuardedOptions extends SessionOptions {

	static final String ONE_STREAM = "use_ep_level_unified_stream";

	static final String USE_POOL = "session.use_env_allocators";

	private static final String OPTIONS_FROM_FILE = "ORT_LOAD_CONFIG_FROM_MODEL";

	private static final Set<String> POOL_SETS = Set.of("device_id", "has_user_compute_stream", "user_compute_stream",
			"gpu_mem_limit", "gpu_external_alloc", "gpu_external_free", "gpu_external_empty_cache");

	final boolean spillable;

	boolean hasCustomOperators;

	/**
	 * Whether its operators time their kernels, for which they wait for the whole device.
	 */
	boolean tunes;

	private boolean simulated;

	GuardedOptions(boolean spillable) {
		this.spillable = spillable;
	}

	/** Throws unless an option of the CUDA provider is safe. */
	static void checkCudaOption(String key, String value) {
		if (key.equals("enable_cuda_graph") && !isFalse(value)) {
			throw refusal(key, "a graph would replay into memory that the pool has given to others since");
		}
		if (key.equals("do_copy_in_default_stream") && isFalse(value)) {
			throw refusal(key + "=" + value, "copies would use memory on a stream that the pool does not know");
		}
		if (POOL_SETS.contains(key)) {
			throw refusal(key,
					"the pool chooses the device, the stream and the memory; see device(...) and tenant(...)");
		}
	}

	static boolean tunes(Map<String, String> cudaOptions) {
		return !isFalse(cudaOptions.getOrDefault("tunable_op_tuning_enable", "0"));
	}

	private static boolean isFalse(String value) {
		return value.equals("0") || value.equalsIgnoreCase("false");
	}

	private static IllegalArgumentException refusal(String option, String reason) {
		return new IllegalArgumentException(
				"A model on the pool cannot have " + option + ": " + reason + ". Leave it out.");
	}

	/**
	 * Applies an adopted session's own options, the pool's defaults, then the user's
	 * options, then what must hold.
	 */
	void configure(Backend backend, int device, @Nullable OwnerOptions owner, List<ModelSpec.Options> user,
			Map<String, String> cudaOptions) throws OrtException {
		if ("1".equals(System.getenv(OPTIONS_FROM_FILE))) {
			throw new IllegalStateException("The environment variable " + OPTIONS_FROM_FILE + "=1 has ONNX Runtime drop"
					+ " a session's options, which would take the model out of the pool. Unset it, and use options(...).");
		}
		this.tunes = tunes(cudaOptions) || (owner != null && owner.settings().contains(OrtTable.Setting.TUNING));
		if (owner != null) {
			owner.copyInto(this);
			this.hasCustomOperators = owner.settings().contains(OrtTable.Setting.CUSTOM_OPERATORS);
			if (owner.sharesMemory()) {
				refuseIfSpillable("addInitializer or custom operators", "other sessions may share its memory");
			}
		}
		// A pattern is one block for all of a run's tensors, held for all of the run.
		setMemoryPatternOptimization(owner != null && owner.wantsMemoryPatterns());
		this.simulated = backend.simulated();
		for (ModelSpec.Options options : user) {
			options.apply(this);
		}
		if (backend.hasBridge()) {
			super.addConfigEntry(USE_POOL, "1");
		}
		if (!this.simulated && (owner == null || !owner.hasCuda())) {
			try (OrtCUDAProviderOptions cuda = new OrtCUDAProviderOptions(device)) {
				for (Map.Entry<String, String> option : cudaOptions.entrySet()) {
					// Each lane needs a stream of its own.
					cuda.add(option.getKey(), option.getKey().equals(ONE_STREAM) ? "0" : option.getValue());
				}
				super.addCUDA(cuda);
			}
		}
		else if (this.simulated && backend.hasBridge()) {
			// A refusal of memory on one of ONNX Runtime's workers would end the process.
			setIntraOpNumThreads(1);
		}
	}

	/** Beside the simulator a run has no workers, so it cannot share any. */
	@Override
	public void disablePerSessionThreads() throws OrtException {
		if (!this.simulated) {
			super.disablePerSessionThreads();
		}
	}

	@Override
	public void setExecutionMode(ExecutionMode mode) throws OrtException {
		if (mode == ExecutionMode.PARALLEL) {
			throw refusal("the parallel execution mode", "its threads would allocate for no run that the pool can see");
		}
		super.setExecutionMode(mode);
	}

	@Override
	public void addConfigEntry(String key, String value) throws OrtException {
		if (USE_POOL.equals(key) && !"1".equals(value)) {
			throw refusal(key + "=" + value, "its memory would not come from the pool");
		}
		if (key.endsWith(".enable_cuda_graph")) {
			checkCudaOption("enable_cuda_graph", value);
		}
		super.addConfigEntry(key, value);
	}

	@Override
	public void addInitializer(String name, OnnxTensorLike initializer) throws OrtException {
		refuseIfSpillable("addInitializer", "those weights are shared with other sessions");
		super.addInitializer(name, initializer);
	}

	@Override
	public void registerCustomOpLibrary(String path) throws OrtException {
		noteCustomOperators();
		super.registerCustomOpLibrary(path);
	}

	@Override
	public void registerCustomOpsUsingFunction(String function) throws OrtException {
		noteCustomOperators();
		super.registerCustomOpsUsingFunction(function);
	}

	private void noteCustomOperators() {
		this.hasCustomOperators = true;
		refuseIfSpillable("custom operators", "they may change its memory, or share it with other sessions");
	}

	private void refuseIfSpillable(String option, String reason) {
		if (this.spillable) {
			throw new IllegalArgumentException(
					"A spillable model cannot have " + option + ": " + reason + ". Leave one of them out.");
		}
	}

	@Override
	public void addCUDA(int device) {
		throw ownProvider();
	}

	@Override
	public void addCUDA(OrtCUDAProviderOptions options) {
		throw ownProvider();
	}

	private static IllegalArgumentException ownProvider() {
		return refusal("addCUDA", "the pool adds that provider, with device(...) and each cudaOption(...)");
	}

	@Override
	public void addTensorrt(int device) {
		throw otherProvider("TensorRT");
	}

	@Override
	public void addTensorrt(OrtTensorRTProviderOptions options) {
		throw otherProvider("TensorRT");
	}

	@Override
	public void addExecutionProvider(List<OrtEpDevice> devices, Map<String, String> options) {
		throw otherProvider("another execution provider");
	}

	private static IllegalArgumentException otherProvider(String name) {
		return refusal(name, "it would use memory on streams that the pool does not know");
	}

	/** The model closes them, since a session needs the libraries that they loaded. */
	@Override
	public void close() {
	}

	void release() {
		super.close();
	}

}
