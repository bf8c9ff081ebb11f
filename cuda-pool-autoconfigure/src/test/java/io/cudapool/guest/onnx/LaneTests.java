package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.Result;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.admission.WaitingRequests;
import io.cudapool.engine.memory.Models;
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
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatNoException;
import static org.assertj.core.api.Assertions.catchThrowable;

/** A model's runs side by side, whether it was loaded or adopted. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class LaneTests {

	private static final Duration HOUR = Duration.ofHours(1);

	private static Rig rig(CudaDriver driver, long limit) {
		return new Rig(driver, Rig.limited(limit).withAcquireTimeout(HOUR));
	}

	private static Models.Usage usage(Rig rig) {
		return Internals.engine(rig.pool).models.all().get(0);
	}

	/** A model that loops until it is terminated. */
	private static byte[] endless() {
		Proto body = Proto.graph()
			.scalarInput("turn", Proto.INT64)
			.scalarInput("goesOn", Proto.BOOL)
			.anyInput("before", Proto.FLOAT)
			.node("Identity", "still", Map.of(), "goesOn")
			.node("Neg", "after", Map.of(), "before")
			.anyOutput("still", Proto.BOOL)
			.anyOutput("after", Proto.FLOAT);
		return Proto.graph().input("x", TestModel.WIDTH).loop("y", "x", body).anyOutput("y", Proto.FLOAT).toModel();
	}

	private static Set<Thread> laneThreads(Predicate<StackTraceElement> isIn) {
		return Thread.getAllStackTraces()
			.entrySet()
			.stream()
			.filter((one) -> one.getKey().getName().equals("cuda-pool-lane")
					&& Arrays.stream(one.getValue()).anyMatch(isIn))
			.map(Map.Entry::getKey)
			.collect(Collectors.toSet());
	}

	/** How many lanes are inside ONNX Runtime. */
	private static int running() {
		return laneThreads((frame) -> frame.isNativeMethod() && frame.getMethodName().startsWith("run")).size();
	}

	@OnBothDrivers
	void runsGoSideBySideUpToTheConcurrency(CudaDriver driver, Entrance entrance) throws Exception {
		try (Rig rig = rig(driver, 256 * MIB);
				Runner model = entrance.open(TestModel.models(rig).model("m").concurrency(3), endless());
				Callers callers = new Callers(model)) {
			callers.add();
			Rig.until(() -> running() == 1);
			assertThat(usage(rig).lanes()).isOne();
			IntStream.range(0, 4).forEach((i) -> callers.add());
			Rig.until(() -> running() == 3 && usage(rig).waiting() == 2);
			assertThat(usage(rig).lanes()).isEqualTo(3);
			assertThat(rig.pool.stats().waiting()).isEqualTo(2);
		}
	}

	@OnBothDrivers
	void callersThatTakeTurnsOpenNoSecondLane(CudaDriver driver, Entrance entrance) throws Exception {
		try (Rig rig = rig(driver, 256 * MIB);
				Runner model = entrance.open(TestModel.models(rig).model("m").concurrency(8), TestModel.bytes(2))) {
			for (int i = 0; i < 50; i++) {
				Rig.get(Rig.inThread(() -> model.check(2, 5)));
			}
			assertThat(usage(rig).lanes()).isOne();
		}
	}

	@Test
	void aLaneOpensOnlyOnceTheCardHasRoom() throws Exception {
		try (Rig rig = rig(SimulatedDriver.builder().memory(1024 * MIB).build(), 64 * MIB);
				Runner model = Entrance.LOADED.open(TestModel.models(rig).model("m").concurrency(2), endless());
				Callers callers = new Callers(model)) {
			rig.simulator().occupy(0, 850 * MIB);
			callers.add();
			callers.add();
			Rig.until(() -> running() == 1 && usage(rig).waiting() == 1);
			assertThat(usage(rig).lanes()).isOne();
			rig.simulator().occupy(0, 0);
			rig.tick(Duration.ofSeconds(2));
			callers.add();
			Rig.until(() -> running() == 2);
		}
	}

	@Test
	void aTenantAtItsLimitKeepsNoModelFromOpeningLanes() throws Exception {
		try (Rig rig = rig(SimulatedDriver.create(), 256 * MIB);
				Runner model = Entrance.LOADED.open(TestModel.models(rig).model("m").concurrency(2), endless());
				Callers callers = new Callers(model)) {
			rig.pool.setTenant("batch", MemorySize.ZERO, MemorySize.of("2MiB"));
			try (DeviceBuffer all = rig.pool.tenant("batch").allocate(2 * MIB)) {
				CompletableFuture<DeviceBuffer> more = rig.pool.tenant("batch").acquireAsync(all.sizeBytes());
				callers.add();
				callers.add();
				Rig.until(() -> running() == 2);
				assertThat(more.cancel(false)).isTrue();
			}
		}
	}

	@Test
	void noLaneOpensUntilASecondAfterThePoolWasShort() throws Exception {
		try (Rig rig = rig(SimulatedDriver.create(), 256 * MIB);
				Runner model = Entrance.LOADED.open(TestModel.models(rig).model("m").concurrency(2), endless());
				Callers callers = new Callers(model)) {
			DeviceBuffer most = rig.pool.allocate(200 * MIB);
			CompletableFuture<DeviceBuffer> more = rig.pool.acquireAsync(most.sizeBytes());
			Rig.until(() -> !WaitingRequests.of(Internals.engine(rig.pool).waiters).isEmpty());
			most.close();
			Rig.get(more).close();
			callers.add();
			callers.add();
			Rig.until(() -> running() == 1 && usage(rig).waiting() == 1);
			assertThat(usage(rig).lanes()).isOne();
			rig.tick(Duration.ofSeconds(1));
			callers.add();
			Rig.until(() -> running() == 2);
		}
	}

	@Test
	void runsThatQueuedWhileTheCardWasFullGetLanesOnceItHasRoom() throws Exception {
		try (Rig rig = rig(SimulatedDriver.builder().memory(1024 * MIB).build(), 64 * MIB);
				Runner model = Entrance.LOADED.open(TestModel.models(rig).model("m").concurrency(2), endless());
				Callers later = new Callers(model)) {
			rig.simulator().occupy(0, 850 * MIB);
			try (Callers first = new Callers(model)) {
				first.add();
				Rig.until(() -> running() == 1);
				later.add();
				later.add();
				Rig.until(() -> usage(rig).waiting() == 2);
				rig.simulator().occupy(0, 0);
				rig.tick(Duration.ofSeconds(2));
			}
			Rig.until(() -> running() == 2);
			assertThat(usage(rig).lanes()).isEqualTo(2);
		}
	}

	@OnBothDrivers
	void anInterruptedCallerWaitsUntilItsLaneHasStoppedReading(CudaDriver driver, Entrance entrance) throws Exception {
		try (Rig rig = rig(driver, 256 * MIB);
				Runner model = entrance.open(TestModel.models(rig).model("m"), endless());
				RunOptions options = new RunOptions();
				OnnxTensor input = TestModel.tensor(1)) {
			CompletableFuture<Thread> started = new CompletableFuture<>();
			CompletableFuture<String> ended = Rig.inThread(() -> {
				started.complete(Thread.currentThread());
				Throwable thrown = catchThrowable(() -> model.run(input, options));
				return "running " + running() + ", interrupted " + Thread.interrupted() + ", " + thrown;
			});
			Thread caller = Rig.get(started);
			Rig.until(() -> running() == 1);
			caller.interrupt();
			Rig.until(() -> ended.isDone() || (!caller.isInterrupted() && caller.getState() == Thread.State.WAITING));
			options.setTerminate(true);
			assertThat(Rig.get(ended)).contains("running 0, interrupted true", "OrtException", "terminate flag");
		}
	}

	@ParameterizedTest
	@EnumSource
	void aRunCountsItsCallersScopes(Entrance entrance) throws Exception {
		try (Rig rig = rig(SimulatedDriver.create(), 16 * MIB);
				Runner model = entrance.open(TestModel.models(rig).model("m"), TestModel.bytes(2))) {
			rig.pools.run((scope) -> {
				scope.allocate(12 * MIB);
				assertThat(catchThrowable(() -> model.check(2, ROWS_PER_MIB))).hasMessageContaining("'m'")
					.hasMessageContaining("hold");
			});
			model.check(2, ROWS_PER_MIB);
		}
	}

	@ParameterizedTest
	@EnumSource
	void aRunIsInItsCallersTrace(Entrance entrance) throws Exception {
		List<Observation.Context> ended = new CopyOnWriteArrayList<>();
		ObservationRegistry registry = Observations.endingIn(ended);
		try (Rig rig = rig(SimulatedDriver.create(), 16 * MIB);
				Runner model = entrance.open(TestModel.models(rig).model("m"), TestModel.bytes(2));
				CudaPoolObservations observations = CudaPoolObservations.start(rig.pools, registry)) {
			Observation request = Observation.createNotStarted("request", registry);
			request.observeChecked(() -> model.check(2, 3));
			assertThat(ended).hasSize(2);
			assertThat(ended.get(0).getParentObservation()).isSameAs(request);
			assertThat(ended.get(0).getAllKeyValues()).anyMatch((pair) -> pair.getValue().equals("m"));
		}
	}

	@OnBothDrivers
	void manyCallersGetTheRightBitsFromFewThreadsAndLeaveOnlyTheWeights(CudaDriver driver, Entrance entrance)
			throws Exception {
		Set<Thread> others = laneThreads((frame) -> true);
		try (Rig rig = rig(driver, 256 * MIB)) {
			rig.pool.setTenant("t", MemorySize.ZERO, MemorySize.of("24MiB"));
			try (Runner model = entrance.open(TestModel.models(rig).model("m").tenant("t").concurrency(3),
					TestModel.bytes(2))) {
				long weights = rig.pool.stats().usedBytes();
				Rig.inThreads(32, (thread) -> {
					Random random = new Random(thread);
					for (int i = 0; i < 20; i++) {
						assertThatNoException()
							.isThrownBy(() -> model.check(2, 1 + random.nextInt(2 << random.nextInt(12))));
					}
				});
				assertThat(laneThreads((frame) -> true)).filteredOn((thread) -> !others.contains(thread))
					.hasSizeBetween(1, (int) usage(rig).lanes());
				assertThat(usage(rig).lanes()).isBetween(2L, 3L);
				assertThat(usage(rig).runs.sum()).isEqualTo(32 * 20);
				assertThat(usage(rig).usedBytes()).isEqualTo(weights);
				assertThat(rig.pool.stats().usedBytes()).isEqualTo(weights);
			}
			assertThat(rig.pool.stats().usedBytes()).isZero();
			Rig.until(() -> others.containsAll(laneThreads((frame) -> true)));
		}
	}

	enum Entrance {

		LOADED, ADOPTED;

		Runner open(ModelSpec spec, byte[] file) throws Exception {
			if (this == LOADED) {
				return new Runner(spec.load(file), null);
			}
			return new Runner(null, spec.adopt(() -> OrtEnvironment.getEnvironment().createSession(file)));
		}

	}

	/** One of the two is null. */
	private record Runner(OnnxModel model, OrtSession session) implements AutoCloseable {

		Result run(OnnxTensor input, RunOptions options) throws OrtException {
			return (this.model != null) ? this.model.run(Map.of("x", input), options)
					: this.session.run(Map.of("x", input), options);
		}

		boolean check(int factor, int rows) {
			return (this.model != null) ? TestModel.check(this.model, factor, rows)
					: TestModel.check(this.session, factor, rows);
		}

		@Override
		public void close() throws OrtException {
			if (this.model != null) {
				this.model.close();
			}
			else {
				this.session.close();
			}
		}

	}

	/** Threads in runs of the endless model. Closing terminates them. */
	private static final class Callers implements AutoCloseable {

		private final Runner model;

		private final RunOptions options = new RunOptions();

		private final OnnxTensor input = TestModel.tensor(1);

		private final List<CompletableFuture<Throwable>> runs = new ArrayList<>();

		Callers(Runner model) throws OrtException {
			this.model = model;
		}

		void add() {
			this.runs.add(Rig.inThread(() -> catchThrowable(() -> this.model.run(this.input, this.options))));
		}

		@Override
		public void close() throws OrtException {
			this.options.setTerminate(true);
			this.runs.forEach((run) -> assertThat(Rig.get(run)).hasMessageContaining("terminate flag"));
			this.options.close();
			this.input.close();
		}

	}

}
