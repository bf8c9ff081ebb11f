package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtProvider;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.DevicePool;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.base.Log;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.guest.OrtBridge;
import io.cudapool.guest.OrtTensors;
import org.jspecify.annotations.Nullable;

/**
 * Where sessions run: on the GPU, or on the CPU beside a simulated driver.
 */
record Backend(NativeRuntime runtime, boolean simulated) {

	static Backend of(CudaDriver driver) {
		NativeRuntime runtime = NativeRuntime.get();
		runtime.environment();
		CudaUnavailableException noBridge = runtime.noBridge;
		if (driver.name().equals("simulated")) {
			Log.at(Level.WARNING,
					"ONNX Runtime's models run on the CPU, because the driver is simulated. Their memory "
							+ ((noBridge != null) ? "does not count in the pool: " + noBridge.problem()
									: "counts in the pool as if it were on the device."));
			return new Backend(runtime, true);
		}
		if (noBridge != null) {
			throw noBridge;
		}
		if (!OrtEnvironment.getAvailableProviders().contains(OrtProvider.CUDA)) {
			throw new CudaUnavailableException("The ONNX Runtime in " + Binding.jar() + " has no CUDA provider.",
					Versions.REPLACE_THE_JAR, null);
		}
		return new Backend(runtime, false);
	}

	OrtEnvironment environment() {
		return this.runtime.environment();
	}

	boolean hasBridge() {
		return this.runtime.hasBridge();
	}

	Binding binding() {
		return this.runtime.binding;
	}

	/**
	 * The outputs that a session computes into device memory. No other may be pinned
	 * there: version 1.29 would have the CPU write to it, as GreedySearch does.
	 */
	Set<String> outputsOnDevice(OrtSession session) {
		return onDevice(session, true);
	}

	/** The inputs that a session reads in device memory, and not with the CPU. */
	Set<String> inputsOnDevice(OrtSession session) {
		return onDevice(session, false);
	}

	private Set<String> onDevice(OrtSession session, boolean outputs) {
		Set<String> found = new HashSet<>();
		if (!this.simulated) {
			List<String> names = List.copyOf(outputs ? session.getOutputNames() : session.getInputNames());
			try {
				boolean[] onDevice = new boolean[names.size()];
				OrtBridge.findOnDevice(binding().handleOf(session), outputs, onDevice);
				IntStream.range(0, names.size()).filter((i) -> onDevice[i]).forEach((i) -> found.add(names.get(i)));
			}
			catch (IllegalStateException ex) {
				Log.at(Level.DEBUG, "ONNX Runtime does not say where a model's tensors are", ex);
			}
		}
		return found;
	}

	/**
	 * Copies a tensor of numbers on the host. Where it can, it uses ONNX Runtime's own
	 * memory, which unlike a direct buffer does not wait for the garbage collector.
	 */
	OnnxTensor copyOf(OnnxTensor tensor) {
		Binding binding = binding();
		ByteBuffer source = binding.memoryOf(tensor);
		int type = Binding.elementTypeOf(tensor);
		long[] shape = tensor.getInfo().getShape();
		long[] layout = hasBridge() ? OrtTensors.describe(new long[] { binding.handleOf(tensor) }) : null;
		return (layout != null)
				? binding.tensorOf(OrtTensors.unpack(layout, HostMemory.addressOf(source))[0], type, shape)
				: binding.tensorOver(ByteBuffer.allocateDirect(source.remaining()).put(source).flip(), type, shape);
	}

	/** The handle of some run options, if their terminate flag can be read; or else 0. */
	long handleOf(@Nullable RunOptions options) {
		return (options != null && hasBridge()) ? binding().handleOf(options) : 0;
	}

	/** Without the bridge, nothing keeps the environment alive for a late load. */
	void requireEnvironment() {
		if (!hasBridge()) {
			OrtBridge.requireNoShutdown();
		}
	}

	/** ONNX Runtime's number for a pool's device. */
	int deviceOf(DevicePool pool) {
		return this.simulated ? 0 : pool.id();
	}

}
