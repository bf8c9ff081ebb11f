package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.CudaScope;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.ScopeSpec;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.memory.Models;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.JRE;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatNoException;
import static org.assertj.core.api.Assertions.catchThrowable;

/**
 * Callers that wait for a model's turn, or hold memory while they run it. No timeout ends
 * within a test, so a deadlock that is missed shows as a hang.
 */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class OnnxTurnTests {

	private static final int MAX_WAITERS = 8;

	private final Rig rig = new Rig(SimulatedDriver.create(),
			Rig.limited(46 * MIB).withAcquireTimeout(Duration.ofHours(1)).withMaxWaiters(MAX_WAITERS));

	private final DevicePool pool = this.rig.pool;

	private final OnnxModels models = new OnnxModels(this.rig.pools, (name, spec) -> spec.concurrency(1));

	@AfterEach
	void close() {
		this.rig.close();
	}

	private OnnxModel load(String name) throws OrtException {
		return this.models.model(name).load(TestModel.bytes(2));
	}

	private Models.Usage usage(String name) {
		return Internals.engine(this.pool).models.all()
			.stream()
			.filter((one) -> one.name.equals(name))
			.findAny()
			.orElseThrow();
	}

	/** A run that needs eight times as many MiB as its input has. */
	private static boolean run(OnnxModel model, int inputMib) {
		return check(model, 2, inputMib * ROWS_PER_MIB);
	}

	/** Returns once a new thread is blocked in a model's run. */
	private static Caller blocked(Callable<Boolean> task) {
		AtomicReference<Thread> thread = new AtomicReference<>();
		CompletableFuture<Boolean> outcome = Rig
			.inThread(() -> thread.compareAndSet(null, Thread.currentThread()) && task.call());
		Rig.until(() -> outcome.isDone() || (thread.get() != null && isParkedInARun(thread.get().getStackTrace())));
		return new Caller(thread.get(), outcome);
	}

	private static boolean isParkedInARun(StackTraceElement[] frames) {
		return frames.length > 0 && frames[0].getMethodName().equals("park")
				&& Arrays.stream(frames).anyMatch((frame) -> frame.getClassName().equals(Call.class.getName()))
				&& Arrays.stream(frames).noneMatch((frame) -> frame.getMethodName().equals("lock"));
	}

	/** Takes its memory at once, and runs a model inside its scope when it is told to. */
	private Holder holding(ScopeSpec spec, long mib, OnnxModel model, int inputMib) {
		CompletableFuture<Thread> holds = new CompletableFuture<>();
		CompletableFuture<Boolean> told = new CompletableFuture<>();
		CompletableFuture<Boolean> outcome = Rig.inThread(() -> spec.call((scope) -> {
			scope.allocate(mib * MIB);
			holds.complete(Thread.currentThread());
			return Rig.get(told) && run(model, inputMib);
		}));
		return new Holder(new Caller(Rig.get(holds), outcome), told);
	}

	private Holder holding(long mib, OnnxModel model) {
		return holding(this.rig.pools.scope(), mib, model, 1);
	}

	private void awaitWaiting(int count) {
		Rig.until(() -> this.pool.stats().waiting() == count);
	}

	@Test
	void theLastHoldersFailUntilARunFits() throws Exception {
		OnnxModel model = load("m");
		List<Holder> holders = List.of(holding(30, model), holding(4, model), holding(4, model));
		// Until it closes, it may be what the run is waiting for.
		DeviceBuffer other = this.pool.allocate(6 * MIB);
		Caller first = blocked(() -> run(model, 1));
		awaitWaiting(1);
		List<Caller> line = holders.stream().map(Holder::go).toList();
		Caller empty = blocked(() -> run(model, 1));
		other.close();
		line.get(2).failsWith(Reason.DEADLOCK, "'m'");
		assertThat(List.of(first, line.get(0), line.get(1), empty)).allMatch(Caller::succeeds);
		assertThat(usage("m").failures.sum()).isOne();
	}

	@Test
	void aScopeThatItsUserClosesCountsToo() throws Exception {
		OnnxModel model = load("m");
		try (CudaScope scope = this.rig.pools.scope().open()) {
			scope.allocate(44 * MIB);
			Caller first = blocked(() -> run(model, 2));
			awaitWaiting(1);
			CompletableFuture<Boolean> second = Rig.inThread(() -> {
				try (CudaScope handedOn = scope) {
					handedOn.stream();
					return run(model, 1);
				}
			});
			awaitWaiting(2);
			this.rig.tick(Duration.ofSeconds(1));
			new Caller(Thread.currentThread(), second).failsWith(Reason.DEADLOCK);
			assertThat(first.succeeds()).isTrue();
		}
	}

	@Test
	void aHoldersRunGoesBeforeARequestThatWaitsForItsMemory() throws Exception {
		OnnxModel model = load("m");
		Holder holder = holding(20, model);
		CompletableFuture<DeviceBuffer> large = this.pool.acquireAsync(this.pool.defaultStream(), 40 * MIB,
				Duration.ofHours(1));
		Caller newcomer = blocked(() -> run(model, 1));
		awaitWaiting(2);
		assertThat(holder.go().succeeds()).isTrue();
		Rig.get(large).close();
		assertThat(newcomer.succeeds()).isTrue();
	}

	@Test
	void aRunWithHoldersBehindItDoesNotWaitForARunThatWaitsForThem() throws Exception {
		OnnxModel large = load("large");
		OnnxModel small = load("small");
		run(large, 5);
		run(small, 1);
		Holder holder = holding(20, small);
		Caller admitted = blocked(() -> run(large, 5));
		awaitWaiting(1);
		Caller first = blocked(() -> run(small, 1));
		awaitWaiting(2);
		assertThat(List.of(holder.go(), first, admitted)).allMatch(Caller::succeeds);
	}

	@Test
	void aRunThatCanNeverFitCostsThoseBehindItNothing() throws Exception {
		OnnxModel model = load("m");
		Holder holder = holding(4, model);
		DeviceBuffer other = this.pool.allocate(40 * MIB);
		Caller first = blocked(() -> run(model, 8));
		awaitWaiting(1);
		Caller second = holder.go();
		other.close();
		first.failsWith(Reason.TOO_LARGE);
		assertThat(second.succeeds()).isTrue();
	}

	@Test
	void aHolderWhoseMemoryWouldNotHelpKeepsItsPlace() throws Exception {
		this.pool.setTenant("batch", MemorySize.ZERO, MemorySize.of("16MiB"));
		OnnxModel model = this.models.model("m").tenant("batch").load(TestModel.bytes(2));
		Holder same = holding(this.rig.pools.scope().tenant("batch"), 9, model, 1);
		Holder stranger = holding(10, model);
		DeviceBuffer other = this.pool.allocate(24 * MIB);
		Caller first = blocked(() -> run(model, 1));
		awaitWaiting(1);
		Caller second = same.go();
		Caller third = stranger.go();
		other.close();
		second.failsWith(Reason.DEADLOCK);
		assertThat(List.of(first, third)).allMatch(Caller::succeeds);
	}

	@Test
	void aRunThatCannotFitBesideItsCallersMemoryFails() throws Exception {
		holding(40, load("m")).go().failsWith(Reason.DEADLOCK, "'m'");
		assertThat(usage("m").retries.sum()).isOne();
	}

	@Test
	@Tag("virtual-threads")
	@EnabledForJreRange(min = JRE.JAVA_21)
	void aVirtualThreadsScopesWaitWithItsLoadOfASpillableModel() throws Exception {
		ExecutorService threads = (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor")
			.invoke(null);
		Runnable load = () -> this.rig.pools.scope().run((scope) -> {
			scope.allocate(45 * MIB);
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> this.models.model("m").spillable().load(TestModel.bytes(2)))
				.extracting(CudaOutOfMemoryException::reason)
				.isEqualTo(Reason.DEADLOCK);
		});
		Rig.get(CompletableFuture.runAsync(load, threads));
		threads.shutdown();
	}

	@Test
	void ofTwoCallersThatHoldWhatTheOthersRunNeedsOneFails() throws Exception {
		List<Holder> holders = List.of(holding(20, load("a")), holding(20, load("b")));
		List<Caller> callers = holders.stream().map(Holder::go).toList();
		assertThat(callers.stream().map(Caller::reason)).containsExactlyInAnyOrder(null, Reason.DEADLOCK);
	}

	@Test
	void nobodyFailsIfARunCanMakeRoomByBeginningAgain() throws Exception {
		List<Holder> holders = new ArrayList<>();
		for (OnnxModel model : List.of(load("a"), load("b"))) {
			holders.add(holding(this.rig.pools.scope(), 2, model, 4));
			holders.add(holding(2, model));
		}
		DeviceBuffer other = this.pool.allocate(10 * MIB);
		List<Caller> callers = holders.stream().map(Holder::go).toList();
		awaitWaiting(2);
		other.close();
		assertThat(callers).allMatch(Caller::succeeds);
		assertThat(usage("a").retries.sum() + usage("b").retries.sum()).isPositive();
	}

	@ParameterizedTest
	@ValueSource(ints = { 1, 3 })
	void callersThatFillThePoolGetAnswersOrDeadlocksAndNeverHang(int count) throws Exception {
		List<OnnxModel> many = new ArrayList<>();
		while (many.size() < count) {
			many.add(load("m"));
		}
		long weights = this.pool.stats().usedBytes();
		AtomicInteger answers = new AtomicInteger();
		Rig.inThreads(MAX_WAITERS, (thread) -> {
			Random random = new Random(thread);
			for (int i = 0; i < 8; i++) {
				try {
					this.rig.pools.scope().run((scope) -> {
						scope.allocate(random.nextInt(7) * 2 * MIB);
						run(many.get(random.nextInt(count)), 1 + random.nextInt(2));
					});
					answers.incrementAndGet();
				}
				catch (CudaOutOfMemoryException ex) {
					assertThat(ex.reason()).isEqualTo(Reason.DEADLOCK);
				}
			}
		});
		assertThat(answers.get()).isGreaterThanOrEqualTo(8);
		assertThat(this.pool.stats().usedBytes()).isEqualTo(weights);
	}

	@Test
	void oneFloodedModelTakesNoneOfAnothersPlaces() throws Exception {
		OnnxModel one = load("one");
		OnnxModel two = load("two");
		List<Caller> callers = new ArrayList<>();
		try (AutoCloseable first = occupy(one); AutoCloseable second = occupy(two)) {
			for (int i = 0; i < MAX_WAITERS; i++) {
				callers.add(blocked(() -> run(one, 1)));
			}
			blocked(() -> run(one, 1)).failsWith(Reason.QUEUE_FULL, "'one'", "max-waiters");
			assertThat(usage("one").failures.sum()).isOne();
			callers.add(blocked(() -> run(two, 1)));
			awaitWaiting(MAX_WAITERS + 1);
			Caller leaving = callers.remove(4);
			leaving.thread.interrupt();
			assertThatExceptionOfType(WaitInterruptedException.class).isThrownBy(leaving::succeeds);
			callers.add(blocked(() -> run(one, 1)));
			// A line for a lane holds up nobody else.
			this.rig.pools.run((scope) -> scope.allocate(40 * MIB));
		}
		assertThat(callers).allMatch(Caller::succeeds);
	}

	/**
	 * Keeps a model's lane busy, with a run whose input is not ready, until it is closed.
	 */
	private AutoCloseable occupy(OnnxModel model) {
		CudaStream stream = this.pool.createStream();
		DeviceBuffer input = this.pool.allocate(stream, TestModel.WIDTH * Float.BYTES);
		SimulatedDriver.Hold hold = this.rig.hold(stream);
		input.zero();
		Caller caller = blocked(() -> {
			model.run(Map.of("x", DeviceTensor.of(input, OnnxJavaType.FLOAT, 1, TestModel.WIDTH))).close();
			return true;
		});
		return () -> {
			hold.close();
			assertThat(caller.succeeds()).isTrue();
			input.close();
			stream.close();
		};
	}

	@Test
	void theTimeoutBoundsTheWaitForALane() throws Exception {
		OnnxModel model = this.models.model("m").timeout(Duration.ofMillis(50)).load(TestModel.bytes(2));
		try (AutoCloseable lane = occupy(model)) {
			Caller late = blocked(() -> run(model, 1));
			awaitWaiting(1);
			this.rig.tick(Duration.ofMillis(50));
			late.failsWith(Reason.BUSY, "'m'", "50 ms");
		}
		assertThat(run(model, 1)).isTrue();
	}

	@ParameterizedTest
	@ValueSource(booleans = { true, false })
	void theTerminateFlagEndsAWaitForALaneOrForMemory(boolean lane) throws Exception {
		OnnxModel model = load("m");
		try (AutoCloseable obstacle = lane ? occupy(model) : this.pool.allocate(42 * MIB);
				RunOptions options = new RunOptions();
				OnnxTensor input = TestModel.tensor(ROWS_PER_MIB)) {
			CompletableFuture<Throwable> run = Rig
				.inThread(() -> catchThrowable(() -> model.run(Map.of("x", input), options)));
			awaitWaiting(1);
			options.setTerminate(true);
			assertThat(Rig.get(run)).isInstanceOf(OrtException.class).hasMessageContaining("terminate");
			assertThat(this.pool.stats().waiting()).isZero();
		}
	}

	@Test
	void runsWhoseInputsGroupsDoNotFitTogetherTakeTurns() throws Exception {
		List<Runnable> runs = new ArrayList<>();
		for (String name : List.of("a", "b")) {
			OnnxModel model = load(name);
			DeviceBuffer input = this.pool.createSpillGroup(name).allocate(20 * MIB).zero();
			Map<String, ?> inputs = Map.of("x",
					DeviceTensor.of(input, OnnxJavaType.FLOAT, ROWS_PER_MIB, TestModel.WIDTH));
			runs.add(() -> assertThatNoException().isThrownBy(() -> model.run(inputs).close()));
		}
		for (int round = 0; round < 3; round++) {
			Rig.inThreads(2, (thread) -> runs.get(thread).run());
		}
		assertThat(usage("a").runs.sum() + usage("b").runs.sum()).isEqualTo(6);
	}

	@Test
	void closingThePoolsEndsTheLine() throws Exception {
		OnnxModel model = load("m");
		this.pool.allocate(42 * MIB);
		List<Caller> callers = List.of(blocked(() -> run(model, 1)), blocked(() -> run(model, 1)),
				blocked(() -> run(model, 1)));
		this.rig.pools.close();
		callers.forEach(
				(caller) -> assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(caller::succeeds));
	}

	private record Caller(Thread thread, CompletableFuture<Boolean> outcome) {

		boolean succeeds() {
			return Rig.get(this.outcome);
		}

		/** Null if it succeeds. */
		Reason reason() {
			try {
				succeeds();
				return null;
			}
			catch (CudaOutOfMemoryException ex) {
				return ex.reason();
			}
		}

		void failsWith(Reason reason, String... words) {
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(this::succeeds).satisfies((ex) -> {
				assertThat(ex.reason()).isEqualTo(reason);
				Arrays.stream(words).forEach((word) -> assertThat(ex).hasMessageContaining(word));
			});
		}

	}

	private record Holder(Caller caller, CompletableFuture<Boolean> told) {

		/** Returns once it is blocked in its run, or has ended. */
		Caller go() {
			this.told.complete(true);
			Rig.until(() -> this.caller.outcome.isDone() || isParkedInARun(this.caller.thread.getStackTrace()));
			return this.caller;
		}

	}

}
