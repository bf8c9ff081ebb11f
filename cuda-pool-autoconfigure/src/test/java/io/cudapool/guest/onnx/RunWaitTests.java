package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;

import ai.onnxruntime.OrtException;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.memory.Models;
import io.cudapool.support.DriverProxy;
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
		AtomicReference<CompletableFuture<Boolean>> gate = new AtomicReference<>(
				CompletableFuture.completedFuture(true));
		CudaDriver driver = DriverProxy.filtering(SimulatedDriver.create(),
				(call) -> !Thread.currentThread().getName().equals("cuda-pool-lane") || gate.get().join());
		try (Rig rig = new Rig(driver, Rig.limited(64 * MIB).withAcquireTimeout(Duration.ofMinutes(1)));
				OnnxModels models = new OnnxModels(rig.pools)) {
			OnnxModel model = models.model("ranker").concurrency(1).load(TestModel.bytes(2));
			Models.Usage usage = Internals.watchers(rig.pool).models().all().get(0);
			DeviceBuffer hog = rig.pool.allocate(62 * MIB);
			CompletableFuture<Boolean> run = Rig.inThread(() -> TestModel.check(model, 2, TestModel.ROWS_PER_MIB));
			awaitLine(usage);
			hog.close();
			Rig.get(run);
			assertThat(usage.memoryWaitNanos.sumThenReset()).isPositive();
			TestModel.check(model, 2, 1);
			assertThat(usage.laneWaitNanos.sum()).as("With one caller").isZero();

			gate.set(new CompletableFuture<>());
			List<CompletableFuture<Boolean>> runs = Stream
				.generate(() -> Rig.inThread(() -> TestModel.check(model, 2, 1)))
				.limit(2)
				.toList();
			awaitLine(usage);
			gate.get().complete(true);
			runs.forEach(Rig::get);
			assertThat(usage.laneWaitNanos.sum()).isPositive();
			assertThat(usage.mostLanes()).isOne();
		}
	}

	/** Until one run is in line, and has seen that it must wait. */
	private static void awaitLine(Models.Usage usage) {
		Rig.until(() -> usage.waiting() == 1 && Thread.getAllStackTraces()
			.values()
			.stream()
			.flatMap(Arrays::stream)
			.noneMatch((frame) -> frame.getClassName().equals(Call.class.getName())
					&& frame.getMethodName().equals("queue")));
	}

}
