package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.memory.Models;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

/**
 * Failures that could end the JVM, each forced inside a call of the real library.
 */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class OnnxFailureTests {

	@Test
	void noFailureEndsTheJvm() throws Exception {
		assertThat(ChildJvm.run(List.of("-Xmx96m", "-XX:+UseSerialGC"), Failures.class)).contains("survived");
	}

	@Test
	void theJvmExitsCleanlyWhileModelsRunAndClose() throws Exception {
		assertThat(ChildJvm.run(Exit.class)).contains("closed after the hook").doesNotContain("fatal error");
	}

	/** A model whose run has taken two pieces, and waits for its third. */
	private static final class Stuck implements AutoCloseable {

		private final SimulatedDriver simulator = SimulatedDriver.create();

		private volatile Runnable beforeEachCall = () -> {
		};

		private final Rig rig = new Rig(DriverProxy.filtering(this.simulator, (call) -> {
			this.beforeEachCall.run();
			return true;
		}), Rig.limited(46 * MIB).withAcquireTimeout(Duration.ofMinutes(1)));

		private final OnnxModels models = new OnnxModels(this.rig.pools);

		private final OnnxModel model = this.models.model("stuck").load(TestModel.bytes(2));

		private final long weights = this.rig.pool.stats().usedBytes();

		private final DeviceBuffer hog = this.rig.pool.allocate(40 * MIB);

		private volatile Thread runner;

		private final CompletableFuture<Boolean> run = Rig.inThread(() -> {
			this.runner = Thread.currentThread();
			return check(this.model, 2, ROWS_PER_MIB);
		});

		Stuck() throws OrtException {
			Rig.until(() -> this.rig.pool.stats().waiting() == 1);
		}

		void failsWith(Class<? extends Throwable> type) {
			assertThatThrownBy(() -> Rig.get(this.run)).isInstanceOf(type);
		}

		void goesOn() {
			this.hog.close();
			assertThat(this.rig.pool.stats().usedBytes()).isEqualTo(this.weights);
			check(this.model, 2, ROWS_PER_MIB);
		}

		@Override
		public void close() {
			this.models.close();
			this.rig.close();
			assertThat(this.simulator.violations()).isEmpty();
		}

	}

	static final class Failures {

		public static void main(String[] arguments) throws Exception {
			drained();
			failed();
			closed();
			interrupted();
			outOfHeap();
			foreignSession();
			System.out.println("survived");
		}

		private static void drained() throws OrtException {
			try (Stuck stuck = new Stuck()) {
				stuck.rig.pool.drain();
				assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> check(stuck.model, 2, 1));
				stuck.hog.close();
				assertThat(Rig.get(stuck.run)).isTrue();
				stuck.rig.pool.resume();
				stuck.goesOn();
			}
		}

		private static void failed() throws OrtException {
			try (Stuck stuck = new Stuck()) {
				stuck.simulator.injectStickyError(0);
				assertThatExceptionOfType(CudaPoolException.class)
					.isThrownBy(stuck.rig.pool.defaultStream()::synchronize);
				stuck.failsWith(CudaPoolException.class);
				assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> check(stuck.model, 2, 1));
			}
		}

		private static void closed() throws OrtException {
			OrtSession.Result late;
			try (Stuck stuck = new Stuck()) {
				stuck.rig.pools.close();
				stuck.failsWith(DeviceUnavailableException.class);
				assertThat(stuck.model.toString()).contains("closed");
				assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> check(stuck.model, 2, 1));
			}
			try (Rig rig = Rig.simulated(8 * MIB); OnnxTensor input = TestModel.tensor(9)) {
				late = new OnnxModels(rig.pools).model("late").load(TestModel.bytes(1)).run(Map.of("x", input));
			}
			assertThat(TestModel.valuesOf(late)).isEqualTo(TestModel.answer(1, 9));
			late.close();
		}

		private static void interrupted() throws OrtException {
			try (Stuck stuck = new Stuck()) {
				stuck.runner.interrupt();
				stuck.failsWith(WaitInterruptedException.class);
				stuck.goesOn();
			}
		}

		/** The heap fills up inside the library's request for memory. */
		private static void outOfHeap() throws OrtException {
			try (Stuck stuck = new Stuck()) {
				stuck.hog.close();
				Rig.get(stuck.run);
				stuck.rig.pool.emptyCache();
				AtomicBoolean once = new AtomicBoolean();
				stuck.beforeEachCall = () -> {
					if (StackWalker.getInstance()
						.walk((frames) -> frames
							.anyMatch((frame) -> frame.getClassName().equals(SessionAllocator.class.getName())
									&& frame.getMethodName().equals("allocate")))
							&& once.compareAndSet(false, true)) {
						for (List<byte[]> ballast = new ArrayList<>();;) {
							ballast.add(new byte[1 << 20]);
						}
					}
				};
				assertThatExceptionOfType(OutOfMemoryError.class).isThrownBy(() -> check(stuck.model, 2, ROWS_PER_MIB));
				stuck.goesOn();
			}
		}

		/**
		 * A session of the user's own, which asks for the shared allocator, keeps its
		 * arena.
		 */
		private static void foreignSession() throws OrtException {
			try (SessionOptions options = new SessionOptions(); OnnxTensor input = TestModel.tensor(ROWS_PER_MIB)) {
				options.addConfigEntry("session.use_env_allocators", "1");
				options.setIntraOpNumThreads(1);
				OrtSession session;
				try (Stuck stuck = new Stuck()) {
					long used = stuck.rig.pool.stats().usedBytes();
					session = OrtEnvironment.getEnvironment().createSession(TestModel.bytes(3), options);
					session.run(Map.of("x", input)).close();
					assertThat(stuck.rig.pool.stats().usedBytes()).isEqualTo(used);
					stuck.hog.close();
					Rig.get(stuck.run);
				}
				try (session; OrtSession.Result result = session.run(Map.of("x", input))) {
					assertThat(TestModel.valuesOf(result)).isEqualTo(TestModel.answer(3, ROWS_PER_MIB));
				}
			}
		}

	}

	/** ONNX Runtime's own shutdown hook releases its environment meanwhile. */
	static final class Exit {

		public static void main(String[] arguments) throws Exception {
			Rig rig = Rig.simulated(64 * MIB);
			OnnxModels models = new OnnxModels(rig.pools);
			OnnxModel model = models.model("busy").load(TestModel.bytes(1));
			Models.Usage usage = Internals.engine(rig.pool).models.all().get(0);
			for (int i = 0; i < 3; i++) {
				Rig.inThread(() -> {
					while (check(model, 1, 64)) {
						Thread.yield();
					}
					return true;
				});
			}
			Runtime.getRuntime().addShutdownHook(new Thread(() -> {
				long before = usage.runs.sum();
				Rig.until(() -> usage.runs.sum() > before + 200);
				models.close();
				rig.close();
				System.out.println("closed after the hook");
			}));
			System.exit(0);
		}

	}

}
