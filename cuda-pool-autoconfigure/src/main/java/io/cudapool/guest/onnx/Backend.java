package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtProvider;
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
record Backend(OrtEnvironment environment, boolean simulated, @Nullable OrtBridge bridge,
		@Nullable TensorFactory tensors) {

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
			return new Backend(environment, true, null, null);
		}
		if (simulated) {
			Log.at(Level.WARNING, "ONNX Runtime's models run on the CPU, because the driver is simulated."
					+ " Their memory counts in the pool as if it were on the device.");
		}
		else if (!OrtEnvironment.getAvailableProviders().contains(OrtProvider.CUDA)) {
			throw new CudaUnavailableException("This build of ONNX Runtime has no CUDA provider.",
					"Depend on com.microsoft.onnxruntime:onnxruntime_gpu in place of onnxruntime.", null);
		}
		return new Backend(environment, simulated, bridge, new TensorFactory(bridge));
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

	/** ONNX Runtime's name for the memory. */
	String memory() {
		return this.simulated ? "Cpu" : "Cuda";
	}

	/** ONNX Runtime's number for a pool's device. */
	int deviceOf(DevicePool pool) {
		return this.simulated ? 0 : pool.id();
	}

}
