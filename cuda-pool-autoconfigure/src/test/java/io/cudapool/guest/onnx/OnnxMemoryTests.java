package io.cudapool.guest.onnx;

import java.util.Map;
import java.util.stream.IntStream;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtSession;
import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;
import io.cudapool.MemorySize;
import io.cudapool.SpillGroup;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

/** Who may touch the memory that ONNX Runtime is given, and when. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class OnnxMemoryTests {

	private static void addTenant(Rig rig) {
		rig.pool.setTenant("t", MemorySize.of("0"), MemorySize.of("100%"));
	}

	/** The constant is copied on the legacy stream, while the model's is still busy. */
	@OnBothDrivers
	void aConstantOutputIsNotZeroedAfterItWasWritten(CudaDriver driver) throws Exception {
		Proto branch = Proto.graph()
			.weight("one", new float[] { 1, 1 }, 2)
			.node("ReduceSum", "sum", Map.of("keepdims", 0), "t8")
			.node("Add", "more", Map.of(), "one", "sum")
			.vectorOutput("one", 2)
			.vectorOutput("more", 2);
		Proto graph = Proto.graph().anyInput("t0", Proto.FLOAT).anyInput("condition", Proto.BOOL);
		IntStream.range(0, 8).forEach((i) -> graph.node("MatMul", "t" + (i + 1), Map.of(), "t" + i, "t0"));
		graph.branch("c,z", "condition", branch).vectorOutput("c", 2).vectorOutput("z", 2);
		OrtEnvironment environment = OrtEnvironment.getEnvironment();
		try (Rig rig = Rig.of(driver, 1024 * MIB)) {
			addTenant(rig);
			int side = rig.isSimulated() ? 8 : 4096;
			try (OnnxModel model = TestModel.models(rig).model("m").tenant("t").load(graph.toModel());
					OnnxTensor matrix = OnnxTensor.createTensor(environment, new float[side][side]);
					OnnxTensor condition = OnnxTensor.createTensor(environment, true)) {
				for (int run = 0; run < 10; run++) {
					rig.pools.emptyCache();
					try (OrtSession.Result result = model.run(Map.of("t0", matrix, "condition", condition))) {
						assertThat((float[]) result.get(0).getValue()).containsExactly(1, 1);
					}
				}
			}
		}
	}

	@OnBothDrivers
	void anOutputThatTheCpuComputesReachesItsBuffer(CudaDriver driver) throws Exception {
		byte[] file = Proto.graph()
			.input("x", TestModel.WIDTH)
			.node("Shape", "shape", Map.of(), "x")
			.node((driver instanceof SimulatedDriver) ? "Identity" : "MemcpyToHost", "pinned", Map.of(), "x")
			.anyOutput("shape", Proto.INT64)
			.anyOutput("pinned", Proto.FLOAT)
			.toModel();
		try (Rig rig = Rig.of(driver, 64 * MIB);
				OnnxModel model = TestModel.models(rig).model("m").load(file);
				CudaScope scope = rig.pools.scope().open();
				OnnxTensor input = TestModel.tensor(3)) {
			DeviceBuffer shape = scope.allocate(16);
			DeviceBuffer pinned = scope.allocate(3 * TestModel.WIDTH * Float.BYTES);
			model.run(Map.of("x", input), Map.of("shape", DeviceTensor.of(shape, OnnxJavaType.INT64, 2), "pinned",
					DeviceTensor.of(pinned, OnnxJavaType.FLOAT, 3, TestModel.WIDTH)))
				.close();
			assertThat(shape.toLongArray()).containsExactly(3, TestModel.WIDTH);
			assertThat(pinned.toFloatArray()).isEqualTo(TestModel.input(3));
		}
	}

	@Test
	void aTensorStartsAtAMultipleOfSixteenBytes() {
		try (Rig rig = Rig.simulated(64 * MIB); DeviceBuffer buffer = rig.pool.allocate(256)) {
			assertThatIllegalArgumentException()
				.isThrownBy(() -> DeviceTensor.of(buffer.slice(8, 64), OnnxJavaType.INT8, 16))
				.withMessageContaining("multiple of 16");
			assertThat(DeviceTensor.of(buffer.slice(16, 64), OnnxJavaType.FLOAT, 16)).isNotNull();
		}
	}

	@OnBothDrivers
	void anOutputInAGroupIsKeptOrRefused(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				OnnxModel model = TestModel.models(rig).model("m").load(TestModel.bytes(2));
				SpillGroup group = rig.pool.createSpillGroup("g");
				OnnxTensor input = TestModel.tensor(4)) {
			DeviceBuffer buffer = group.allocate(16).zero();
			group.reloadWith(buffer::zero);
			Map<String, ?> outputs = Map.of("y", DeviceTensor.of(buffer, OnnxJavaType.FLOAT, 4, 1));
			model.run(Map.of("x", input), outputs).close();
			assertThat(group.spill()).isTrue();
			assertThat(buffer.toFloatArray()).isEqualTo(TestModel.answer(2, 4));
			group.markUnchanging();
			assertThatExceptionOfType(UnsupportedOperationException.class)
				.isThrownBy(() -> model.run(Map.of("x", input), outputs));
		}
	}

}
