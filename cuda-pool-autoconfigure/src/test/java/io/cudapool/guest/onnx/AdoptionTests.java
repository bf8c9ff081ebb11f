package io.cudapool.guest.onnx;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.Result;
import ai.onnxruntime.OrtSession.RunOptions;
import ai.onnxruntime.OrtSession.SessionOptions;
import ai.onnxruntime.providers.OrtCUDAProviderOptions;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.driver.CudaDriver;
import io.cudapool.guest.OrtTable;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.LogCapture;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

/** Sessions that somebody else creates and runs. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class AdoptionTests {

	private static final ModelSpec.Options CUDA = (options) -> options.addCUDA(0);

	private static final ModelSpec.Options CPU = (options) -> {
	};

	private final OrtEnvironment environment = OrtEnvironment.getEnvironment();

	private OrtSession session(int factor, ModelSpec.Options settings) throws OrtException {
		try (SessionOptions options = new SessionOptions()) {
			settings.apply(options);
			return this.environment.createSession(TestModel.bytes(factor), options);
		}
	}

	@OnBothDrivers
	void aFileBytesAndABufferAreAdopted(CudaDriver driver, @TempDir Path folder) throws Exception {
		Path file = Files.write(folder.resolve("m.onnx"), TestModel.bytes(1));
		byte[] bytes = TestModel.bytes(3);
		ByteBuffer buffer = ByteBuffer.allocateDirect(bytes.length + 9).position(5).put(bytes).flip().position(5);
		try (Host host = new Host(Rig.of(driver, 256 * MIB), true)) {
			try (OrtSession named = this.environment.createSession(file.toString());
					OrtSession second = session(2, CPU);
					OrtSession third = this.environment.createSession(buffer)) {
				assertThat(host.names()).containsExactly("session", "session", "m.onnx");
				assertThat(host.used()).isGreaterThan(3 * 16 * 1024);
				assertThat(named.getInputInfo()).containsOnlyKeys("x");
				check(named, 1, ROWS_PER_MIB);
				check(second, 2, 3);
				check(third, 3, 3);
				assertThat(host.runs()).isEqualTo(3);
				check(host.models.require("m.onnx"), 1, 9);
			}
			assertThat(host.names()).isEmpty();
			assertThat(host.used()).isZero();
		}
	}

	@Test
	void theCopyOfAModelIsFreedWithItsSessionOrItsFailedLoad() throws Exception {
		try (Host host = new Host(Rig.simulated(64 * MIB), true)) {
			Set<String> others = copiesInMemory();
			try (OrtSession session = session(1, CPU)) {
				check(session, 1, 3);
				assertThat(copiesInMemory()).anyMatch((copy) -> !others.contains(copy));
			}
			assertThat(copiesInMemory()).allMatch(others::contains);
			assertThatExceptionOfType(OrtException.class)
				.isThrownBy(() -> this.environment.createSession(new byte[] { 1, 2, 3 }));
			assertThat(copiesInMemory()).allMatch(others::contains);
			assertThat(host.names()).isEmpty();
		}
	}

	/** The temporary files of models, of which this process has any page. */
	private static Set<String> copiesInMemory() throws IOException {
		return Pattern.compile("(cuda-pool-\\d+\\.onnx) .*\\n(?:.*\\n)*?Rss: +(\\d+)")
			.matcher(Files.readString(Path.of("/proc/self/smaps")))
			.results()
			.filter((mapping) -> !mapping.group(2).equals("0"))
			.map((mapping) -> mapping.group(1))
			.collect(Collectors.toSet());
	}

	@OnBothDrivers
	void adoptingCudaTakesOnlySessionsThatAskForIt(CudaDriver driver) throws Exception {
		try (Host host = new Host(Rig.of(driver, 256 * MIB), false);
				LogCapture log = new LogCapture();
				OrtSession onCpu = session(1, CPU);
				OrtSession onGpu = session(2, CUDA)) {
			check(onCpu, 1, 3);
			assertThat(host.runs()).isZero();
			check(onGpu, 2, 3);
			assertThat(host.runs()).isOne();
			assertThat(log.text()).isEmpty();
		}
	}

	@Test
	void olderSessionsAndThoseThatNobodyAdoptsAreUntouched() throws Exception {
		try (Rig rig = Rig.simulated(4 * MIB);
				OnnxModels models = new OnnxModels(rig.pools);
				OnnxModel model = models.model("own").load(TestModel.bytes(1));
				OrtSession older = session(2, (options) -> options.addConfigEntry(GuardedOptions.USE_POOL, "1"))) {
			check(older, 2, ROWS_PER_MIB);
			try (Host host = new Host(Rig.simulated(4 * MIB), true)) {
				check(older, 2, ROWS_PER_MIB);
				assertThat(host.names()).isEmpty();
			}
			try (OrtSession later = session(3, CPU)) {
				check(later, 3, ROWS_PER_MIB);
				assertThat(models.all()).containsExactly(model);
			}
		}
	}

	@OnBothDrivers
	void aSpecAdoptsOnItsThreadWithItsTenant(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB); OnnxModels models = TestModel.models(rig)) {
			rig.pool.setTenant("t", MemorySize.ZERO, MemorySize.of("32MiB"));
			try (OrtSession session = models.model("m").tenant("t").adopt(() -> {
				Rig.get(Rig.inThread(() -> session(1, CPU))).close();
				return session(2, CUDA);
			}); OrtSession later = session(3, CPU); OnnxTensor large = TestModel.tensor(8 * ROWS_PER_MIB)) {
				assertThat(models.all()).extracting(OnnxModel::name).containsExactly("m");
				assertThatExceptionOfType(OrtException.class).isThrownBy(() -> session.run(Map.of("x", large)))
					.withMessageContainingAll("The model 'm' needs at least", "tenant 't'", "Use smaller inputs");
				check(session, 2, ROWS_PER_MIB);
				check(later, 3, 8 * ROWS_PER_MIB);
			}
		}
	}

	@Test
	void aModelTooLargeToLoadIsRefused() throws Exception {
		byte[] large = TestModel.graph(1).weight("unused", new float[2 << 20], 2 << 20).toModel();
		try (Host host = new Host(Rig.simulated(4 * MIB), true)) {
			assertThatExceptionOfType(OrtException.class).isThrownBy(() -> this.environment.createSession(large))
				.withMessageContainingAll("The model 'session' needs at least", "raise the limit")
				.withMessageNotContaining("smaller inputs");
			assertThat(host.names()).isEmpty();
			assertThat(host.used()).isZero();
		}
	}

	@OnBothDrivers
	void moreSessionsThanFitAreSpilled(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 16 * MIB); OnnxModels models = TestModel.models(rig)) {
			List<OrtSession> sessions = new ArrayList<>();
			while (sessions.size() < 12) {
				sessions.add(models.model("m").spillable().adopt(() -> session(sessions.size(), CUDA)));
			}
			assertThat(rig.pool.stats().spillGroups()).hasSize(12).anyMatch((group) -> !group.resident());
			for (int factor = 0; factor < 12; factor++) {
				check(sessions.get(factor), factor, 100);
				sessions.get(factor).close();
			}
			assertThat(rig.pool.stats().spillGroups()).isEmpty();
		}
	}

	@Test
	void errorsOfOnnxRuntimeReachTheOwnerAsTheyAre(@TempDir Path folder) throws Exception {
		Callable<List<String>> errors = () -> {
			try (OrtSession session = session(1, CPU);
					OnnxTensor narrow = OnnxTensor.createTensor(this.environment, new float[2][3])) {
				return Stream
					.of(catchThrowable(() -> session.run(Map.of("x", narrow))),
							catchThrowable(() -> this.environment.createSession(new byte[] { 1, 2, 3 })),
							catchThrowable(() -> this.environment.createSession(folder + "/none.onnx")))
					.map(Throwable::toString)
					.toList();
			}
		};
		List<String> plain = errors.call();
		try (Host host = new Host(Rig.simulated(16 * MIB), true)) {
			assertThat(errors.call()).isEqualTo(plain);
			assertThat(host.used()).isZero();
		}
	}

	@Test
	void aRunWaitsForMemoryUntilItIsTerminatedOrItsTimeIsUp() throws Exception {
		try (Host host = new Host(Rig.simulated(16 * MIB), true);
				OrtSession session = session(2, CPU);
				RunOptions options = new RunOptions();
				OnnxTensor input = TestModel.tensor(ROWS_PER_MIB)) {
			Callable<Throwable> run = () -> catchThrowable(() -> session.run(Map.of("x", input), options).close());
			try (DeviceBuffer hog = host.rig.pool.allocate(12 * MIB)) {
				assertThat(host.rig.timingOut(hog.pool().acquireTimeout(), run)).isInstanceOf(OrtException.class)
					.hasMessageContaining("MiB");
				CompletableFuture<Throwable> waiting = Rig.inThread(run);
				Rig.until(() -> host.rig.pool.stats().waiting() == 1);
				options.setTerminate(true);
				host.rig.tick(Duration.ofMillis(1));
				assertThat(Rig.get(waiting)).isInstanceOf(OrtException.class).hasMessageContaining("terminate flag");
			}
			options.setTerminate(false);
			assertThat(run.call()).isNull();
		}
	}

	@OnBothDrivers
	void pinnedOutputsAndTheArenaOptionWork(CudaDriver driver) throws Exception {
		FloatBuffer out = ByteBuffer.allocateDirect(40).order(ByteOrder.nativeOrder()).asFloatBuffer();
		try (Host host = new Host(Rig.of(driver, 256 * MIB), true);
				OrtSession session = session(2, CPU);
				RunOptions options = new RunOptions();
				OnnxTensor input = TestModel.tensor(10);
				OnnxTensor output = OnnxTensor.createTensor(this.environment, out, new long[] { 10, 1 })) {
			options.addRunConfigEntry("memory.enable_memory_arena_shrinkage",
					host.rig.isSimulated() ? "cpu:0" : "gpu:0");
			session.run(Map.of("x", input), Set.of(), Map.of("y", output), options).close();
			assertThat(out).isEqualTo(FloatBuffer.wrap(TestModel.answer(2, 10)));
			try (Result result = host.models.require("session").run(Map.of("x", input), options)) {
				assertThat(TestModel.valuesOf(result)).isEqualTo(TestModel.answer(2, 10));
			}
		}
	}

	@Test
	void eachReasonToLeaveASessionAloneIsOneLine() throws Exception {
		try (Host host = new Host(Rig.simulated(4 * MIB), true); OnnxTensor weights = TestModel.tensor(64)) {
			Map<String, ModelSpec.Options> reasons = Map.of("parallel execution mode",
					(options) -> options.setExecutionMode(SessionOptions.ExecutionMode.PARALLEL), "CPU provider first",
					(options) -> options.addCPU(true), "device 7 has no pool", (options) -> options.addCUDA(7),
					"CUDA twice", (options) -> {
						options.addCUDA(0);
						options.addCUDA(0);
					});
			for (Map.Entry<String, ModelSpec.Options> reason : reasons.entrySet()) {
				isLeftAlone(host, reason.getKey(), () -> session(2, reason.getValue()));
			}
			isLeftAlone(host, "nobody", () -> host.models.model("m").tenant("nobody").adopt(() -> session(2, CPU)));
			weights.getBufferRef().map(FloatBuffer.class::cast).ifPresent((values) -> {
				IntStream.range(0, 64 * 64).forEach((i) -> values.put(i, (i % 65 == 0) ? 2 : 0));
			});
			isLeftAlone(host, "spillable model cannot have addInitializer",
					() -> host.models.model("m")
						.spillable()
						.adopt(() -> session(2, (options) -> options.addInitializer("scale", weights))));
			byte[] external = Proto.graph()
				.input("x", 64)
				.externalWeight("scale", 64, 64, "location", "none")
				.node("MatMul", "y", Map.of(), "x", "scale")
				.output("y", 64)
				.toModel();
			try (LogCapture log = new LogCapture(); SessionOptions options = new SessionOptions()) {
				options.addExternalInitializers(Map.of("scale", weights));
				try (OrtSession session = this.environment.createSession(external, options);
						OnnxTensor input = TestModel.tensor(2);
						Result result = session.run(Map.of("x", input))) {
					assertThat(TestModel.valuesOf(result)).endsWith(2);
					assertThat(log.text()).hasLineCount(1).contains("external initializers");
				}
			}
		}
	}

	private static void isLeftAlone(Host host, String reason, Callable<OrtSession> create) throws Exception {
		try (LogCapture log = new LogCapture(); OrtSession session = create.call()) {
			check(session, 2, ROWS_PER_MIB);
			assertThat(log.text()).hasLineCount(1).contains("stays outside the pool", reason);
			assertThat(host.names()).isEmpty();
		}
	}

	/** A build for the CPU cannot make these calls. */
	@Test
	void providersAndTheirOptionsThatThePoolCannotServeAreKnown() {
		OwnerOptions fresh = OwnerOptions.fresh(0);
		Map.of("has_user_compute_stream=1", "own streams", "do_copy_in_default_stream=0", "own streams",
				"enable_cuda_graph=1", "CUDA graphs", "gpu_external_alloc=4096", "allocator of its own")
			.forEach((text, reason) -> assertThat(fresh.with(OrtTable.Setting.CUDA, 0, text).obstacle(false))
				.contains(reason));
		assertThat(fresh.with(OrtTable.Setting.TENSOR_RT, 0, "").obstacle(false)).contains("TensorRT");
		OwnerOptions usual = fresh.with(OrtTable.Setting.CUDA, 0, "device_id=1;enable_cuda_graph=0;");
		assertThat(usual.obstacle(false)).isNull();
		assertThat(usual.device()).isOne();
	}

	@OnBothDrivers
	void theCudaProvidersOwnOptionsAreRead(CudaDriver driver) throws Exception {
		try (Host host = new Host(Rig.of(driver, 256 * MIB), false)) {
			assumeTrue(!host.rig.isSimulated(), "a build for the CPU has no such options");
			try (OrtCUDAProviderOptions cuda = new OrtCUDAProviderOptions(0)) {
				try (OrtSession session = session(2, (options) -> options.addCUDA(cuda))) {
					check(session, 2, 3);
					assertThat(host.runs()).isOne();
				}
				cuda.add(GuardedOptions.ONE_STREAM, "1");
				isLeftAlone(host, "own streams", () -> session(2, (options) -> options.addCUDA(cuda)));
			}
		}
	}

	@OnBothDrivers
	void aSessionOutlivesItsPoolsAndItsFile(CudaDriver driver, @TempDir Path folder) throws Exception {
		Path file = Files.write(folder.resolve("m.onnx"), TestModel.bytes(2));
		Host first = new Host(Rig.of(driver, 256 * MIB), true);
		try (OrtSession named = this.environment.createSession(file.toString());
				OrtSession ofBytes = session(3, CUDA);
				OrtSession unused = session(4, CUDA);
				OnnxTensor input = TestModel.tensor(3);
				Result early = named.run(Map.of("x", input))) {
			first.close();
			Files.delete(file);
			Files.write(file, TestModel.bytes(5));
			try (Host next = new Host(Rig.of(driver, 256 * MIB), true)) {
				check(named, 2, 5);
				check(ofBytes, 3, 5);
				assertThat(next.names()).containsExactly("session", "m.onnx");
				assertThat(next.runs()).isEqualTo(2);
			}
			check(named, 2, 5);
			check(ofBytes, 3, 5);
			assertThat(unused.getOutputInfo()).containsOnlyKeys("y");
			assertThat(TestModel.valuesOf(early)).isEqualTo(TestModel.answer(2, 3));
		}
		finally {
			first.close();
		}
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void aSessionKeepsItsModelWhenItsFileIsOverwritten(boolean deleted, @TempDir Path folder) throws Exception {
		Path file = Files.write(folder.resolve("m.onnx"), TestModel.bytes(2));
		try (Host host = new Host(Rig.simulated(32 * MIB), true);
				OrtSession session = this.environment.createSession(file.toString())) {
			host.close();
			Files.write(file, deleted ? new byte[0] : TestModel.bytes(5));
			if (deleted) {
				Files.delete(file);
			}
			check(session, 2, 5);
		}
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void runsUnderWayGetTheirAnswersWhileThePoolsClose(boolean modelsFirst) throws Exception {
		for (int round = 0; round < 5; round++) {
			try (Host host = new Host(Rig.simulated(32 * MIB), true); OrtSession session = session(2, CPU)) {
				AtomicBoolean closed = new AtomicBoolean();
				CompletableFuture<Boolean> callers = Rig.inThread(() -> {
					Rig.inThreads(6, (thread) -> {
						Rig.until(() -> check(session, 2, 1 + 200 * thread) && closed.get());
						check(session, 2, 1);
					});
					return true;
				});
				Rig.until(() -> host.runs() > 20);
				if (modelsFirst) {
					host.models.close();
				}
				host.rig.pools.close();
				closed.set(true);
				assertThat(Rig.get(callers)).isTrue();
			}
		}
	}

	@Test
	void aRunThatWaitsWhenThePoolsCloseIsStillAnswered() throws Exception {
		try (Host host = new Host(Rig.simulated(16 * MIB), true); OrtSession session = session(2, CPU)) {
			host.rig.pool.allocate(12 * MIB);
			CompletableFuture<Boolean> run = Rig.inThread(() -> check(session, 2, ROWS_PER_MIB));
			Rig.until(() -> host.rig.pool.stats().waiting() == 1);
			host.rig.pools.close();
			assertThat(Rig.get(run)).isTrue();
		}
	}

	@Test
	void anInterruptedThreadsSessionIsAdoptedAllTheSame() throws Exception {
		try (Host host = new Host(Rig.simulated(16 * MIB), true)) {
			assertThat(Rig.get(Rig.inThread(() -> {
				Thread.currentThread().interrupt();
				try (OrtSession session = session(2, CPU)) {
					return check(session, 2, 3) && host.runs() == 1 && Thread.interrupted();
				}
			}))).isTrue();
		}
	}

	@Test
	void theJvmExitsCleanlyWhileAdoptedSessionsRun() throws Exception {
		assertThat(ChildJvm.run(List.of("-Xcheck:jni"), Exit.class))
			.contains("options are older than the pool", "right after the hook: true")
			.doesNotContain("fatal error", "FATAL");
	}

	/** Pools that adopt. */
	private static final class Host implements AutoCloseable {

		final Rig rig;

		final OnnxModels models;

		private final Adoption adoption;

		Host(Rig rig, boolean all) {
			this.rig = rig;
			try {
				this.models = TestModel.models(rig);
			}
			catch (RuntimeException ex) {
				rig.close();
				throw ex;
			}
			this.adoption = Adoption.start(all, () -> this.models, () -> null);
		}

		List<String> names() {
			return this.models.all().stream().map(OnnxModel::name).toList();
		}

		long used() {
			return this.rig.pool.stats().usedBytes();
		}

		long runs() {
			return Internals.engine(this.rig.pool).models.all().stream().mapToLong((one) -> one.runs.sum()).sum();
		}

		@Override
		public void close() {
			this.adoption.close();
			this.models.close();
			this.rig.close();
		}

	}

	static final class Exit {

		public static void main(String[] arguments) throws Exception {
			OrtEnvironment environment = OrtEnvironment.getEnvironment();
			SessionOptions older = new SessionOptions();
			Host host = new Host(Rig.simulated(64 * MIB), true);
			check(environment.createSession(TestModel.bytes(1), older), 1, 3);
			OrtSession session = environment.createSession(TestModel.bytes(2));
			Rig.inThread(() -> {
				Rig.inThreads(3, (thread) -> Rig.until(() -> !check(session, 2, 64)));
				return true;
			});
			Runtime.getRuntime().addShutdownHook(new Thread(() -> {
				long before = host.runs();
				Rig.until(() -> host.runs() > before + 100);
				host.adoption.close();
				host.rig.pools.close();
				System.out.println("right after the hook: " + check(session, 2, 3));
			}));
			System.exit(0);
		}

	}

}
