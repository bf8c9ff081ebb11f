package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.memory.Models;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class RunWaitTests {

	@Test
	void aRunsWaitCountsForWhatItLacked() throws OrtException {
		SimulatedDriver simulator = SimulatedDriver.create();
		try (Rig rig = new Rig(simulator, Rig.limited(64 * MIB).withAcquireTimeout(Duration.ofMinutes(1)));
				OnnxModels models = new OnnxModels(rig.pools)) {
			OnnxModel model = models.model("ranker").concurrency(1).load(TestModel.bytes(2));
			Models.Usage usage = Internals.watchers(rig.pool).models().all().get(0);
			DeviceBuffer hog = rig.pool.allocate(62 * MIB);
			CompletableFuture<Boolean> run = Rig.inThread(() -> TestModel.check(model, 2, TestModel.ROWS_PER_MIB));
			Rig.until(() -> usage.retries.sum() > 0 && usage.waiting() == 1);
			hog.close();
			Rig.get(run);
			assertThat(usage.memoryWaitNanos.sumThenReset()).isPositive();
			assertThat(usage.laneWaitNanos.sum()).isZero();

			try (OnnxTensor input = TestModel.tensor(1)) {
				Map<String, OnnxTensor> inputs = Map.of(model.getInputNames().iterator().next(), input);
				Stream.generate(() -> model.runAsync(inputs)).limit(20).toList().forEach((one) -> one.join().close());
			}
			assertThat(usage.laneWaitNanos.sum()).isPositive();
			assertThat(usage.mostLanes()).isOne();
		}
	}

}
