package io.cudapool.guest.onnx;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions;
import ai.onnxruntime.OrtSession.SessionOptions.ExecutionMode;
import io.cudapool.BlockInfo;
import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.LeakDetection;
import io.cudapool.MemorySize;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.Device;
import io.cudapool.engine.admission.Grant;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.admission.Ticket;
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
import org.junit.jupiter.api.io.TempDir;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.guest.onnx.TestModel.WIDTH;
import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatNoException;

@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class OnnxModelTests {

	private final Rig rig = new Rig(SimulatedDriver.builder().devices(2).build(),
			Rig.limited(46 * MIB)
				.withAcquireTimeout(Duration.ofMinutes(1))
				.withLeakDetection(LeakDetection.ALL, Duration.ofMinutes(1)));

	private final DevicePool pool = this.rig.pool;

	private final OnnxModels models = new OnnxModels(this.rig.pools);

	@AfterEach
	void nothingIsLeft() {
		try (this.rig) {
			this.models.close();
			assertThat(this.rig.pools.stats().total().usedBytes()).isZero();
		}
	}

	private OnnxModel load(int factor) throws OrtException {
		return this.models.model("times " + factor).device(0).load(TestModel.bytes(factor));
	}

	private long used() {
		return this.pool.stats().usedBytes();
	}

	@Test
	void weightsAndWorkingMemoryComeFromThePool(@TempDir Path folder) throws Exception {
		OnnxModel model = this.models.load(Files.write(folder.resolve("ranker.onnx"), TestModel.bytes(3)));
		long weights = used();
		assertThat(weights).isGreaterThanOrEqualTo(WIDTH * WIDTH * Float.BYTES);
		check(model, 3, ROWS_PER_MIB);
		assertThat(this.pool.stats().peakUsedBytes()).isGreaterThanOrEqualTo(weights + 8 * MIB);
		assertThat(used()).isEqualTo(weights);
		assertThat(this.pool.blocks()).filteredOn((block) -> block.state() == BlockInfo.State.USED)
			.extracting(BlockInfo::label)
			.containsOnly("ranker.onnx");
		this.rig.tick(Duration.ofHours(1));
		assertThat(this.pool.suspectedLeaks()).isEmpty();
		assertThat(model.getInputNames()).containsExactly("x");
		assertThat(model.getOutputInfo()).containsOnlyKeys("y");
		assertThat(model).hasToString("OnnxModel['ranker.onnx', device=0, on the CPU]");
	}

	@Test
	void memoryPatternsCanBeTurnedOn() throws Exception {
		OnnxModel model = this.models.model("planned")
			.options((options) -> options.setMemoryPatternOptimization(true))
			.load(TestModel.bytes(2));
		check(model, 2, ROWS_PER_MIB);
		this.pool.resetStats();
		check(model, 2, ROWS_PER_MIB);
		assertThat(this.pool.stats().hits() + this.pool.stats().misses()).as("the pattern and the result").isEqualTo(2);
	}

	@Test
	void optionsAddUpInTheirOrder() throws Exception {
		List<Map<String, String>> seen = new ArrayList<>();
		this.models.model("tuned").options((options) -> {
			options.addConfigEntry("first", "1");
			options.addConfigEntry("both", "1");
		})
			.options((options) -> options.addConfigEntry("both", "2"))
			.options((options) -> seen.add(Map.copyOf(options.getConfigEntries())))
			.load(TestModel.bytes(1));
		assertThat(seen).containsExactly(Map.of("first", "1", "both", "2"));
	}

	@Test
	void aModelGoesToTheLeastLoadedDeviceAndChargesItsTenant() throws Exception {
		this.rig.pools.pools().forEach((one) -> one.setTenant("search", MemorySize.ZERO, MemorySize.of("4MiB")));
		try (DeviceBuffer load = this.pool.allocate(MIB)) {
			OnnxModel model = this.models.model("ranker").tenant("search").load(TestModel.bytes(1));
			assertThat(model.pool().id()).isEqualTo(1);
			assertThat(model.pool().stats().tenants().get(0).usedBytes()).isEqualTo(model.pool().stats().usedBytes())
				.isPositive();
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> check(model, 1, ROWS_PER_MIB))
				.withMessageContainingAll("'ranker'", "tenant 'search'");
			check(model, 1, 8);
		}
	}

	@Test
	void aRunWaitsOnAFullPool() throws Exception {
		OnnxModel model = load(2);
		DeviceBuffer hog = this.pool.allocate(40 * MIB);
		CompletableFuture<Boolean> run = Rig.inThread(() -> check(model, 2, ROWS_PER_MIB));
		Rig.until(() -> this.pool.stats().waiting() == 1);
		hog.close();
		assertThat(Rig.get(run)).isTrue();
	}

	@Test
	void aRunThatTimesOutFreesWhatItTookAndTheModelGoesOn() throws Exception {
		OnnxModel model = this.models.model("hasty").device(0).timeout(Duration.ofSeconds(2)).load(TestModel.bytes(2));
		try (DeviceBuffer hog = this.pool.allocate(40 * MIB)) {
			long before = used();
			CompletableFuture<Boolean> run = Rig.inThread(() -> check(model, 2, ROWS_PER_MIB));
			Rig.until(() -> usage().retries.sum() == 1 && this.pool.stats().waiting() == 1);
			assertThat(used()).isEqualTo(before);
			this.rig.tick(Duration.ofSeconds(2));
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> Rig.get(run))
				.withMessageContainingAll("'hasty'", "after waiting 2000 ms");
		}
		check(model, 2, ROWS_PER_MIB);
	}

	@Test
	void aRunThatCanNeverFitIsNotTriedAgain() throws Exception {
		OnnxModel model = load(2);
		assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> check(model, 2, 6 * ROWS_PER_MIB))
			.withMessageContaining("needs at least 48 MiB at once")
			.extracting(CudaOutOfMemoryException::reason)
			.isEqualTo(Reason.TOO_LARGE);
		assertThat(usage().retries.sum()).isZero();
		assertThat(usage().failures.sum()).isOne();
	}

	private Models.Usage usage() {
		return Internals.engine(this.pool).models.all().get(0);
	}

	@Test
	void aRunThatWaitsToBeginAgainHoldsNothingThatAScopeLacks() throws Exception {
		OnnxModel model = load(2);
		DeviceBuffer hog = this.pool.allocate(20 * MIB);
		CompletableFuture<Boolean> run;
		try (CudaScope rival = this.rig.pools.scope().device(0).open()) {
			rival.allocate(16 * MIB);
			run = Rig.inThread(() -> check(model, 2, 4 * ROWS_PER_MIB));
			Rig.until(() -> this.pool.stats().waiting() == 1);
			CompletableFuture<?> more = Rig.inThread(() -> rival.allocate(24 * MIB));
			Rig.until(() -> this.pool.stats().waiting() == 2);

			hog.close();
			Rig.get(more);
		}
		assertThat(Rig.get(run)).isTrue();
		assertThat(usage().retries.sum()).isPositive();
	}

	@Test
	@Tag("virtual-threads")
	@EnabledForJreRange(min = JRE.JAVA_21)
	void anInterruptEndsAVirtualThreadsWait() throws Exception {
		OnnxModel model = load(2);
		ExecutorService threads = virtualThreads();
		try (DeviceBuffer hog = this.pool.allocate(36 * MIB)) {
			CompletableFuture<Boolean> run = CompletableFuture.supplyAsync(() -> check(model, 2, 4 * ROWS_PER_MIB),
					threads);
			Rig.until(() -> this.pool.stats().waiting() == 1);
			threads.shutdownNow();
			assertThatExceptionOfType(WaitInterruptedException.class).isThrownBy(() -> Rig.get(run));
		}
		check(model, 2, 1);
	}

	@Test
	void aRunThatNeedNotWaitIsNeverSeenWaiting() throws Exception {
		OnnxModel model = load(2);
		CompletableFuture<Boolean> runs = Rig
			.inThread(() -> IntStream.range(0, 500).allMatch((i) -> check(model, 2, 1)));
		while (!runs.isDone()) {
			assertThat(this.pool.stats().waiting()).isZero();
		}
		assertThat(Rig.get(runs)).isTrue();
	}

	private static ExecutorService virtualThreads() throws ReflectiveOperationException {
		return (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
	}

	/** Each model's factor is its index. */
	private List<OnnxModel> loadMany(int count) throws OrtException {
		List<OnnxModel> many = new ArrayList<>();
		while (many.size() < count) {
			many.add(load(many.size()));
		}
		return many;
	}

	@Test
	void runsWhoseNeedIsKnownNeverDeadlock() throws Exception {
		List<OnnxModel> many = loadMany(8);
		for (int factor = 0; factor < 8; factor++) {
			check(many.get(factor), factor, 2 * ROWS_PER_MIB);
			check(many.get(factor), factor, 16);
		}
		long weights = used();
		Rig.inThreads(16, (thread) -> {
			for (int i = 0; i < 6; i++) {
				check(many.get(thread % 8), thread % 8, (i % 2 == 0) ? 2 * ROWS_PER_MIB : 16);
			}
		});
		assertThat(this.pool.stats().failures()).isZero();
		assertThat(used()).isEqualTo(weights);
	}

	@Test
	void aRunIsAdmittedByTheNeedOfItsOwnSize() throws Exception {
		OnnxModel model = load(1);
		check(model, 1, 4 * ROWS_PER_MIB);
		check(model, 1, 16);
		Device device = Internals.engine(this.pool);
		Grant other = device.waiting.await(Ticket.credit(new RunCredit(device.tenants.anonymous), 0, 30 * MIB, null));
		check(model, 1, 16);
		CompletableFuture<Boolean> large = Rig.inThread(() -> check(model, 1, 4 * ROWS_PER_MIB));
		Rig.until(() -> usage().waiting() == 1 || large.isDone());
		assertThat(large).isNotDone();
		assertThat(usage().retries.sum()).isZero();
		other.close();
		assertThat(Rig.get(large)).isTrue();
	}

	@Test
	void coldModelsServeManyThreadsUnderATightLimit() throws Exception {
		List<OnnxModel> many = loadMany(6);
		Rig.inThreads(12, (thread) -> {
			Random sizes = new Random(thread);
			for (int i = 0; i < 4; i++) {
				check(many.get(thread % 6), thread % 6, 1 + sizes.nextInt(4 * ROWS_PER_MIB));
			}
		});
		assertThat(Internals.engine(this.pool).models.all()).allMatch((usage) -> usage.runs.sum() == 8);
	}

	@Test
	void buffersAreInputsAndOutputs() throws Exception {
		OnnxModel model = load(3);
		this.rig.pools.scope().device(0).run((scope) -> {
			DeviceBuffer out = scope.allocate(10 * Float.BYTES);
			Map<String, ?> inputs = Map.of("x",
					DeviceTensor.of(scope.upload(TestModel.input(10)), OnnxJavaType.FLOAT, 10, WIDTH));
			assertThatNoException().isThrownBy(() -> {
				try (OrtSession.Result result = model.run(inputs,
						Map.of("y", DeviceTensor.of(out, OnnxJavaType.FLOAT, 10, 1)))) {
					assertThat(result.get(0).isClosed()).as("a tensor that reading would crash").isTrue();
				}
			});
			float[] values = new float[10];
			out.copyTo(values);
			assertThat(values).isEqualTo(TestModel.answer(3, 10));
		});
	}

	@Test
	void aRunStartsOnlyAfterTheWorkOnItsBuffersHasEnded() throws Exception {
		OnnxModel model = load(3);
		try (CudaScope scope = this.rig.pools.scope().device(0).open(); OnnxTensor input = TestModel.tensor(10)) {
			DeviceBuffer out = scope.allocate(10 * Float.BYTES);
			Map<String, ?> outputs = Map.of("y", DeviceTensor.of(out, OnnxJavaType.FLOAT, 10, 1));
			this.pool.resetStats();
			CompletableFuture<OrtSession.Result> run;
			try (SimulatedDriver.Hold hold = this.rig.hold(scope.stream())) {
				Rig.fill(scope.stream(), out, 1);
				run = Rig.inThread(() -> model.run(Map.of("x", input), outputs));
				Rig.until(() -> isAnyThreadWaitingIn(OnnxModel.class, "run"));
				assertThat(this.pool.stats().hits() + this.pool.stats().misses()).as("the run's pieces").isZero();
			}
			Rig.get(run).close();
			float[] values = new float[10];
			out.copyTo(values);
			assertThat(values).isEqualTo(TestModel.answer(3, 10));
		}
	}

	private static boolean isAnyThreadWaitingIn(Class<?> type, String method) {
		return Thread.getAllStackTraces()
			.values()
			.stream()
			.filter((frames) -> frames.length > 0 && frames[0].getMethodName().matches("park|wait0?"))
			.flatMap(Arrays::stream)
			.anyMatch((frame) -> frame.getClassName().equals(type.getName()) && frame.getMethodName().equals(method));
	}

	@Test
	void closedRunOptionsAreRefused() throws Exception {
		OnnxModel model = load(1);
		try (OnnxTensor input = TestModel.tensor(1)) {
			OrtSession.RunOptions options = new OrtSession.RunOptions();
			model.run(Map.of("x", input), options).close();
			options.close();
			assertThatIllegalArgumentException().isThrownBy(() -> model.run(Map.of("x", input), options))
				.withMessageContaining("options are closed");
		}
		check(model, 1, 1);
	}

	@Test
	void closingThePoolsWaitsForALoad() {
		try (Rig other = Rig.simulated(32 * MIB); OnnxModels others = new OnnxModels(other.pools)) {
			CompletableFuture<Boolean> loading = new CompletableFuture<>();
			CompletableFuture<Boolean> closing = Rig.inThread(() -> {
				Rig.get(loading);
				other.pools.close();
				return true;
			});
			assertThatExceptionOfType(DeviceUnavailableException.class)
				.isThrownBy(() -> others.model("late").options((options) -> {
					loading.complete(true);
					Rig.until(() -> closing.isDone() || isAnyThreadWaitingIn(DeviceContext.class, "seal"));
					assertThat(closing).isNotDone();
				}).load(TestModel.bytes(1)));
			assertThat(Rig.get(closing)).isTrue();
			assertThat(Internals.engine(other.pool).models.all()).isEmpty();
		}
	}

	@Test
	void badTensorsAreRefused() throws Exception {
		OnnxModel model = load(1);
		OnnxTensor closed = TestModel.tensor(1);
		closed.close();
		try (DeviceBuffer here = this.pool.allocate(256); DeviceBuffer there = this.rig.pools.allocate(1, 256)) {
			DeviceTensor input = DeviceTensor.of(here, OnnxJavaType.FLOAT, 1, WIDTH);
			Map<Object, String> problems = Map.of(closed, "is closed", new float[1], "is a float[]",
					DeviceTensor.of(there, OnnxJavaType.FLOAT, 1, WIDTH), "not in the model's pool");
			problems.forEach((tensor, problem) -> assertThatIllegalArgumentException()
				.isThrownBy(() -> model.run(Map.of("x", tensor)))
				.withMessageContaining(problem));
			assertThatIllegalArgumentException()
				.isThrownBy(() -> model.run(Map.of("x", input),
						Map.of("y", DeviceTensor.of(here.asReadOnly(), OnnxJavaType.FLOAT, 1, 1))))
				.withMessageContaining("read-only");
			assertThatIllegalArgumentException()
				.isThrownBy(() -> DeviceTensor.of(here, OnnxJavaType.FLOAT, 1L << 40, 1L << 40))
				.withMessageContaining("has 256");
			assertThatIllegalArgumentException().isThrownBy(() -> DeviceTensor.of(here, OnnxJavaType.FLOAT, -1))
				.withMessageContaining("negative");
			assertThatIllegalArgumentException().isThrownBy(() -> DeviceTensor.of(here, OnnxJavaType.STRING, 1))
				.withMessageContaining("STRING");
			assertThatExceptionOfType(OrtException.class)
				.isThrownBy(() -> model.run(Map.of("x", DeviceTensor.of(here, OnnxJavaType.INT32, 1, WIDTH))))
				.withMessageContaining("int32");
		}
	}

	@Test
	void unsafeOptionsAndBadModelsLeaveNothingBehind() {
		Map<String, ModelSpec.Options> refused = Map.of("parallel",
				(options) -> options.setExecutionMode(ExecutionMode.PARALLEL), "addCUDA", SessionOptions::addCUDA,
				"TensorRT", (options) -> options.addTensorrt(0), "use_env_allocators",
				(options) -> options.addConfigEntry("session.use_env_allocators", "0"));
		refused.forEach((word, options) -> assertThatIllegalArgumentException()
			.isThrownBy(() -> this.models.model("unsafe").options(options).load(TestModel.bytes(1)))
			.withMessageContaining(word));
		assertThatIllegalArgumentException()
			.isThrownBy(() -> this.models.model("unsafe").cudaOption("enable_cuda_graph", "1"))
			.withMessageContaining("replay");
		assertThatExceptionOfType(OrtException.class)
			.isThrownBy(() -> this.models.model("bad").load(new byte[] { 1, 2 }));
		assertThat(Internals.engine(this.pool).models.all()).isEmpty();
		assertThat(Internals.engine(this.pool).streams.leftOpen()).isZero();
	}

	@Test
	void closingWaitsForRunsAndResultsOutliveIt() throws Exception {
		OnnxModel model = load(2);
		DeviceBuffer hog = this.pool.allocate(40 * MIB);
		try (OnnxTensor input = TestModel.tensor(ROWS_PER_MIB)) {
			CompletableFuture<OrtSession.Result> run = Rig.inThread(() -> model.run(Map.of("x", input)));
			Rig.until(() -> this.pool.stats().waiting() == 1);
			CompletableFuture<Void> closing = CompletableFuture.runAsync(model::close);
			Rig.until(() -> model.toString().contains("closed"));
			assertThatIllegalStateException().isThrownBy(() -> check(model, 2, 1)).withMessageContaining("is closed");
			assertThat(closing).isNotDone();
			hog.close();
			Rig.get(closing);
			try (OrtSession.Result result = Rig.get(run)) {
				assertThat(TestModel.valuesOf(result)).isEqualTo(TestModel.answer(2, ROWS_PER_MIB));
			}
		}
	}

	@Test
	void twoSetsOfPoolsShareTheEnvironment() throws Exception {
		OnnxModel first = load(1);
		long weights = used();
		try (Rig other = Rig.simulated(32 * MIB); OnnxModels others = new OnnxModels(other.pools)) {
			check(others.model("second").load(TestModel.bytes(2)), 2, 100);
			assertThat(other.pool.stats().usedBytes()).isEqualTo(weights);
			assertThat(used()).isEqualTo(weights);
		}
		check(first, 1, 100);
	}

	@Test
	@Tag("virtual-threads")
	@EnabledForJreRange(min = JRE.JAVA_21)
	void moreVirtualThreadsThanCarriersWaitInsideRuns() throws Exception {
		List<OnnxModel> many = loadMany(Math.min(2 * Runtime.getRuntime().availableProcessors(), 32));
		ExecutorService threads = virtualThreads();
		DeviceBuffer hog = this.pool.allocate(42 * MIB);
		List<CompletableFuture<Boolean>> runs = many.stream()
			.map((model) -> CompletableFuture.supplyAsync(() -> check(model, many.indexOf(model), 5 * ROWS_PER_MIB),
					threads))
			.toList();
		Rig.until(() -> this.pool.stats().waiting() == runs.size());
		Rig.get(CompletableFuture.runAsync(hog::close, threads));
		assertThat(runs).allMatch(Rig::get);
		threads.shutdown();
	}

}
