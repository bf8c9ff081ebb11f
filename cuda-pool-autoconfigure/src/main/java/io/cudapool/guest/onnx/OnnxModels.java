package io.cudapool.guest.onnx;

import java.nio.file.Path;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.function.BiConsumer;

import ai.onnxruntime.OrtException;
import io.cudapool.CudaPools;
import io.cudapool.DeviceState;
import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaUnavailableException;
import org.jspecify.annotations.Nullable;

/**
 * Loads ONNX Runtime's models onto the pools. Safe for use from any thread.
 *
 * <pre>{@code
 * OnnxModel ranker = models.model("ranker").tenant("search").load(Path.of("ranker.onnx"));
 * try (OrtSession.Result result = ranker.run(Map.of("tokens", tokens))) {
 *     return (float[][]) result.get(0).getValue();
 * }
 * }</pre>
 *
 * Spring Boot makes one when {@code cuda.pool.guests.onnx-runtime.enabled} is true. On
 * the simulated driver the models run on the CPU.
 */
public final class OnnxModels implements AutoCloseable {

	private final CudaPools pools;

	private final Backend backend;

	private final BiConsumer<String, ModelSpec> presets;

	private final Deque<OnnxModel> open = new ConcurrentLinkedDeque<>();

	private volatile boolean closed;

	/**
	 * Starts ONNX Runtime, if the application has not. To give its environment options,
	 * call {@code OrtEnvironment.getEnvironment} with them first.
	 * @throws CudaUnavailableException if this version or platform is not supported
	 */
	public OnnxModels(CudaPools pools) {
		this(pools, (name, spec) -> {
		});
	}

	/**
	 * As {@link #OnnxModels(CudaPools)}, with options by name.
	 * @param presets sets the options of each model that is loaded or adopted, before any
	 * that the code gives
	 */
	public OnnxModels(CudaPools pools, BiConsumer<String, ModelSpec> presets) {
		this.pools = pools;
		this.presets = Objects.requireNonNull(presets, "presets");
		this.backend = Backend.of(pools.driver());
	}

	/** Loads a model on the least loaded device, under the name of its file. */
	public OnnxModel load(Path file) throws OrtException {
		return model(String.valueOf(file.getFileName())).load(file);
	}

	/**
	 * Starts a model with a device, a tenant, a timeout or options.
	 * @param name the label of its memory, and its name in the endpoint, meters and
	 * errors
	 */
	public ModelSpec model(String name) {
		ModelSpec spec = new ModelSpec(this, this.pools, name);
		this.presets.accept(name, spec);
		return spec;
	}

	/**
	 * The open model of a name, whether it was declared, loaded or adopted. Of several,
	 * it is the latest.
	 * @throws IllegalArgumentException if there is none
	 */
	public OnnxModel require(String name) {
		return this.open.stream()
			.filter((model) -> model.name().equals(name))
			.findFirst()
			.orElseThrow(() -> new IllegalArgumentException("No model named " + Text.quote(name)
					+ " is open. The open ones are " + all().stream().map((model) -> Text.quote(model.name())).toList()
					+ ". Use one of those, or load it first."));
	}

	/** The open models, the latest first. */
	public List<OnnxModel> all() {
		return List.copyOf(this.open);
	}

	/**
	 * Why a session with somebody else's options cannot be a model here, if there is a
	 * reason.
	 */
	@Nullable String obstacleTo(OwnerOptions options) {
		return (options.hasCuda() && this.pools.pool(options.device()).isEmpty())
				? "device " + options.device() + " has no pool" : options.obstacle(isOnCpu());
	}

	/** Whether the models run on the CPU, because the driver is simulated. */
	public boolean isOnCpu() {
		return this.backend.simulated();
	}

	boolean hasClosedPools() {
		return this.pools.pools().stream().anyMatch((pool) -> pool.state() == DeviceState.CLOSED);
	}

	Backend backend() {
		if (this.closed) {
			throw closed();
		}
		this.backend.requireEnvironment();
		return this.backend;
	}

	OnnxModel keep(OnnxModel model) {
		this.open.addFirst(model);
		model.whenClosed(() -> this.open.remove(model));
		if (this.closed) {
			model.close();
			throw closed();
		}
		return model;
	}

	private static IllegalStateException closed() {
		return new IllegalStateException("The models are closed, so no more can be loaded.");
	}

	/** Closes the models that are open, each after its runs. */
	@Override
	public void close() {
		this.closed = true;
		Cleanup.each(this.open, OnnxModel::close);
	}

}
