package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.Result;
import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.SpillGroup;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.CudaPoolException;
import io.cudapool.metrics.CudaPoolObservations;
import io.cudapool.support.Observations;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatIndexOutOfBoundsException;

@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class AsyncRunTests {

	private static final Duration HOUR = Duration.ofHours(1);

	/**
	 * On the simulator, its output of strings holds memory of the pool while it is open.
	 */
	private static final byte[] TEXT = Proto.graph()
		.input("x", TestModel.WIDTH)
		.node("Cast", "y", Map.of("to", 8), "x")
		.anyOutput("y", 8)
		.toModel();

	private static Rig rig(CudaDriver driver) {
		return new Rig(driver, Rig.limited(32 * MIB).withAcquireTimeout(HOUR));
	}

	private static OnnxModel load(Rig rig) throws OrtException {
		return TestModel.models(rig).model("m").concurrency(2).load(TestModel.bytes(2));
	}

	private static CompletableFuture<Result> start(OnnxModel model, int rows) throws OrtException {
		try (OnnxTensor input = TestModel.tensor(rows)) {
			return model.runAsync(Map.of("x", input));
		}
	}

	private static void check(CompletableFuture<Result> run, int rows) {
		try (Result result = Rig.get(run)) {
			assertThat(TestModel.valuesOf(result)).isEqualTo(TestModel.answer(2, rows));
		}
	}

	/** Leaves no room for a run of 1 MiB. */
	private static DeviceBuffer fill(Rig rig) {
		return rig.pool.allocate(24 * MIB);
	}

	private static void awaitWaiting(Rig rig, int count) {
		Rig.until(() -> rig.pool.stats().waiting() == count);
	}

	@OnBothDrivers
	void inputsMayBeClosedWhileTheRunWaits(CudaDriver driver) throws Exception {
		try (Rig rig = rig(driver); OnnxModel model = load(rig)) {
			long weights = rig.pool.stats().usedBytes();
			DeviceBuffer full = fill(rig);
			List<CompletableFuture<Result>> runs = new ArrayList<>();
			try (CudaScope plain = rig.pools.scope().open();
					CudaScope reserved = rig.pools.scope().reserve(MIB).open()) {
				List<DeviceBuffer> inputs = List.of(plain.upload(TestModel.input(ROWS_PER_MIB)),
						reserved.upload(TestModel.input(ROWS_PER_MIB)));
				inputs.forEach((input) -> runs.add(model
					.runAsync(Map.of("x", DeviceTensor.of(input, OnnxJavaType.FLOAT, ROWS_PER_MIB, TestModel.WIDTH)))));
			}
			runs.add(start(model, ROWS_PER_MIB));
			assertThat(rig.pool.stats().usedBytes()).as("retained").isGreaterThanOrEqualTo(weights + 26 * MIB);
			rig.pool.tryAllocate(MIB).ifPresent((next) -> next.zero().close());
			assertThat(runs).noneMatch(CompletableFuture::isDone);
			full.close();
			runs.forEach((run) -> check(run, ROWS_PER_MIB));
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(weights);
		}
	}

	@OnBothDrivers
	void aRunFollowsTheWorkOnItsBufferAndBringsItsGroupBack(CudaDriver driver) throws Exception {
		try (Rig rig = rig(driver);
				OnnxModel model = load(rig);
				CudaScope scope = rig.pools.scope().open();
				SpillGroup group = rig.pool.createSpillGroup("inputs")) {
			DeviceBuffer source = scope.upload(TestModel.input(9));
			DeviceBuffer late = scope.allocate(source.sizeBytes());
			Rig.delay(scope.stream(), 50);
			late.copyFrom(source);
			check(model.runAsync(Map.of("x", DeviceTensor.of(late, OnnxJavaType.FLOAT, 9, TestModel.WIDTH))), 9);
			DeviceTensor spilled = DeviceTensor.of(group.allocate(source.sizeBytes()).copyFrom(TestModel.input(9)),
					OnnxJavaType.FLOAT, 9, TestModel.WIDTH);
			assertThat(group.spill()).isTrue();
			check(model.runAsync(Map.of("x", spilled)), 9);
		}
	}

	@OnBothDrivers
	void stringsAndEmptyTensorsAreCopiedAndAnInputCanBeAnOutput(CudaDriver driver) throws Exception {
		byte[] file = Proto.graph()
			.anyInput("s", 8)
			.anyInput("x", Proto.FLOAT)
			.node("Identity", "t", Map.of(), "s")
			.anyOutput("t", 8)
			.anyOutput("x", Proto.FLOAT)
			.toModel();
		String[][] words = { { "a", "b" }, { "c", "d" } };
		try (Rig rig = rig(driver); OnnxModel model = TestModel.models(rig).model("m").load(file)) {
			for (int rows : new int[] { 0, 3 }) {
				CompletableFuture<Result> run;
				try (OnnxTensor s = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), words);
						OnnxTensor x = TestModel.tensor(rows)) {
					run = model.runAsync(Map.of("s", s, "x", x));
				}
				try (Result result = Rig.get(run)) {
					assertThatIndexOutOfBoundsException().isThrownBy(() -> result.get(2));
					assertThat(result.get(0).getValue()).isEqualTo(words);
					assertThat(((OnnxTensor) result.get(1)).getFloatBuffer().array()).isEqualTo(TestModel.input(rows));
				}
			}
		}
	}

	@OnBothDrivers
	void aContinuationMayRunTheModelAndCloseIt(CudaDriver driver) throws Exception {
		try (Rig rig = rig(driver); OnnxModel model = load(rig)) {
			DeviceBuffer full = fill(rig);
			CompletableFuture<String> thread = start(model, ROWS_PER_MIB).thenApply((result) -> {
				result.close();
				TestModel.check(model, 2, 3);
				model.close();
				return Thread.currentThread().getName();
			});
			full.close();
			assertThat(Rig.get(thread)).isEqualTo("cuda-pool-callback");
			assertThatIllegalStateException().isThrownBy(() -> Rig.get(start(model, 1)))
				.withMessageContaining("is closed");
		}
	}

	@OnBothDrivers
	void closingTheModelWaitsForAcceptedRuns(CudaDriver driver) throws Exception {
		try (Rig rig = rig(driver); OnnxModel model = load(rig)) {
			DeviceBuffer full = fill(rig);
			CompletableFuture<Result> run = start(model, ROWS_PER_MIB);
			CompletableFuture<Void> closing = CompletableFuture.runAsync(model::close,
					(task) -> new Thread(task).start());
			Rig.until(() -> model.toString().contains("closed"));
			assertThat(closing).isNotDone();
			full.close();
			check(run, ROWS_PER_MIB);
			Rig.get(closing);
		}
	}

	@Test
	void aRunTimesOutAndIsObserved() throws Exception {
		List<Observation.Context> ended = new CopyOnWriteArrayList<>();
		ObservationRegistry registry = Observations.endingIn(ended);
		try (Rig rig = rig(SimulatedDriver.create());
				OnnxModel model = load(rig);
				DeviceBuffer full = fill(rig);
				CudaPoolObservations observations = CudaPoolObservations.start(rig.pools, registry)) {
			Observation request = Observation.start("request", registry);
			CompletableFuture<Result> run = request.scopedChecked(() -> start(model, ROWS_PER_MIB));
			Rig.until(() -> {
				rig.tick(HOUR);
				return run.isDone();
			});
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> Rig.get(run));
			assertThat(ended).singleElement().satisfies((context) -> {
				assertThat(context.getParentObservation()).isSameAs(request);
				assertThat(context.getError()).isInstanceOf(CudaOutOfMemoryException.class);
			});
		}
	}

	@Test
	void failuresComeThroughTheFuture() throws Exception {
		try (Rig rig = rig(SimulatedDriver.create())) {
			rig.pool.setTenant("t", MemorySize.ZERO, MemorySize.of("4MiB"));
			try (OnnxModel model = TestModel.models(rig).model("m").tenant("t").load(TestModel.bytes(2))) {
				CompletableFuture<Result> wrong = model.runAsync(Map.of("x", "text"));
				assertThatIllegalArgumentException().isThrownBy(() -> Rig.get(wrong));
				CompletableFuture<Result> empty = model.runAsync(Map.of());
				assertThatExceptionOfType(CompletionException.class).isThrownBy(() -> Rig.get(empty))
					.withCauseInstanceOf(OrtException.class);
				CompletableFuture<Result> large = start(model, ROWS_PER_MIB);
				assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> Rig.get(large))
					.withMessageContaining("tenant 't'");
			}
		}
	}

	@Test
	void aShortageGivesAdviceForAModel() throws Exception {
		try (Rig rig = rig(SimulatedDriver.create());
				OnnxModel model = TestModel.models(rig).model("m").timeout(Duration.ZERO).load(TestModel.bytes(2));
				DeviceBuffer full = fill(rig)) {
			// The first runs short on its way, and the second knows its need beforehand.
			for (int i = 0; i < 2; i++) {
				assertThatExceptionOfType(CudaOutOfMemoryException.class)
					.isThrownBy(() -> Rig.get(start(model, ROWS_PER_MIB)))
					.withMessageContaining("give the model a longer timeout")
					.withMessageNotContaining("acquire");
			}
		}
	}

	@Test
	void aFloodIsRefusedAndCancelledRunsLeaveTheQueue() throws Exception {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				Rig.limited(32 * MIB).withAcquireTimeout(HOUR).withMaxWaiters(4));
				OnnxModel model = load(rig);
				DeviceBuffer full = fill(rig)) {
			List<CompletableFuture<Result>> runs = new ArrayList<>(List.of(start(model, ROWS_PER_MIB)));
			Rig.until(() -> rig.pool.stats().waiting() == 1
					&& Internals.engine(rig.pool).models.all().get(0).retries.sum() > 0);
			for (int i = 0; i < 2000; i++) {
				runs.add(start(model, 1));
			}
			Rig.until(() -> runs.stream().filter((run) -> !run.isDone()).count() <= 4);
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> Rig.get(runs.get(2000)))
				.matches((ex) -> ex.reason() == Reason.QUEUE_FULL);
			runs.forEach((run) -> run.cancel(false));
			awaitWaiting(rig, 0);
			Rig.until(() -> Internals.engine(rig.pool).waiting.unstarted() == 0);
		}
	}

	@Test
	void closingThePoolFailsAWaitingRun() throws Exception {
		try (Rig rig = rig(SimulatedDriver.create()); OnnxModel model = load(rig); DeviceBuffer full = fill(rig)) {
			CompletableFuture<Result> run = model
				.runAsync(Map.of("x", DeviceTensor.of(full, OnnxJavaType.FLOAT, ROWS_PER_MIB, TestModel.WIDTH)));
			awaitWaiting(rig, 1);
			rig.pools.close();
			assertThatExceptionOfType(RuntimeException.class).isThrownBy(() -> Rig.get(run))
				.withMessageContaining("closed");
		}
	}

	@Test
	void numbersThatNobodyTookHoldNoMemoryOfThePool() throws Exception {
		try (Rig rig = rig(SimulatedDriver.create()); OnnxModel model = load(rig)) {
			long weights = rig.pool.stats().usedBytes();
			DeviceBuffer full = fill(rig);
			CompletableFuture<Result> run = start(model, ROWS_PER_MIB);
			run.thenAccept(Result::close).cancel(false);
			full.close();
			Rig.until(run::isDone);
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(weights);
			check(run, ROWS_PER_MIB);
		}
	}

	@Test
	void aResultThatALaterStageSkippedIsClosedOnceItIsCollected() throws Exception {
		try (Rig rig = rig(SimulatedDriver.create()); OnnxModel model = TestModel.models(rig).model("m").load(TEXT)) {
			long weights = rig.pool.stats().usedBytes();
			DeviceBuffer full = rig.pool.allocate(31 * MIB + MIB / 2);
			List<CompletableFuture<Result>> runs = new ArrayList<>(List.of(start(model, 512), start(model, 512)));
			runs.get(0).thenAccept(Result::close).completeExceptionally(new TimeoutException());
			runs.get(1).copy().thenAccept(Result::close).cancel(false);
			full.close();
			Rig.until(() -> runs.stream().allMatch(CompletableFuture::isDone));
			assertThat(rig.pool.stats().usedBytes()).isGreaterThan(weights);
			runs.clear();
			collectUntil(rig, weights);
		}
	}

	@Test
	void aValueOutlivesTheResultThatItCameFrom() throws Exception {
		try (Rig rig = rig(SimulatedDriver.create()); OnnxModel model = TestModel.models(rig).model("m").load(TEXT)) {
			long weights = rig.pool.stats().usedBytes();
			List<OnnxValue> values = List.of(Rig.get(start(model, 2)).get(0),
					Rig.get(start(model, 2)).get("y").orElseThrow(),
					Rig.get(start(model, 2)).iterator().next().getValue());
			long held = rig.pool.stats().usedBytes();
			assertThat(Rig.get(start(model, 512)).size()).isOne();
			collectUntil(rig, held);
			for (OnnxValue value : values) {
				assertThat(((String[][]) value.getValue())[1]).containsOnly("1");
				value.close();
			}
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(weights);
		}
	}

	private static void collectUntil(Rig rig, long usedBytes) {
		Rig.until(() -> {
			System.gc();
			return rig.pool.stats().usedBytes() == usedBytes;
		});
	}

	@OnBothDrivers
	void aLateCancellationLeavesTheResultToWhoeverHasIt(CudaDriver driver) throws Exception {
		try (Rig rig = rig(driver); OnnxModel model = load(rig)) {
			CompletableFuture<Result> run = start(model, 3);
			Rig.until(run::isDone);
			CompletableFuture<Object> first = CompletableFuture.anyOf(run, new CompletableFuture<>());
			assertThat(run.cancel(false)).isFalse();
			check(first.thenApply(Result.class::cast), 3);
		}
	}

	@OnBothDrivers
	void endingTheFutureAtAnyMomentLeaksNothing(CudaDriver driver) throws Exception {
		// The strings would show a result that is left open.
		byte[] file = TestModel.graph(2).node("Cast", "text", Map.of("to", 8), "y").anyOutput("text", 8).toModel();
		try (Rig rig = rig(driver); OnnxModel model = TestModel.models(rig).model("m").concurrency(2).load(file)) {
			long weights = rig.pool.stats().usedBytes();
			Rig.inThreads(4, (seed) -> {
				Random random = new Random(seed);
				for (int i = 0; i < 150; i++) {
					race(rig, model, random);
				}
			});
			Rig.until(() -> Internals.engine(rig.pool).waiting.unstarted() == 0
					&& rig.pool.stats().usedBytes() == weights);
			assertThat(rig.pool.stats().waiting()).isZero();
		}
	}

	private static void race(Rig rig, OnnxModel model, Random random) {
		int rows = 1 + random.nextInt(1 << random.nextInt(11));
		CompletableFuture<Result> run;
		try (CudaScope scope = rig.pools.scope().open()) {
			run = random.nextBoolean() ? start(model, rows) : model.runAsync(Map.of("x",
					DeviceTensor.of(scope.upload(TestModel.input(rows)), OnnxJavaType.FLOAT, rows, TestModel.WIDTH)));
		}
		catch (OrtException ex) {
			throw new AssertionError(ex);
		}
		CompletableFuture<Result> stage = random.nextBoolean() ? run.copy() : run;
		LockSupport.parkNanos(random.nextInt(1 << random.nextInt(23)));
		boolean ended = switch (random.nextInt(3)) {
			case 0 -> run.cancel(true);
			case 1 -> run.complete(null);
			default -> run.completeExceptionally(new TimeoutException());
		};
		if (!ended) {
			check(stage, rows);
		}
	}

	@Test
	void aWaitingRunGoesOnToAnotherDeviceWhenItsOwnFails() throws Exception {
		try (Rig rig = rig(SimulatedDriver.builder().devices(2).build());
				OnnxModel model = TestModel.models(rig).model("m").everyDevice().load(TestModel.bytes(2));
				DeviceBuffer full = fill(rig)) {
			rig.pools.pool(1).orElseThrow().drain();
			CompletableFuture<Result> run = start(model, ROWS_PER_MIB);
			Rig.until(() -> rig.pool.stats().waiting() == 1
					&& Internals.engine(rig.pool).models.all().get(0).retries.sum() > 0);
			rig.pools.pool(1).orElseThrow().resume();
			rig.simulator().injectStickyError(0);
			assertThatExceptionOfType(CudaPoolException.class).isThrownBy(() -> full.zero().stream().synchronize());
			check(run, ROWS_PER_MIB);
		}
	}

}
