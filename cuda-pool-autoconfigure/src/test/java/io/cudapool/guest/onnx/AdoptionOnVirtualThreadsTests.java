package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.UnaryOperator;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtSession;
import io.cudapool.DeviceBuffer;
import io.cudapool.MemorySize;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.JRE;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * A call of an adopted session pins its carrier. Each case has a JVM of its own, in which
 * a freeze does no harm, and which has two carriers.
 */
@Tag("onnx-runtime")
@Tag("virtual-threads")
@EnabledForJreRange(min = JRE.JAVA_21)
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class AdoptionOnVirtualThreadsTests {

	private static final String TWO_CARRIERS = "-Djdk.virtualThreadScheduler.parallelism=2";

	private static final String NO_SPARES = "-Djdk.virtualThreadScheduler.maxPoolSize=2";

	@Test
	void aScopeThatHoldsWhatPinnedRunsWaitForGoesOn() throws Exception {
		assertThat(ChildJvm.run(List.of(TWO_CARRIERS), MemoryInAScope.class)).contains("all ended");
	}

	@Test
	void busyScopesKeepNoLockFromTheLanesWhenEveryCarrierIsPinned() throws Exception {
		assertThat(ChildJvm.run(List.of(TWO_CARRIERS, NO_SPARES), BusyScopes.class)).contains("all ended");
	}

	@Test
	void aReplaysLaneDoesNotGoToAThreadThatHasNoCarrier() throws Exception {
		assertThat(ChildJvm.run(List.of(TWO_CARRIERS, NO_SPARES), SharedReplayLane.class)).contains("all ended");
	}

	private static CompletableFuture<Boolean> virtually(Callable<Boolean> task) throws Exception {
		CompletableFuture<Boolean> result = new CompletableFuture<>();
		Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, (Runnable) () -> {
			try {
				result.complete(task.call());
			}
			catch (Throwable ex) {
				result.completeExceptionally(ex);
			}
		});
		return result;
	}

	private static OrtSession adopted(OnnxModels models) throws Exception {
		return models.model("m").adopt(() -> OrtEnvironment.getEnvironment().createSession(TestModel.bytes(2)));
	}

	static final class MemoryInAScope {

		public static void main(String[] arguments) throws Exception {
			Rig rig = Rig.simulated(16 * MIB);
			OrtSession session = adopted(new OnnxModels(rig.pools));
			check(session, 2, ROWS_PER_MIB);
			CompletableFuture<Boolean> holds = new CompletableFuture<>();
			CompletableFuture<Boolean> told = new CompletableFuture<>();
			List<CompletableFuture<Boolean>> all = new ArrayList<>();
			all.add(virtually(() -> rig.pools.call((scope) -> {
				scope.allocate(12 * MIB);
				return holds.complete(true) && told.join();
			})));
			Rig.get(holds);
			for (int i = 0; i < 8; i++) {
				all.add(virtually(() -> check(session, 2, ROWS_PER_MIB)));
			}
			Rig.until(() -> rig.pool.stats().waiting() >= 2);
			told.complete(true);
			all.forEach(Rig::get);
			System.out.println("all ended");
		}

	}

	static final class BusyScopes {

		public static void main(String[] arguments) throws Exception {
			Rig rig = Rig.simulated(64 * MIB);
			// While one request waits, every free takes the admission's lock.
			rig.pool.setTenant("full", MemorySize.ZERO, MemorySize.of("1MiB"));
			DeviceBuffer held = rig.pool.tenant("full").allocate(MIB);
			CompletableFuture<DeviceBuffer> waiting = rig.pool.tenant("full")
				.acquireAsync(rig.pool.defaultStream(), MIB, Duration.ofHours(1));
			OnnxModels models = new OnnxModels(rig.pools);
			OrtSession shared = adopted(models);
			Rig.get(virtually(() -> check(shared, 2, 1)));
			AtomicInteger left = new AtomicInteger(1000);
			Callable<Boolean> scopes = () -> {
				while (left.get() > 0) {
					rig.pools.scope().reserve(4096).run((scope) -> {
						scope.allocate(4096);
						LockSupport.parkNanos(100_000);
					});
				}
				return true;
			};
			Callable<Boolean> runs = () -> {
				for (int turn = left.decrementAndGet(); turn > 0; turn = left.decrementAndGet()) {
					try (OrtSession own = (turn % 20 == 0) ? adopted(models) : null) {
						check((own != null) ? own : shared, 2, 1 + turn % 100);
					}
					LockSupport.parkNanos(1000);
				}
				return true;
			};
			List<CompletableFuture<Boolean>> all = new ArrayList<>(List.of(Rig.inThread(scopes)));
			for (int i = 0; i < 8; i++) {
				all.add(virtually(scopes));
				all.add(virtually(runs));
			}
			all.forEach(Rig::get);
			held.close();
			Rig.get(waiting).close();
			System.out.println("all ended");
		}

	}

	static final class SharedReplayLane {

		public static void main(String[] arguments) throws Exception {
			Rig rig = Rig.simulated(64 * MIB);
			ReplayRig model = new ReplayRig(rig, TestModel.graph(2), true, UnaryOperator.identity());
			for (int run = 0; run < ReplayRig.RUNS_TO_CAPTURE; run++) {
				Rig.get(virtually(() -> check(model.adopted, 2, 5)));
			}
			Runnable release = model.occupyLaneOf(TestModel.tensor(5));

			// The first in line gives up its carrier, and the next two pin both.
			List<CompletableFuture<Boolean>> all = new ArrayList<>(List.of(virtually(() -> check(model.model, 2, 5))));
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			all.add(virtually(() -> check(model.adopted, 2, 5)));
			all.add(virtually(() -> check(model.adopted, 2, 5)));
			Rig.until(() -> rig.pool.stats().waiting() == 3);
			release.run();
			Rig.until(() -> all.stream().allMatch(CompletableFuture::isDone));
			all.forEach(Rig::get);
			assertThat(model.replays().runs()).isEqualTo(3);
			System.out.println("all ended");
		}

	}

}
