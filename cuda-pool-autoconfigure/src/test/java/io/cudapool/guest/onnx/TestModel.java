package io.cudapool.guest.onnx;

import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.Map;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtProvider;
import ai.onnxruntime.OrtSession;
import io.cudapool.support.Rig;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

/**
 * A model that takes its memory in three pieces: of one, two and five times its input.
 * Each row of its output is five times its factor times the sum of the input's row.
 */
public final class TestModel {

	static final int WIDTH = 64;

	/** The rows of an input of 1 MiB, whose run needs 8 MiB. */
	public static final int ROWS_PER_MIB = 4096;

	private TestModel() {
	}

	public static byte[] bytes(int factor) {
		return graph(factor).toModel();
	}

	static Proto graph(int factor) {
		float[] scale = new float[WIDTH * WIDTH];
		for (int i = 0; i < WIDTH; i++) {
			scale[i * WIDTH + i] = factor;
		}
		float[] ones = new float[5 * WIDTH];
		Arrays.fill(ones, 1);
		return Proto.graph()
			.input("x", WIDTH)
			.weight("scale", scale, WIDTH, WIDTH)
			.weight("ones", ones, 5 * WIDTH, 1)
			.node("MatMul", "one", Map.of(), "x", "scale")
			.node("Concat", "two", Map.of("axis", 1), "one", "one")
			.node("Concat", "five", Map.of("axis", 1), "two", "two", "one")
			.node("MatMul", "y", Map.of(), "five", "ones")
			.output("y", 1);
	}

	static float[] input(int rows) {
		float[] values = new float[rows * WIDTH];
		for (int row = 0; row < rows; row++) {
			Arrays.fill(values, row * WIDTH, (row + 1) * WIDTH, row % 7);
		}
		return values;
	}

	static OnnxTensor tensor(int rows) throws OrtException {
		return OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), FloatBuffer.wrap(input(rows)),
				new long[] { rows, WIDTH });
	}

	static float[] answer(int factor, int rows) {
		float[] answer = new float[rows];
		for (int row = 0; row < rows; row++) {
			answer[row] = 5 * factor * WIDTH * (row % 7);
		}
		return answer;
	}

	static float[] valuesOf(OrtSession.Result result) {
		FloatBuffer buffer = ((OnnxTensor) result.get(0)).getFloatBuffer();
		float[] values = new float[buffer.remaining()];
		buffer.get(values);
		return values;
	}

	/** Runs a model, and checks its answer. Returns true. */
	public static boolean check(OnnxModel model, int factor, int rows) {
		try (OnnxTensor input = tensor(rows); OrtSession.Result result = model.run(Map.of("x", input))) {
			assertThat(Arrays.mismatch(valuesOf(result), answer(factor, rows))).as("the first wrong row").isEqualTo(-1);
			return true;
		}
		catch (OrtException ex) {
			throw new AssertionError(ex);
		}
	}

	/** Runs a session, and checks its answer. Returns true. */
	static boolean check(OrtSession session, int factor, int rows) {
		try (OnnxTensor input = tensor(rows); OrtSession.Result result = session.run(Map.of("x", input))) {
			assertThat(Arrays.mismatch(valuesOf(result), answer(factor, rows))).as("the first wrong row").isEqualTo(-1);
			return true;
		}
		catch (OrtException ex) {
			throw new AssertionError(ex);
		}
	}

	/** Skips the test on a GPU, unless ONNX Runtime was built for CUDA. */
	static OnnxModels models(Rig rig) {
		assumeTrue(rig.isSimulated() || OrtEnvironment.getAvailableProviders().contains(OrtProvider.CUDA),
				"onnxruntime_gpu is not on the class path");
		return new OnnxModels(rig.pools);
	}

}
