package io.cudapool.bench.onnx;

import java.nio.LongBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Stream;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;

/** One call of the encoder that {@code model.py} writes. */
record Request(int batch, int length) {

	static final int WIDTH = 768;

	static List<Request> random(long seed, int count, int largestBatch, int longest) {
		Random sizes = new Random(seed);
		return Stream.generate(() -> new Request(1 + sizes.nextInt(largestBatch), 16 + sizes.nextInt(longest - 15)))
			.limit(count)
			.toList();
	}

	long[] tokens() {
		long[] tokens = new long[this.batch * this.length];
		Arrays.setAll(tokens, (i) -> (31L * i + this.length) % 1000);
		return tokens;
	}

	float[] ask(Session session) throws OrtException {
		try (OnnxTensor input = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), LongBuffer.wrap(tokens()),
				new long[] { this.batch, this.length });
				OrtSession.Result result = session.run(Map.of("tokens", input))) {
			float[] answer = new float[this.batch * WIDTH];
			((OnnxTensor) result.get(0)).getFloatBuffer().get(answer);
			return answer;
		}
	}

}
