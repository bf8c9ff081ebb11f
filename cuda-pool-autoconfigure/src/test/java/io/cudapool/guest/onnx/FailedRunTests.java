package io.cudapool.guest.onnx;

import java.util.Map;
import java.util.stream.Collectors;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.engine.base.Failures;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class FailedRunTests {

	@Test
	void eachFailedRunCountsOnceWithItsCauseAndATerminatedOneDoesNot() throws OrtException {
		try (Rig rig = Rig.simulated(64 * MIB);
				OnnxModels models = new OnnxModels(rig.pools);
				OnnxTensor good = TestModel.tensor(4 * TestModel.ROWS_PER_MIB);
				OnnxTensor misshapen = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), new float[1][3]);
				OrtSession.RunOptions terminated = new OrtSession.RunOptions()) {
			rig.pool.setTenant("search", MemorySize.ZERO, MemorySize.of("100%"));
			OnnxModel model = models.model("ranker").tenant("search").load(TestModel.bytes(2));
			String input = model.getInputNames().iterator().next();

			rig.simulator().failNext("createPage", 999);
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> model.run(Map.of(input, good)));
			assertThatExceptionOfType(OrtException.class).isThrownBy(() -> model.run(Map.of(input, misshapen)));
			assertThatThrownBy(model.runAsync(Map.of(input, misshapen))::join).hasCauseInstanceOf(OrtException.class);
			terminated.setTerminate(true);
			assertThatExceptionOfType(OrtException.class).isThrownBy(() -> model.run(Map.of(input, good), terminated));
			assertThat(rig.pool.stats().tenants().get(0).failures()).isEqualTo(3);

			rig.pool.removeTenant("search");
			assertThatIllegalArgumentException().isThrownBy(() -> model.run(Map.of(input, good)));
			assertThatThrownBy(model.runAsync(Map.of(input, good))::join)
				.hasCauseInstanceOf(IllegalArgumentException.class);
			assertThat(countsByCause(rig))
				.isEqualTo(Map.of("driver-error", 1L, "model-error", 2L, "unknown-tenant", 2L));
			assertThat(Internals.watchers(rig.pool).models().all().get(0).failures.sum()).isEqualTo(5);
		}
	}

	@Test
	void aRunThatGivesUpCountsOnceForTheReasonThatItsCallerSees() throws OrtException {
		try (Rig rig = Rig.simulated(46 * MIB); OnnxModels models = new OnnxModels(rig.pools)) {
			OnnxModel model = models.model("ranker").load(TestModel.bytes(2));
			// No two of its blocks fit together, and then not even one.
			for (int size : new int[] { 6, 12 }) {
				assertThatExceptionOfType(CudaOutOfMemoryException.class)
					.isThrownBy(() -> TestModel.check(model, 2, size * TestModel.ROWS_PER_MIB))
					.extracting(CudaOutOfMemoryException::reason)
					.isEqualTo(CudaOutOfMemoryException.Reason.TOO_LARGE);
			}
			assertThat(countsByCause(rig)).isEqualTo(Map.of("too-large", 2L));
		}
	}

	private static Map<String, Long> countsByCause(Rig rig) {
		return Internals.watchers(rig.pool)
			.failures()
			.causes()
			.stream()
			.filter((cause) -> cause.count() > 0)
			.collect(Collectors.toMap((cause) -> cause.name, Failures.Cause::count));
	}

}
