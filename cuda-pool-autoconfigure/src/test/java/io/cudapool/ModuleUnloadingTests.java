package io.cudapool;

import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.Grid;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import io.cudapool.support.TestKernels;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Modules go once nothing refers to their kernels, and no sooner.
 */
class ModuleUnloadingTests {

	private final AtomicInteger unloads = new AtomicInteger();

	private final AtomicInteger backgroundQueries = new AtomicInteger();

	private volatile CompletableFuture<Boolean> unloadMayEnd = CompletableFuture.completedFuture(true);

	@OnBothDrivers
	void aModuleStaysWhileAKernelOrAnOpenGraphRefersToIt(CudaDriver driver) {
		try (Rig rig = watched(driver);
				CudaStream stream = rig.pool.createStream();
				DeviceBuffer word = rig.pool.allocate(stream, 4).zero()) {
			stream.launch(Rig.INCREMENT, Rig.GRID, word, 1L);
			CudaGraph graph = stream.capture(() -> incrementWithNewKernel("captured", stream, word));
			incrementWithNewKernel("dropped", stream, word);
			stream.synchronize();
			awaitUnloads(rig, 1);
			graph.launch();
			assertThat(Rig.word(word)).isEqualTo(3);
			assertThat(this.unloads).hasValue(1);
			graph.close();
			awaitUnloads(rig, 2);
			incrementWithNewKernel("dropped", stream, word);
			stream.launch(Rig.INCREMENT, Rig.GRID, word, 1L);
			assertThat(Rig.word(word)).isEqualTo(5);
		}
		assertThat(this.unloads).hasValue(4);
	}

	@Test
	void aModuleWithGlobalVariablesStaysUntilThePoolCloses() {
		SimulatedDriver simulator = SimulatedDriver.create();
		try (Rig rig = watched(simulator);
				CudaStream stream = rig.pool.createStream();
				DeviceBuffer word = rig.pool.allocate(stream, 4).zero()) {
			for (int round = 1; round <= 2; round++) {
				stream.launch(
						CudaKernel.fromPtx(TestKernels.PTX + "\n.visible .global .align 4 .u32 counter;", "increment")
							.withTwin(TestKernels.INCREMENT),
						Rig.GRID, word, 1L);
				incrementWithNewKernel("stateless", stream, word);
				stream.synchronize();
				awaitUnloads(rig, round);
			}
			assertThat(simulator.callCount("loadModule")).isEqualTo(3);
			assertThat(this.unloads).hasValue(2);
		}
		assertThat(this.unloads).hasValue(3);
	}

	@Test
	void aModuleStaysWhileItsWorkIsQueued() {
		SimulatedDriver simulator = SimulatedDriver.create();
		try (Rig rig = watched(simulator);
				CudaStream stream = rig.pool.createStream();
				DeviceBuffer word = rig.pool.allocate(stream, 4).zero()) {
			try (SimulatedDriver.Hold hold = rig.pool.withContext(() -> simulator.hold(stream.handle()))) {
				incrementWithNewKernel("queued", stream, word);
				// Each round of the chore asks once more whether the work has ended.
				for (int round = 0; round < 3; round++) {
					int queries = this.backgroundQueries.get();
					collectUntil(rig, () -> this.backgroundQueries.get() > queries || this.unloads.get() > 0);
				}
				assertThat(this.unloads).hasValue(0);
			}
			stream.synchronize();
			awaitUnloads(rig, 1);
		}
	}

	@Test
	void anUnloadThatBlocksHoldsUpNeitherLoadsNorHousekeeping() {
		this.unloadMayEnd = new CompletableFuture<>();
		try (Rig rig = watched(SimulatedDriver.create());
				CudaStream stream = rig.pool.createStream();
				DeviceBuffer word = rig.pool.allocate(stream, 4).zero()) {
			try {
				incrementWithNewKernel("again", stream, word);
				stream.synchronize();
				assertThat(Rig.get(Rig.inThread(() -> {
					awaitUnloads(rig, 1);
					incrementWithNewKernel("again", stream, word);
					rig.tick(Duration.ofSeconds(1));
					return Rig.word(word);
				}))).isEqualTo(2);
			}
			finally {
				this.unloadMayEnd.complete(true);
			}
		}
		assertThat(this.unloads).hasValue(2);
	}

	private Rig watched(CudaDriver driver) {
		Thread test = Thread.currentThread();
		return Rig.of(DriverProxy.filtering(driver, (call) -> {
			if (call.equals("unloadModule")) {
				this.unloads.incrementAndGet();
				Rig.get(this.unloadMayEnd);
			}
			else if (Set.of("isEventComplete", "isStreamIdle").contains(call) && !Thread.currentThread().equals(test)) {
				this.backgroundQueries.incrementAndGet();
			}
			return true;
		}), 64 * Rig.MIB);
	}

	private static void incrementWithNewKernel(String module, CudaStream stream, DeviceBuffer word) {
		CudaKernel kernel = CudaKernel.fromPtx(TestKernels.PTX + "\n// " + module + "\n", "increment");
		stream.launch(kernel.withTwin(TestKernels.INCREMENT), Grid.of(1, 1), word, 1L);
	}

	private void awaitUnloads(Rig rig, int count) {
		collectUntil(rig, () -> this.unloads.get() >= count);
	}

	private static void collectUntil(Rig rig, BooleanSupplier condition) {
		Rig.until(() -> {
			System.gc();
			rig.tick(Duration.ofSeconds(1));
			return condition.getAsBoolean();
		});
	}

}
