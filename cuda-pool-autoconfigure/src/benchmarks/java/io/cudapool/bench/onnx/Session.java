package io.cudapool.bench.onnx;

import java.nio.file.Path;
import java.util.Map;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.providers.OrtCUDAProviderOptions;
import io.cudapool.guest.onnx.OnnxModel;

/** A model, on the pool or on ONNX Runtime's own arena. */
interface Session extends AutoCloseable {

	OrtSession.Result run(Map<String, OnnxTensor> inputs) throws OrtException;

	@Override
	void close() throws OrtException;

	static Session of(OnnxModel model) {
		return new Session() {

			@Override
			public OrtSession.Result run(Map<String, OnnxTensor> inputs) throws OrtException {
				return model.run(inputs);
			}

			@Override
			public void close() {
				model.close();
			}

		};
	}

	static Session of(OrtSession session) {
		return new Session() {
			@Override
			public OrtSession.Result run(Map<String, OnnxTensor> inputs) throws OrtException {
				return session.run(inputs);
			}

			@Override
			public void close() throws OrtException {
				session.close();
			}
		};
	}

	/**
	 * A session on its own arena.
	 * @param exact whether the arena grows by what is requested, and not by doubling
	 * @param shrinks whether it gives memory back after each run
	 */
	static Session onArena(Path file, boolean onCpu, boolean patterns, boolean exact, boolean shrinks)
			throws OrtException {
		OrtSession session;
		try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
			options.setMemoryPatternOptimization(patterns);
			if (!onCpu) {
				try (OrtCUDAProviderOptions cuda = new OrtCUDAProviderOptions(0)) {
					cuda.add("arena_extend_strategy", exact ? "kSameAsRequested" : "kNextPowerOfTwo");
					options.addCUDA(cuda);
				}
			}
			session = OrtEnvironment.getEnvironment().createSession(file.toString(), options);
		}
		return new Session() {

			@Override
			public OrtSession.Result run(Map<String, OnnxTensor> inputs) throws OrtException {
				try (OrtSession.RunOptions options = new OrtSession.RunOptions()) {
					if (shrinks) {
						options.addRunConfigEntry("memory.enable_memory_arena_shrinkage", onCpu ? "cpu:0" : "gpu:0");
					}
					return session.run(inputs, options);
				}
			}

			@Override
			public void close() throws OrtException {
				session.close();
			}

		};
	}

}
