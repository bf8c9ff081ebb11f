package io.cudapool.guest.onnx;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;
import io.cudapool.driver.CudaDriver;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

/** A model that lists an input among its outputs. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class PassThroughTests {

	private static final byte[] MODEL = Proto.graph()
		.input("x", 2)
		.node("Neg", "y", Map.of(), "x")
		.output("y", 2)
		.output("x", 2)
		.toModel();

	private static OnnxTensor over(FloatBuffer memory) throws OrtException {
		return OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), memory, new long[] { 1, 2 });
	}

	private static FloatBuffer direct(float... values) {
		return ByteBuffer.allocateDirect(8).order(ByteOrder.nativeOrder()).asFloatBuffer().put(values).flip();
	}

	private static DeviceTensor onDevice(DeviceBuffer buffer) {
		return DeviceTensor.of(buffer, OnnxJavaType.FLOAT, 1, 2);
	}

	@OnBothDrivers
	void theInputMayBeStringsOrAnotherRunsOutput(CudaDriver driver) throws Exception {
		byte[] file = Proto.graph().input("x", 2).anyInput("s", 8).output("x", 2).anyOutput("s", 8).toModel();
		String[] words = { "a", "b" };
		try (Rig rig = Rig.of(driver, 64 * MIB);
				OnnxModel first = TestModel.models(rig).model("first").load(MODEL);
				OnnxModel second = TestModel.models(rig).model("second").load(file)) {
			OrtSession.Result passed;
			try (OnnxTensor x = over(direct(3, 4));
					OnnxTensor s = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), words);
					OrtSession.Result negated = first.run(Map.of("x", x))) {
				passed = second.run(Map.of("x", negated.get(0), "s", s));
			}
			try (passed) {
				assertThat(TestModel.valuesOf(passed)).containsExactly(-3, -4);
				assertThat(passed.get(1).getValue()).isEqualTo(words);
			}
		}
	}

	@OnBothDrivers
	void aPinnedOutputIsFilled(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				OnnxModel model = TestModel.models(rig).model("m").load(MODEL);
				CudaScope scope = rig.pools.scope().open();
				OnnxTensor onHost = over(direct(3, 4))) {
			for (Object input : List.of(onHost, onDevice(scope.upload(new float[] { 3, 4 })))) {
				DeviceBuffer buffer = scope.upload(new float[] { 9, 9 });
				model.run(Map.of("x", input), Map.of("x", onDevice(buffer))).close();
				assertThat(buffer.toFloatArray()).containsExactly(3, 4);
				try (OnnxTensor output = over(direct(9, 9))) {
					model.run(Map.of("x", input), Map.of("x", output)).close();
					assertThat(((float[][]) output.getValue())[0]).containsExactly(3, 4);
				}
				DeviceBuffer square = scope.upload(new float[] { 9, 9, 9, 9 });
				assertThatIllegalArgumentException()
					.isThrownBy(() -> model.run(Map.of("x", input),
							Map.of("x", DeviceTensor.of(square, OnnxJavaType.FLOAT, 2, 2))))
					.withMessageContaining("[1, 2]");
				assertThat(square.toFloatArray()).containsOnly(9);
			}
		}
	}

	@OnBothDrivers
	void anOutputThatCannotBeFilledIsRefusedBeforeTheRun(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				OnnxModel model = TestModel.models(rig).model("m").load(MODEL);
				OnnxTensor input = over(direct(3, 4));
				OnnxTensor negated = over(direct(9, 9));
				OnnxTensor column = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), direct(9, 9),
						new long[] { 2, 1 });
				OnnxTensor tall = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), new float[2][2])) {
			for (OnnxTensor wrong : List.of(tall, column)) {
				assertThatIllegalArgumentException()
					.isThrownBy(() -> model.run(Map.of("x", input), Map.of("y", negated, "x", wrong)))
					.withMessageContaining("[1, 2]");
				assertThat(((float[][]) negated.getValue())[0]).containsOnly(9);
			}
		}
	}

	@OnBothDrivers
	void aRequestedOutputOutlivesItsInput(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 64 * MIB); OnnxModel model = TestModel.models(rig).model("m").load(MODEL)) {
			FloatBuffer memory = direct(3, 4);
			List<OrtSession.Result> results = new ArrayList<>();
			try (OnnxTensor input = over(memory); CudaScope scope = rig.pools.scope().open()) {
				results.add(model.run(Map.of("x", input)));
				results.add(model.run(Map.of("x", onDevice(scope.upload(new float[] { 3, 4 })))));
			}
			memory.put(0, 7);
			System.gc();
			IntStream.range(0, 1000).forEach((i) -> direct(5, 5));
			for (OrtSession.Result result : results) {
				try (result) {
					assertThat(((float[][]) result.get("x").orElseThrow().getValue())[0]).containsExactly(3, 4);
				}
			}
		}
	}

}
