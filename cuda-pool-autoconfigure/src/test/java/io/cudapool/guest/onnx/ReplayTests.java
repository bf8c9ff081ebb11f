package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.Result;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.driver.CaptureGate;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.memory.Models;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.guest.replay.Run;
import io.cudapool.support.Allocator;
import io.cudapool.support.LogCapture;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;
import io.cudapool.trace.AllocationRecorder;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.guest.onnx.ReplayRig.ENVIRONMENT;
import static io.cudapool.guest.onnx.ReplayRig.RUNS_TO_CAPTURE;
import static io.cudapool.guest.onnx.ReplayRig.WIDTH;
import static io.cudapool.guest.onnx.ReplayRig.contentsOf;
import static io.cudapool.guest.onnx.ReplayRig.layers;
import static io.cudapool.guest.onnx.ReplayRig.tensor;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatNoException;

/** Runs that are replayed: their answers, their memory and their tickets. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class ReplayTests {

	@OnBothDrivers
	void aRecurringShapeIsReplayedWithTheSameBits(CudaDriver driver) throws Exception {
		for (boolean adopt : new boolean[] { false, true }) {
			try (Rig rig = Rig.of(driver, 256 * MIB);
					ReplayRig model = new ReplayRig(rig, layers(), adopt, (spec) -> spec)) {
				model.check(RUNS_TO_CAPTURE - 1, 5);
				assertThat(model.replays().graphs()).isZero();
				model.check(1 + 10, 5);
				assertThat(model.replays().reason()).isNull();
				assertThat(model.replays().runs()).isEqualTo(10);
				assertThat(model.usage().runs.sum()).isEqualTo(RUNS_TO_CAPTURE + 10);
			}
		}
	}

	@OnBothDrivers
	void aGraphOutlivesTheBuffersThatALargerRunMakesAgain(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 512 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
			model.check(RUNS_TO_CAPTURE + 1, 40);
			model.check(1, 20_000);
			// Whoever gets the freed memory writes to it.
			DriverCalls calls = driver.calls();
			List<Long> scribbled = rig.pool.withContext(() -> IntStream.range(0, 4096).mapToObj((i) -> {
				long address = calls.allocate(160);
				calls.fill(address, (byte) 0x55, 160, 0);
				return address;
			}).toList());
			rig.pool.defaultStream().synchronize();
			try {
				model.check(2, 40);
				model.check(RUNS_TO_CAPTURE + 1, 3000);
				model.check(2, 40);
			}
			finally {
				rig.pool.withContext(() -> {
					scribbled.forEach(calls::free);
					return true;
				});
			}
			assertThat(model.replays().runs()).isEqualTo(6);
		}
	}

	@OnBothDrivers
	void onlyTheLastShapeOfAConvolutionHasGraphs(CudaDriver driver) throws Exception {
		Proto graph = Proto.graph()
			.anyInput("x", Proto.FLOAT)
			.weight("kernel", ReplayRig.random(1, 8 * 4 * 9), 8, 4, 3, 3)
			.node("Conv", "sum", Map.of(), "x", "kernel")
			.node("Relu", "y", Map.of(), "sum")
			.anyOutput("y", Proto.FLOAT);
		try (Rig rig = Rig.of(driver, 1024 * MIB); ReplayRig model = new ReplayRig(rig, graph)) {
			for (int images : new int[] { 1, 4, 1 }) {
				for (int run = 0; run < RUNS_TO_CAPTURE + 2; run++) {
					model.check(Map.of("x", tensor(run, images, 4, 16, 16)));
					assertThat(model.replays().graphs()).as(model.replays().reason())
						.isEqualTo((run + 1 < RUNS_TO_CAPTURE) ? 0 : 1);
				}
			}
			assertThat(model.replays().runs()).isEqualTo(6);
		}
	}

	@OnBothDrivers
	void anotherSetOfOutputsHasAGraphOfItsOwn(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
			model.check(RUNS_TO_CAPTURE, 5);
			for (int run = 0; run < RUNS_TO_CAPTURE + 1; run++) {
				try (OnnxTensor x = tensor(run, 5, WIDTH)) {
					assertThat(model.replays().runs()).isZero();
					assertThat(contentsOf(model.model.run(Map.of("x", x), Set.of("hidden"))))
						.isEqualTo(contentsOf(model.plain.run(Map.of("x", x), Set.of("hidden"))));
				}
			}
			assertThat(model.replays().graphs()).isEqualTo(2);
		}
	}

	@OnBothDrivers
	void anAsynchronousRunIsReplayedAndItsResultOutlivesTheModel(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB); OnnxTensor x = tensor(1, 5, WIDTH)) {
			Result result;
			List<Object> expected;
			try (ReplayRig model = new ReplayRig(rig, layers())) {
				model.check(RUNS_TO_CAPTURE, 5);
				expected = contentsOf(model.plain.run(Map.of("x", x)));
				result = Rig.get(model.model.runAsync(Map.of("x", x)));
				model.check(1, 5);
				assertThat(model.replays().runs()).isEqualTo(2);
			}
			assertThat(contentsOf(result)).isEqualTo(expected);
		}
	}

	@OnBothDrivers
	void regionsCountForTheModelAndItsTenantUntilATrim(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB)) {
			rig.pool.setTenant("acme", MemorySize.ZERO, MemorySize.of("128MiB"));
			try (ReplayRig model = new ReplayRig(rig, layers(), false, (spec) -> spec.tenant("acme"))) {
				model.check(RUNS_TO_CAPTURE - 1, 1000);
				long ofModel = model.usage().usedBytes();
				long ofTenant = rig.pool.stats().tenants().get(0).usedBytes();
				model.check(2, 1000);
				long bytes = model.replays().bytes();
				assertThat(bytes).isBetween(MIB, 16 * MIB);
				assertThat(model.usage().usedBytes()).isEqualTo(ofModel + bytes);
				assertThat(rig.pool.stats().tenants().get(0).usedBytes()).isEqualTo(ofTenant + bytes);
				rig.pool.emptyCache();
				assertThat(model.replays().graphs() + model.replays().bytes()).isZero();
				assertThat(rig.pool.stats().tenants().get(0).usedBytes()).isEqualTo(ofTenant);
				model.check(2, 1000);
				assertThat(model.replays().runs()).isEqualTo(2);
			}
			assertThat(rig.pool.stats().usedBytes()).isZero();
			assertThat(rig.pools.pinned().stats().usedBytes()).isZero();
		}
	}

	@OnBothDrivers
	void regionsGoBackBeforeAnythingWaits(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 64 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
			model.check(RUNS_TO_CAPTURE + 1, 4000);
			assertThat(model.replays().bytes()).isGreaterThan(5 * MIB);
			rig.pools.run((scope) -> scope.allocate(60 * MIB));
			assertThat(model.replays().graphs()).isZero();
			model.check(2, 4000);
		}
	}

	@OnBothDrivers
	void aModelWithNoRoomForARegionStillAnswers(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
			model.check(RUNS_TO_CAPTURE - 1, 8000);
			// Enough for one run, whose credit leaves no room for a region beside it.
			rig.pool.emptyCache();
			rig.pool.setLimit(MemorySize.of(rig.isSimulated() ? "16MiB" : "28MiB"));
			model.check(3, 8000);
			assertThat(model.replays().runs()).isZero();
			assertThat(model.replays().reason()).contains("no memory to spare");
		}
	}

	@OnBothDrivers
	void graphsSurviveASpillOfTheWeights(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB);
				ReplayRig model = new ReplayRig(rig, layers(), false, ModelSpec::spillable)) {
			model.check(RUNS_TO_CAPTURE, 5);
			assertThat(Internals.engine(rig.pool).groups.evictions.spillAll()).isPositive();
			model.check(1, 5);
			assertThat(model.replays().runs()).as(model.replays().reason()).isOne();
		}
	}

	@Test
	void aReplayIsATicketThatTimesOut() throws Exception {
		Duration timeout = Duration.ofSeconds(1);
		try (Rig rig = Rig.simulated(64 * MIB);
				ReplayRig model = new ReplayRig(rig, layers(), false, (spec) -> spec.spillable().timeout(timeout));
				OnnxTensor x = tensor(1, 5, WIDTH)) {
			model.check(RUNS_TO_CAPTURE, 5);
			Internals.engine(rig.pool).groups.evictions.spillAll();
			rig.pool.setLimit(MemorySize.of("6MiB"));
			try (DeviceBuffer all = rig.pool.allocate(5 * MIB)) {
				assertThatExceptionOfType(CudaOutOfMemoryException.class)
					.isThrownBy(() -> rig.timingOut(timeout, () -> model.run(Map.of("x", x))));
			}
			rig.pool.setLimit(MemorySize.of("64MiB"));
			model.check(2, 5);
			assertThat(model.replays().runs()).isPositive();
		}
	}

	@Test
	void aLaneThatFailsLeavesItsRunToOnnxRuntime() throws Exception {
		Proto graph = Proto.graph()
			.input("x", WIDTH)
			.anyInput("rows", Proto.INT64)
			.node("Gather", "y", Map.of(), "x", "rows")
			.anyOutput("y", Proto.FLOAT);
		try (Rig rig = Rig.simulated(64 * MIB);
				ReplayRig model = new ReplayRig(rig, graph);
				OnnxTensor x = tensor(1, 5, WIDTH);
				OnnxTensor outside = OnnxTensor.createTensor(ENVIRONMENT, new long[] { 9 })) {
			for (int run = 0; run <= RUNS_TO_CAPTURE; run++) {
				model.check(Map.of("x", tensor(run, 5, WIDTH), "rows",
						OnnxTensor.createTensor(ENVIRONMENT, new long[] { run })));
			}
			assertThat(model.replays().runs()).isOne();
			assertThatExceptionOfType(OrtException.class).isThrownBy(() -> model.run(Map.of("x", x, "rows", outside)))
				.withMessageContaining("out of data bounds");
		}
	}

	@OnBothDrivers
	void manyThreadsShareGraphsAndOpenNoOrdinaryLane(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB);
				ReplayRig model = new ReplayRig(rig, layers(), false, (spec) -> spec.concurrency(2))) {
			Rig.inThreads(8, (thread) -> assertThatNoException().isThrownBy(() -> {
				for (int run = 0; run < 100; run++) {
					model.check(1, 100 + (thread + run) % 3);
				}
			}));
			assertThat(model.replays().runs()).as(model.replays().reason()).isGreaterThan(600);
			assertThat(model.replays().graphs()).isBetween(3, 3 * 4);
			assertThat(model.usage().lanes()).isOne();
		}
	}

	@OnBothDrivers
	void shapesThatDoNotRecurAreNotCaptured(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
			for (int run = 0; run < 900; run++) {
				model.check(1, 1 + run % 300);
			}
			assertThat(model.replays()).isEqualTo(new Models.Replays(0, 0, 0, null));
		}
	}

	@OnGpu
	void thePoolsWaitsForTheDeviceAndOtherSessionsNeverMeetACapture(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
			AtomicBoolean done = new AtomicBoolean();
			CompletableFuture<Boolean> others = Rig.inThread(() -> {
				for (int turn = 0; !done.get(); turn++) {
					Internals.engine(rig.pool).lifecycle.context.run(DriverCalls::synchronizeContext);
					if (turn % 50 == 0) {
						TestModel.models(rig).model("other").load(TestModel.bytes(1)).close();
					}
					LockSupport.parkNanos(1_000_000);
				}
				return true;
			});
			try {
				for (int rows = 1; model.replays().graphs() < 40 && rows < 2000; rows++) {
					model.check(RUNS_TO_CAPTURE + 1, rows);
				}
			}
			finally {
				done.set(true);
			}
			assertThat(Rig.get(others)).isTrue();
			assertThat(model.replays().graphs()).as(model.replays().reason()).isEqualTo(40);
		}
	}

	@OnBothDrivers
	void everyAllocatorServesRegionsAndTakesThemBack(CudaDriver driver) throws Exception {
		for (Allocator allocator : Allocator.values()) {
			try (Rig rig = Rig.of(driver, allocator, 256 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
				model.check(RUNS_TO_CAPTURE + 2, 500);
				assertThat(model.replays().runs()).as("%s: %s", allocator, model.replays()).isEqualTo(2);
				long others = rig.pool.stats().usedBytes() - model.replays().bytes();
				rig.pool.emptyCache();
				assertThat(rig.pool.stats().usedBytes()).as("%s", allocator).isEqualTo(others);
			}
		}
	}

	@Test
	void watchingThePoolAndAddingATenantDropNoGraph() throws Exception {
		try (Rig rig = Rig.simulated(64 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
			model.check(RUNS_TO_CAPTURE, 5);
			AllocationRecorder recorder = new AllocationRecorder(rig.pool);
			recorder.record(1000);
			model.check(1, 5);
			Rig.assertConsistent(rig.pool);
			model.check(1, 5);
			recorder.record(0);
			rig.pool.setTenant("acme", MemorySize.ZERO, MemorySize.of("8MiB"));
			model.check(1, 5);
			assertThat(model.replays().runs()).isEqualTo(3);
		}
	}

	@Test
	void aModelWithNoPinnedMemoryStillAnswers() throws Exception {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(64 * MIB),
				(shared) -> shared.pinnedLimit(MemorySize.ZERO)); ReplayRig model = new ReplayRig(rig, layers())) {
			model.check(3 * RUNS_TO_CAPTURE, 5);
			assertThat(model.replays().runs() + model.replays().bytes()).isZero();
			assertThat(model.replays().reason()).contains("pinned.limit");
		}
	}

	@Test
	void aDeviceThatOnlyReplaysIsNotIdle() throws Exception {
		Duration idle = Duration.ofSeconds(10);
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(64 * MIB).withIdleTrim(idle));
				ReplayRig model = new ReplayRig(rig, layers())) {
			model.check(RUNS_TO_CAPTURE, 5);
			for (int turn = 0; turn < 3; turn++) {
				model.check(1, 5);
				rig.tick(idle);
				assertThat(model.replays().graphs()).isOne();
			}
			rig.tick(idle);
			assertThat(model.replays().graphs()).isZero();
		}
	}

	@Test
	void runsThatAreTooLargeDoNotStopTheSmallOnesFromBeingCaptured() throws Exception {
		Proto graph = Proto.graph().input("x", WIDTH).node("Neg", "y", Map.of(), "x").output("y", WIDTH);
		try (Rig rig = Rig.simulated(256 * MIB); ReplayRig model = new ReplayRig(rig, graph)) {
			for (int shape = 0; shape < 3; shape++) {
				try (OnnxTensor large = tensor(1, 9 * TestModel.ROWS_PER_MIB + shape, WIDTH)) {
					for (int run = 0; run < 2 * RUNS_TO_CAPTURE; run++) {
						model.run(Map.of("x", large)).close();
					}
				}
			}
			assertThat(model.replays().reason()).contains("16");
			model.check(RUNS_TO_CAPTURE + 1, 5);
			assertThat(model.replays().runs()).isOne();
		}
	}

	/** Each try for its region has the heap take back all the others. */
	@Test
	void aShapeWithNoRoomForItsRegionSeldomCostsTheOthersTheirGraphs() throws Exception {
		try (Rig rig = Rig.simulated(16 * MIB);
				ReplayRig model = new ReplayRig(rig, layers());
				OnnxTensor large = tensor(1, 8000, WIDTH)) {
			int losses = 0;
			for (int turn = 0; turn < 40; turn++) {
				model.check(RUNS_TO_CAPTURE, 5);
				model.run(Map.of("x", large)).close();
				losses += (model.replays().graphs() == 0) ? 1 : 0;
			}
			assertThat(model.replays().reason()).contains("no memory to spare");
			assertThat(losses).isLessThan(10);
		}
	}

	/** Its inputs and outputs fit, so the region runs short under ONNX Runtime's call. */
	@Test
	void aRegionThatCannotGrowInMidRunIsTriedAgainOnceThereIsRoom() throws Exception {
		Proto graph = Proto.graph()
			.input("x", WIDTH)
			.weight("first", ReplayRig.random(1, WIDTH * 4096), WIDTH, 4096)
			.node("MatMul", "wide", Map.of(), "x", "first")
			.node("ReduceMax", "y", Map.of(), "wide")
			.anyOutput("y", Proto.FLOAT);
		try (Rig rig = Rig.simulated(16 * MIB); ReplayRig model = new ReplayRig(rig, graph)) {
			for (int turn = 0; turn < 2 * RUNS_TO_CAPTURE; turn++) {
				model.check(RUNS_TO_CAPTURE, 5);
				model.check(1, 512);
			}
			String reason = model.replays().reason();
			rig.pool.setLimit(MemorySize.of("64MiB"));
			model.check(20, 512);
			long before = model.replays().runs();
			model.check(1, 512);
			assertThat(model.replays().runs()).as(reason).isEqualTo(before + 1);
			assertThat(reason).contains("no memory to spare");
		}
	}

	@Test
	void eachCopyOfAModelHasGraphsAndOneWhoseDeviceFailsIsPassedOver() throws Exception {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), 64 * MIB);
				ReplayRig model = new ReplayRig(rig, layers(), false, ModelSpec::everyDevice)) {
			Models.Usage second = Internals.engine(rig.pools.require(1)).models.all().get(0);
			while (model.replays().runs() == 0 || second.replays().runs() == 0) {
				model.check(1, 5);
			}
			rig.simulator().injectStickyError(1);
			rig.tick(Duration.ofSeconds(1));
			long before = model.replays().runs();
			model.check(20, 5);
			assertThat(model.replays().runs()).isEqualTo(before + 20);
		}
	}

	@Test
	void theOperatorsOfALocalFunctionCountAsTheModelsOwn() throws Exception {
		Proto graph = Proto.graph().input("x", WIDTH).foreignNode("local", "Step", "y", "x").output("y", WIDTH);
		try (Rig rig = Rig.simulated(64 * MIB)) {
			try (ReplayRig model = new ReplayRig(rig, graph.withFunction("Step", "Neg"))) {
				model.check(RUNS_TO_CAPTURE + 1, 5);
				assertThat(model.replays().runs()).isOne();
			}
			try (ReplayRig model = new ReplayRig(rig, graph.withFunction("Step", "RandomNormalLike"))) {
				assertThat(model.replays().reason()).contains("is random");
			}
		}
	}

	@Test
	void aModelSaysWhenOthersKeepItFromCapturing() throws Exception {
		try (Rig rig = Rig.simulated(64 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
			CaptureGate.enter();
			try {
				model.check(2 * RUNS_TO_CAPTURE, 5);
			}
			finally {
				CaptureGate.exit();
			}
			assertThat(model.replays().graphs()).isZero();
			assertThat(model.replays().reason()).contains("Nothing is captured while");
		}
	}

	/** If each wait were longer than the last, these runs would never end. */
	@Test
	void capturesThatWaitInVainForALongRunDoNotWaitEverLonger() throws Exception {
		try (Rig rig = Rig.simulated(64 * MIB); ReplayRig model = new ReplayRig(rig, layers())) {
			Run slow = model.copy().model.replayed.replays.ordinary("It is slow.");
			slow.enter();
			try {
				model.check(40, 5);
				assertThat(model.replays().graphs()).isZero();
			}
			finally {
				slow.exit();
			}
			model.check(RUNS_TO_CAPTURE, 5);
			assertThat(model.replays().graphs()).isOne();
		}
	}

	@Test
	void aLanesStreamAndPinnedBufferAreNotReportedAsLeftOpen() throws Exception {
		try (Rig rig = Rig.simulated(64 * MIB);
				ReplayRig model = new ReplayRig(rig, layers());
				LogCapture log = new LogCapture()) {
			model.check(RUNS_TO_CAPTURE, 5);
			long streams = Internals.engine(rig.pool).streams.leftOpen();
			rig.pools.close();
			assertThat(log.text()).doesNotContain("is closing with");
			assertThat(streams).isZero();
		}
	}

	@Test
	void theCountOfReplaysOutlivesAModelThatIsReplaced() throws Exception {
		try (Rig rig = Rig.simulated(64 * MIB); ReplayRig next = new ReplayRig(rig, layers())) {
			try (ReplayRig old = new ReplayRig(rig, layers())) {
				old.check(RUNS_TO_CAPTURE + 2, 5);
			}
			assertThat(next.replays().runs()).isEqualTo(2);
		}
	}

}
