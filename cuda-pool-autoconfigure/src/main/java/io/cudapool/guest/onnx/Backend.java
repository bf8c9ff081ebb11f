package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtProvider;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.DevicePool;
import io.cudapool.driver.CudaDriver;
import io.cudapool.engine.base.Log;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.guest.OrtBridge;
import org.jspecify.annotations.Nullable;

/**
 * Where sessions run: on the GPU, or on the CPU beside a simulated driver.
 *
 * @param bridge null on a host that cannot load it, which only the simulator accepts
 */
record Backend(OrtEnvironment environment, boolean simulated, @Nullable OrtBridge bridge, Binding binding) {

	static Backend of(CudaDriver driver) {
		boolean simulated = driver.name().equals("simulated");
		OrtEnvironment environment = load();
		Versions.check(environment.getVersion());
		OrtBridge bridge;
		try {
			bridge = OrtBridge.open();

		}
		catch (CudaUnavailableException ex) {
			if (!simulated) {
				throw ex;
			}
			Log.at(Level.WARNING, "ONNX Runtime's models run on the CPU, because the driver is simulated."
					+ " Their memory does not count in the pool: " + ex.problem());
			return new Backend(environment, true, null, new Binding());
		}
		if (simulated) {
			Log.at(Level.WARNING, "ONNX Runtime's models run on the CPU, because the driver is simulated."
					+ " Their memory counts in the pool as if it were on the device.");
		}
		else if (!OrtEnvironment.getAvailableProviders().contains(OrtProvider.CUDA)) {
			throw new CudaUnavailableException("This build of ONNX Runtime has no CUDA provider.",
					"Depend on com.microsoft.onnxruntime:onnxruntime_gpu in place of onnxruntime.", null);
		}
		Binding binding = new Binding();
		binding.standIn(bridge);
		return new Backend(environment, simulated, bridge, binding);
	}

	private static OrtEnvironment load() {
		try {
			return OrtEnvironment.getEnvironment();
		}
		catch (LinkageError ex) {
			throw new CudaUnavailableException("ONNX Runtime's native library did not load: " + ex + ".",
					"Use a jar of ONNX Runtime that has one for this platform.", ex);
		}
	}

	/**
	 * The outputs that a session computes into device memory. No other may be pinned
	 * there: version 1.29 would have the CPU write to it, as GreedySearch does.
	 */
	Set<String> outputsOnDevice(OrtSession session) {
		Set<String> found = new HashSet<>();
		if (!this.simulated && this.bridge != null) {
			List<String> names = List.copyOf(session.getOutputNames());
			try {
				boolean[] onDevice = this.bridge.outputsOnDevice(this.binding.handleOf(session), names.size());
				IntStream.range(0, names.size()).filter((i) -> onDevice[i]).forEach((i) -> found.add(names.get(i)));
			}
			catch (IllegalStateException ex) {
				Log.at(Level.DEBUG, "ONNX Runtime does not say where a model's outputs are", ex);
			}
		}
		return found;
	}

	/** A tensor over device memory that it does not own. */
	OnnxTensor tensorAt(int device, long address, DeviceTensor like) {
		return this.binding.tensorOf(
				Objects.requireNonNull(this.bridge)
					.createTensor(memory(), device, address, like.buffer.sizeBytes(), like.shape, like.elementType),
				like.type, like.shape);
	}

	/** What reads the options' terminate flag, if anything can. */
	@Nullable BooleanSupplier terminateFlagOf(@Nullable RunOptions options) {
		OrtBridge open = this.bridge;
		if (options == null || open == null) {
			return null;
		}
		long handle = this.binding.handleOf(options);
		return () -> open.isTerminated(handle);
	}

	/** Without the bridge, nothing keeps the environment alive for a late load. */
	void requireEnvironment() {
		if (this.bridge == null) {
			OrtBridge.requireNoShutdown();
		}
	}

	/** ONNX Runtime's name for the memory. */
	String memory() {
		return this.simulated ? "Cpu" : "Cuda";
	}

	/** ONNX Runtime's number for a pool's device. */
	int deviceOf(DevicePool pool) {
		return this.simulated ? 0 : pool.id();
	}

}
