package io.cudapool.guest.onnx;

import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.CudaPools;
import io.cudapool.CudaScope;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.ScopeSpec;
import io.cudapool.driver.DeviceContext;
import io.cudapool.engine.base.Checks;
import io.cudapool.error.CudaOutOfMemoryException;
import org.jspecify.annotations.Nullable;

/**
 * How to load a model. Each method changes this object, which is for one thread.
 *
 * @see OnnxModels#model
 */
public final class ModelSpec {

	private final OnnxModels models;

	private final String name;

	private final List<Options> options = new ArrayList<>();

	private final Map<String, String> cudaOptions = new LinkedHashMap<>();

	private ScopeSpec where;

	private @Nullable String tenant;

	private @Nullable Duration timeout;

	private boolean spillable;

	ModelSpec(OnnxModels models, CudaPools pools, String name) {
		if (name.isBlank()) {
			throw new IllegalArgumentException("The model's name is blank. Give it one for the meters and errors.");
		}
		this.models = models;
		this.name = name;
		this.where = pools.scope();
	}

	/** Uses this device, and not the least loaded one. */
	public ModelSpec device(int id) {
		this.where = this.where.device(id);
		return this;
	}

	/** Charges the weights and the runs to a tenant. */
	public ModelSpec tenant(String name) {
		this.where = this.where.tenant(Objects.requireNonNull(name, "name"));
		this.tenant = name;
		return this;
	}

	/**
	 * Lets the load and each run wait until this long after its start, and not the pool's
	 * {@code acquire-timeout}.
	 */
	public ModelSpec timeout(Duration timeout) {
		Checks.requireNotNegative("acquire-timeout", timeout);
		this.timeout = timeout;
		return this;
	}

	/**
	 * Lets the weights leave the card while the model is idle, as a
	 * {@linkplain io.cudapool.SpillGroup spill group} of its name. A run brings them
	 * back. Loading throws {@link IllegalArgumentException} if they may be shared with
	 * another model.
	 */
	public ModelSpec spillable() {
		this.spillable = true;
		return this;
	}

	/**
	 * Sets ONNX Runtime's own options. Calls add up: each load applies them in order, so
	 * the last to set an option wins. Memory patterns start off. The pool adds the CUDA
	 * provider, and refuses what it cannot make safe with an
	 * {@link IllegalArgumentException} that gives the reason.
	 */
	public ModelSpec options(Options options) {
		this.options.add(Objects.requireNonNull(options, "options"));
		return this;
	}

	/**
	 * Sets an option of the CUDA provider, such as {@code cudnn_conv_algo_search}.
	 * @throws IllegalArgumentException if it is not safe on the pool
	 */
	public ModelSpec cudaOption(String key, String value) {
		GuardedOptions.checkCudaOption(key, Objects.requireNonNull(value, "value"));
		this.cudaOptions.put(key, value);
		return this;
	}

	/**
	 * Loads the model from a file on any file system, waiting on a full pool. A model
	 * with external data must be on the default one.
	 * @throws CudaOutOfMemoryException if its weights do not fit in time
	 */
	public OnnxModel load(Path file) throws OrtException {
		return load(ModelFile.sizeOf(file), (environment, settings) -> ModelFile.open(file, environment, settings));
	}

	/** As {@link #load(Path)}, from the file's bytes. */
	public OnnxModel load(byte[] model) throws OrtException {
		return load(model.length, (environment, settings) -> environment.createSession(model, settings));
	}

	private OnnxModel load(long bytes, Source source) throws OrtException {
		Backend backend = this.models.backend();
		DevicePool pool = this.where.call(CudaScope::pool);
		// A closing pool must not destroy the stream of a session that it does not know
		// yet.
		DeviceContext context = Internals.guests(pool).lifecycle.context;
		context.enter();
		try {
			return load(bytes, source, backend, pool);
		}
		finally {
			context.exit();
		}
	}

	private OnnxModel load(long bytes, Source source, Backend backend, DevicePool pool) throws OrtException {
		ModelContext context = new ModelContext(backend, pool, this.name, this.tenant,
				(this.timeout != null) ? this.timeout : pool.acquireTimeout());
		GuardedOptions settings = new GuardedOptions(this.spillable);
		OnnxModel model;
		try {
			settings.configure(context, List.copyOf(this.options), this.cudaOptions);
			if (this.spillable) {
				context.makeSpillable();
			}
			model = OnnxModel.load(context, settings, bytes, () -> source.create(backend.environment(), settings),
					this.models::forget);
		}
		catch (OrtException | RuntimeException | Error ex) {
			settings.release();
			context.close();
			throw ex;
		}
		return this.models.keep(model);
	}

	/** Sets a session's options. */
	@FunctionalInterface
	public interface Options {

		/** Changes options that the model owns and closes. */
		void apply(SessionOptions options) throws OrtException;

	}

	private interface Source {

		OrtSession create(OrtEnvironment environment, SessionOptions options) throws OrtException;

	}

}
