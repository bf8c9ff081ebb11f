package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.CudaPools;
import io.cudapool.CudaScope;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.Internals;
import io.cudapool.ScopeSpec;
import io.cudapool.driver.DeviceContext;
import io.cudapool.engine.base.Checks;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import org.jspecify.annotations.Nullable;

/**
 * How to load a model. Each method changes this object, which is for one thread.
 *
 * @see OnnxModels#model
 */
public final class ModelSpec {

	private final OnnxModels models;

	private final CudaPools pools;

	private final String name;

	private final List<Options> options = new ArrayList<>();

	private final Map<String, String> cudaOptions = new LinkedHashMap<>();

	private ScopeSpec where;

	private @Nullable String tenant;

	private @Nullable Duration timeout;

	private boolean everyDevice;

	private boolean spillable;

	private boolean replay;

	private int concurrency = Math.min(8, Math.max(2, Runtime.getRuntime().availableProcessors()));

	ModelSpec(OnnxModels models, CudaPools pools, String name) {
		if (name.isBlank()) {
			throw new IllegalArgumentException("The model's name is blank. Give it one for the meters and errors.");
		}
		this.models = models;
		this.pools = pools;
		this.name = name;
		this.where = pools.scope();
	}

	/** Uses this device, and not the least loaded one. */
	public ModelSpec device(int id) {
		this.where = this.where.device(id);
		this.everyDevice = false;
		return this;
	}

	/**
	 * Keeps a copy of the model on each pooled device that is usable at the load, and
	 * sends each run to the least loaded that is usable then. A run with
	 * {@link DeviceTensor}s goes to their device. The other options apply to each copy. A
	 * run that a device refuses goes to another, within its one timeout. Of this and
	 * {@link #device}, the later call wins.
	 */
	public ModelSpec everyDevice() {
		this.everyDevice = true;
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
		Checks.requireNotNegative("timeout", timeout);
		this.timeout = timeout;
		return this;
	}

	/**
	 * Sets the most runs at once, by default the number of cores, from 2 to 8. Each is a
	 * <i>lane</i>, which takes about 145 MiB of the card outside the pool, and opens only
	 * while callers queue and the card has room.
	 * @throws IllegalArgumentException if it is less than 1
	 */
	public ModelSpec concurrency(int lanes) {
		if (lanes < 1) {
			throw new IllegalArgumentException(
					"The concurrency of the model " + Text.quote(this.name) + " is " + lanes + ". Make it 1 or more.");
		}
		this.concurrency = lanes;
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
	 * Has runs of a recurring shape replayed from a CUDA graph, which gives the same bits
	 * without launching each kernel anew. Whatever could differ runs in the ordinary way.
	 * For the few milliseconds of a capture, another library's
	 * {@code cudaDeviceSynchronize} fails.
	 */
	public ModelSpec replay() {
		return replay(true);
	}

	/** As {@link #replay()}, or turns off what the properties have turned on. */
	public ModelSpec replay(boolean on) {
		this.replay = on;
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
		return load(ModelSource.of(file), null);
	}

	/** As {@link #load(Path)}, from the file's bytes. */
	public OnnxModel load(byte[] model) throws OrtException {
		return load(ByteBuffer.wrap(model));
	}

	/**
	 * As {@link #load(Path)}, from the bytes between a buffer's position and its limit.
	 */
	public OnnxModel load(ByteBuffer model) throws OrtException {
		return load(ModelSource.of(model), null);
	}

	/**
	 * Runs some code, and makes each session that it creates on this thread a model with
	 * these options. Its owner goes on using the {@link OrtSession}, and closes it. One
	 * that asks for CUDA keeps its own device and CUDA options. One that cannot be pooled
	 * is left alone, and the log says why.
	 * @return what the code returns
	 * @throws Exception what the code throws
	 */
	public <T extends @Nullable Object> T adopt(Callable<T> code) throws Exception {
		return Adoptions.ALL.during(this, code);
	}

	String name() {
		return this.name;
	}

	OnnxModels models() {
		return this.models;
	}

	/**
	 * Loads a model.
	 * @param owner the options of an adopted session
	 */
	OnnxModel load(ModelSource source, @Nullable OwnerOptions owner) throws OrtException {
		Backend backend = this.models.backend();
		List<ModelCopy> copies;
		if (owner != null && owner.hasCuda()) {
			copies = List.of(loadCopy(backend, this.where.device(owner.device()), source, owner));
		}
		else {
			copies = (this.everyDevice && this.pools.pools().size() > 1) ? loadOnEveryDevice(backend, source, owner)
					: List.of(loadCopy(backend, this.where, source, owner));
		}
		return this.models.keep(new OnnxModel(copies, owner != null));
	}

	/** Passes over the devices that are unusable. Any other failure leaves no copy. */
	private List<ModelCopy> loadOnEveryDevice(Backend backend, ModelSource source, @Nullable OwnerOptions owner)
			throws OrtException {
		List<ModelCopy> copies = new ArrayList<>();
		List<Exception> refusals = new ArrayList<>();
		try {
			for (DevicePool pool : this.pools.pools()) {
				try {
					copies.add(loadCopy(backend, this.where.device(pool.id()), source, owner));
				}
				catch (OrtException | CudaPoolException ex) {
					if (pool.state() == DeviceState.CLOSED
							|| !(ex instanceof DeviceUnavailableException || pool.failure().isPresent())) {
						throw ex;
					}
					refusals.add(ex);
				}
			}
		}
		catch (OrtException | RuntimeException | Error ex) {
			copies.forEach((copy) -> Log.quietly("Closing a copy of a model that did not load", copy::close));
			throw ex;
		}
		if (refusals.isEmpty()) {
			return copies;
		}
		String reasons = refusals.stream().map(Exception::getMessage).collect(Collectors.joining(" "));
		if (copies.isEmpty()) {
			throw new DeviceUnavailableException(
					"No device can take the model " + Text.quote(this.name) + ". " + reasons, null);
		}
		Log.at(Level.WARNING,
				"The model " + Text.quote(this.name) + " is only on the devices "
						+ copies.stream().map((copy) -> copy.model.pool.id()).toList() + ", until it is loaded again. "
						+ reasons);
		return copies;
	}

	private ModelCopy loadCopy(Backend backend, ScopeSpec place, ModelSource source, @Nullable OwnerOptions owner)
			throws OrtException {
		DevicePool pool = place.call(CudaScope::pool);
		// A closing pool must not free the memory of a session that it does not know yet.
		DeviceContext driver = Internals.guests(pool).lifecycle.context;
		driver.enter();
		GuardedOptions settings = null;
		try {
			settings = new GuardedOptions(this.spillable);
			settings.configure(backend, pool.id(), owner, List.copyOf(this.options), this.cudaOptions);
			ModelContext context = new ModelContext(backend, pool, this.name, this.tenant,
					(this.timeout != null) ? this.timeout : pool.acquireTimeout(), this.concurrency);
			return ModelCopy.load(context, settings, source, this.replay ? this.pools.pinned() : null);
		}
		catch (OrtException | RuntimeException | Error ex) {
			if (settings != null) {
				settings.release();
			}
			throw ex;
		}
		finally {
			driver.exit();
		}
	}

	/** Sets a session's options. */
	@FunctionalInterface
	public interface Options {

		/** Changes options that the model owns and closes. */
		void apply(SessionOptions options) throws OrtException;

	}

}
