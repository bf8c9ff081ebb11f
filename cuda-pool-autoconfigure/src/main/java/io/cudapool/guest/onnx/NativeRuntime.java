package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;

import ai.onnxruntime.OrtEnvironment;
import io.cudapool.engine.base.Log;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.guest.OrtBridge;
import org.jspecify.annotations.Nullable;

/**
 * The process's ONNX Runtime. Starting it loads the libraries and stands in for the
 * binding's table, but does not yet create the one {@link OrtEnvironment}, which an
 * application may want to give options.
 */
final class NativeRuntime {

	private static final String DJL_ENGINE = "ai.djl.onnxruntime.engine.OrtEngineProvider";

	private static @Nullable NativeRuntime started;

	final Binding binding;

	/** Why this host cannot load the bridge, if so. Only the simulator accepts that. */
	final @Nullable CudaUnavailableException noBridge;

	private volatile @Nullable OrtEnvironment environment;

	private NativeRuntime() {
		Versions.check(Binding.loadLibraries(), Binding.jar());
		this.binding = new Binding();
		CudaUnavailableException failure = null;
		try {
			OrtBridge.open();
		}
		catch (CudaUnavailableException ex) {
			failure = ex;
		}
		this.noBridge = failure;
		if (failure == null) {
			this.binding.standIn(Adoptions.ALL);
		}
	}

	/**
	 * @throws CudaUnavailableException if this version or platform is not supported
	 */
	static synchronized NativeRuntime get() {
		if (started == null) {
			started = new NativeRuntime();
		}

		return started;
	}

	boolean hasBridge() {
		return this.noBridge == null;
	}

	OrtEnvironment environment() {
		OrtEnvironment known = this.environment;
		if (known == null) {
			if (!this.binding.hasEnvironment()) {
				OrtBridge.requireNoShutdown();
				letDjlGoFirst();
			}
			known = OrtEnvironment.getEnvironment();
			if (hasBridge()) {
				OrtBridge.keepEnvironment();
			}
			this.environment = known;
		}
		return known;
	}

	/** DJL's engine fails for good unless it creates the environment itself. */
	private static void letDjlGoFirst() {
		try {
			Class<?> provider = Class.forName(DJL_ENGINE);
			provider.getMethod("getEngine").invoke(provider.getConstructor().newInstance());
		}
		catch (ReflectiveOperationException | LinkageError ex) {
			Log.at(Level.DEBUG, "DJL has no engine for ONNX Runtime", ex);
		}
	}

}
