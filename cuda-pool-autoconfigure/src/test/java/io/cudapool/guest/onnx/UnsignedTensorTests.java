package io.cudapool.guest.onnx;

import java.util.List;
import java.util.Map;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.Result;
import io.cudapool.DeviceBuffer;
import io.cudapool.driver.CudaDriver;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/** Java cannot make these tensors, but one model's output can be another's input. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class UnsignedTensorTests {

	/** ONNX's numbers for the unsigned types of 16, 32 and 64 bits. */
	private static final List<Integer> TYPES = List.of(4, 12, 13);

	@OnBothDrivers
	void theyPassBetweenModelsInEveryKindOfRun(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 64 * MIB); OnnxModels models = TestModel.models(rig)) {
			for (int type : TYPES) {
				OnnxModel maker = maker(models, Proto.graph(), type);
				OnnxModel reader = reader(models, Proto.graph(), type);
				OnnxModel passer = models.model("passer")
					.load(Proto.graph().anyInput("u", type).anyOutput("u", type).toModel());
				try (OnnxTensor x = TestModel.tensor(3);
						Result onHost = Rig.get(maker.runAsync(Map.of("x", x)));
						DeviceTensor onDevice = maker.runOnDevice(Map.of("x", x)).get("u")) {
					for (Object made : List.of(onHost.get(0), onDevice)) {
						check(reader, made);
						try (Result passed = Rig.get(passer.runAsync(Map.of("u", made)));
								DeviceTensor kept = passer.runOnDevice(Map.of("u", made)).get("u")) {
							check(reader, passed.get(0));
							check(reader, kept);
						}
					}
				}
			}
		}
	}

	@OnBothDrivers
	void aDeviceTensorKeepsEachOfJavasTypes(CudaDriver driver) {
		Map<OnnxJavaType, Integer> numbers = Map.of(OnnxJavaType.FLOAT, 1, OnnxJavaType.UINT8, 2, OnnxJavaType.INT8, 3,
				OnnxJavaType.INT16, 5, OnnxJavaType.INT32, 6, OnnxJavaType.INT64, 7, OnnxJavaType.BOOL, 9,
				OnnxJavaType.FLOAT16, 10, OnnxJavaType.DOUBLE, 11, OnnxJavaType.BFLOAT16, 16);
		try (Rig rig = Rig.of(driver, 64 * MIB); DeviceBuffer buffer = rig.pool.allocate(16)) {
			numbers.forEach((type, number) -> {
				DeviceTensor tensor = DeviceTensor.of(buffer, type, 2);
				assertThat(tensor.elementType).isEqualTo(number);
				assertThat(tensor.type()).isEqualTo(type);
			});
		}
	}

	@Test
	void floatsOfEightBitsPassThroughAsynchronousRuns() throws Exception {
		int type = 17;
		try (Rig rig = Rig.simulated(64 * MIB); OnnxModels models = TestModel.models(rig)) {
			OnnxModel maker = maker(models, Proto.graph().inOpset(19), type);
			OnnxModel reader = reader(models, Proto.graph().inOpset(19), type);
			try (OnnxTensor x = TestModel.tensor(3);
					Result blocking = maker.run(Map.of("x", x));
					Result async = Rig.get(maker.runAsync(Map.of("x", x)))) {
				check(reader, blocking.get(0));
				check(reader, async.get(0));
			}
		}
	}

	private static OnnxModel maker(OnnxModels models, Proto graph, int type) throws OrtException {
		return models.model("maker")
			.load(graph.input("x", TestModel.WIDTH)
				.node("Cast", "u", Map.of("to", type), "x")
				.anyOutput("u", type)
				.toModel());
	}

	private static OnnxModel reader(OnnxModels models, Proto graph, int type) throws OrtException {
		return models.model("reader")
			.load(graph.anyInput("u", type)
				.node("Cast", "y", Map.of("to", Proto.FLOAT), "u")
				.anyOutput("y", Proto.FLOAT)
				.toModel());
	}

	private static void check(OnnxModel reader, Object tensor) throws OrtException {
		Map<String, Object> inputs = Map.of("u", tensor);
		try (Result blocking = reader.run(inputs);
				Result async = Rig.get(reader.runAsync(inputs));
				DeviceTensor onDevice = reader.runOnDevice(inputs).get("y")) {
			assertThat(TestModel.valuesOf(blocking)).isEqualTo(TestModel.input(3));
			assertThat(TestModel.valuesOf(async)).isEqualTo(TestModel.input(3));
			assertThat(onDevice.buffer().toFloatArray()).isEqualTo(TestModel.input(3));
		}
	}

}
