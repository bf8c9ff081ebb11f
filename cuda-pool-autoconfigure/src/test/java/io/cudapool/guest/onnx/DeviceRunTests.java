package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.Result;
import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.driver.CudaDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.guest.onnx.TestModel.WIDTH;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.offset;

/** Runs whose outputs stay on the device. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class DeviceRunTests {

	/** Its output is four times its input, and is all the memory that it takes. */
	private static final byte[] WIDENING = Proto.graph()
		.input("x", WIDTH)
		.node("Concat", "y", Map.of("axis", 1), "x", "x", "x", "x")
		.output("y", 4 * WIDTH)
		.toModel();

	private static Map<String, DeviceTensor> run(OnnxModel model, int rows) throws OrtException {
		try (OnnxTensor input = TestModel.tensor(rows)) {
			return model.runOnDevice(Map.of("x", input));
		}
	}

	@OnBothDrivers
	void aDecodingLoopKeepsItsCacheOnTheDevice(CudaDriver driver) throws Exception {
		byte[] decoder = Proto.graph()
			.anyInput("token", Proto.FLOAT)
			.input("past", 1)
			.node("Concat", "present", Map.of("axis", 0), "past", "token")
			.node("ReduceSum", "next", Map.of(), "present")
			.anyOutput("present", Proto.FLOAT)
			.anyOutput("next", Proto.FLOAT)
			.toModel();
		try (Rig rig = Rig.of(driver, 64 * MIB); OnnxModel model = TestModel.models(rig).model("m").load(decoder)) {
			long weights = rig.pool.stats().usedBytes();
			DeviceTensor cache = DeviceTensor.of(rig.pool.allocate(0), OnnxJavaType.FLOAT, 0, 1);
			float token = 1;
			for (int step = 1; step <= 6; step++) {
				try (DeviceTensor past = cache;
						OnnxTensor input = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(),
								new float[][] { { token } })) {
					Map<String, DeviceTensor> outputs = model.runOnDevice(Map.of("token", input, "past", past));
					cache = outputs.get("present");
					try (DeviceTensor next = outputs.get("next")) {
						token = next.buffer().toFloatArray()[0];
					}
				}
				assertThat(cache.shape()).containsExactly(step, 1);
			}
			assertThat(cache.buffer().toFloatArray()).containsExactly(1, 1, 2, 4, 8, 16);
			cache.close();
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(weights);
		}
	}

	@OnBothDrivers
	void anOutputCountsForTheTenantAndOutlivesTheModel(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			rig.pool.setTenant("t", MemorySize.ZERO, MemorySize.of("32MiB"));
			DeviceTensor output;
			try (OnnxModel model = TestModel.models(rig).model("m").tenant("t").load(TestModel.bytes(2))) {
				output = run(model, ROWS_PER_MIB).get("y");
			}
			assertThat(output.type()).isEqualTo(OnnxJavaType.FLOAT);
			assertThat(output.shape()).containsExactly(ROWS_PER_MIB, 1);
			assertThat(output.buffer().toFloatArray()).isEqualTo(TestModel.answer(2, ROWS_PER_MIB));
			assertThat(rig.pool.stats().tenants().get(0).usedBytes()).isEqualTo(ROWS_PER_MIB * Float.BYTES);
			output.close();
			assertThat(rig.pool.stats().tenants().get(0).usedBytes()).isZero();
		}
	}

	@OnBothDrivers
	void outputsMayBeEmptyOrInputsOrWeightsOrComputedByTheCpu(CudaDriver driver) throws Exception {
		byte[] file = Proto.graph()
			.input("x", WIDTH)
			.weight("w", new float[] { 5, 6 }, 2)
			.node("Neg", "y", Map.of(), "x")
			.node("Shape", "shape", Map.of(), "x")
			.output("y", WIDTH)
			.output("x", WIDTH)
			.anyOutput("shape", Proto.INT64)
			.vectorOutput("w", 2)
			.toModel();
		try (Rig rig = Rig.of(driver, 64 * MIB); OnnxModel model = TestModel.models(rig).model("m").load(file)) {
			for (int rows : new int[] { 0, 3 }) {
				Map<String, DeviceTensor> fromDevice;
				try (CudaScope scope = rig.pools.scope().open()) {
					fromDevice = model.runOnDevice(Map.of("x",
							DeviceTensor.of(scope.upload(TestModel.input(rows)), OnnxJavaType.FLOAT, rows, WIDTH)));
				}
				for (Map<String, DeviceTensor> outputs : List.of(fromDevice, run(model, rows))) {
					assertThat(outputs.keySet()).containsExactly("y", "x", "shape", "w");
					assertThat(outputs.get("y").shape()).containsExactly(rows, WIDTH);
					float[] negated = TestModel.input(rows);
					for (int i = 0; i < negated.length; i++) {
						negated[i] = -negated[i];
					}
					assertThat(outputs.get("y").buffer().toFloatArray()).containsExactly(negated, offset(0f));
					assertThat(outputs.get("x").buffer().toFloatArray()).isEqualTo(TestModel.input(rows));
					assertThat(outputs.get("shape").buffer().toLongArray()).containsExactly(rows, WIDTH);
					assertThat(outputs.get("w").buffer().toFloatArray()).containsExactly(5, 6);
					outputs.values().forEach(DeviceTensor::close);
				}
			}
		}
	}

	@OnBothDrivers
	void aModelMayOnlyPassItsInputOn(CudaDriver driver) throws Exception {
		byte[] file = Proto.graph().input("x", WIDTH).output("x", WIDTH).toModel();
		try (Rig rig = Rig.of(driver, 64 * MIB);
				OnnxModel model = TestModel.models(rig).model("m").load(file);
				DeviceTensor first = run(model, 3).get("x");
				DeviceTensor second = model.runOnDevice(Map.of("x", first)).get("x")) {
			assertThat(second.buffer().toFloatArray()).isEqualTo(TestModel.input(3));
		}
	}

	@OnBothDrivers
	void aRunWaitsForRoomForItsOutputsAndAFailedOneLeavesNothing(CudaDriver driver) throws Exception {
		try (Rig rig = new Rig(driver, Rig.limited(32 * MIB).withAcquireTimeout(Duration.ofHours(1)));
				OnnxModel model = TestModel.models(rig).model("m").load(WIDENING)) {
			long weights = rig.pool.stats().usedBytes();
			DeviceBuffer full = rig.pool.allocate(24 * MIB + MIB / 2);
			CompletableFuture<DeviceTensor> waiting = Rig.inThread(() -> run(model, ROWS_PER_MIB).get("y"));
			Rig.until(() -> Internals.engine(rig.pool).models.all().get(0).retries.sum() > 0);
			full.close();
			try (DeviceTensor output = Rig.get(waiting)) {
				assertThat(output.buffer().toFloatArray()).hasSize(4 * WIDTH * ROWS_PER_MIB)
					.startsWith(0)
					.endsWith(0)
					.contains(6);
			}
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> run(model, 5 * ROWS_PER_MIB))
				.withMessageContaining("Use smaller inputs");
			try (OnnxTensor flat = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), new float[3])) {
				assertThatExceptionOfType(OrtException.class).isThrownBy(() -> model.runOnDevice(Map.of("x", flat)))
					.withMessageContaining("rank");
				assertThatExceptionOfType(OrtException.class).isThrownBy(() -> model.runOnDevice(Map.of("z", flat)));
			}
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(weights);
			try (OnnxTensor input = TestModel.tensor(2); Result result = model.run(Map.of("x", input))) {
				assertThat(TestModel.valuesOf(result)).hasSize(8 * WIDTH).endsWith(1);
			}
		}
	}

	@OnBothDrivers
	void stringsAndSequencesAreRefused(CudaDriver driver) throws Exception {
		Proto floats = new Proto().message(1, new Proto().number(1, Proto.FLOAT));
		Proto sequence = Proto.graph()
			.input("x", WIDTH)
			.node("SequenceConstruct", "y", Map.of(), "x")
			.message(12, new Proto().text(1, "y").message(2, new Proto().message(4, new Proto().message(1, floats))));
		Proto strings = Proto.graph().input("x", WIDTH).node("Cast", "y", Map.of("to", 8), "x").anyOutput("y", 8);
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			for (Proto graph : List.of(sequence, strings)) {
				try (OnnxModel model = TestModel.models(rig).model("m").load(graph.toModel())) {
					assertThatIllegalArgumentException().isThrownBy(() -> run(model, 1))
						.withMessageContainingAll("The output 'y'", "Use run.");
				}
			}
		}
	}

}
