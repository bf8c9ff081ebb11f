package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.memory.Models;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.support.LogCapture;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

/** A model with a copy on each of three simulated devices. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class EveryDeviceTests {

	private final Rig rig = new Rig(SimulatedDriver.builder().devices(3).build(),
			Rig.limited(16 * MIB).withAcquireTimeout(Duration.ofHours(1)));

	private final OnnxModels models = new OnnxModels(this.rig.pools);

	private final ModelSpec spec = this.models.model("m").everyDevice();

	@AfterEach
	void close() {
		this.models.close();
		this.rig.close();
	}

	@Test
	void itIsOneModelWhoseCopiesCloseTogether() throws Exception {
		OnnxModel model = load();
		assertThat(this.models.all()).containsExactly(model);
		assertThat(model.pools()).isEqualTo(this.rig.pools.pools())
			.allSatisfy((pool) -> assertThat(pool.stats().usedBytes()).isPositive());
		assertThat(model).hasToString("OnnxModel['m', devices=[0, 1, 2], on the CPU]");
		model.close();
		assertThat(this.models.all()).isEmpty();
		assertThat(this.rig.pools.pools()).allSatisfy((pool) -> assertThat(pool.stats().usedBytes()).isZero());
		assertThatIllegalStateException().isThrownBy(() -> check(model, 2, 5)).withMessageContaining("is closed");
	}

	@Test
	void closingThePoolsClosesIt() throws Exception {
		load();
		this.rig.pools.close();
		assertThat(this.models.all()).isEmpty();
	}

	@Test
	void theLaterOfDeviceAndEveryDeviceWins() throws Exception {
		assertThat(this.spec.device(1).load(TestModel.bytes(2)).pools()).containsExactly(pool(1));
		assertThat(this.spec.everyDevice().load(TestModel.bytes(2)).pools()).hasSize(3);
	}

	@Test
	void runsSpreadOverTheDevices() throws Exception {
		OnnxModel model = load();
		List<DeviceBuffer> fillers = List.of(fill(0), fill(1), fill(2));
		List<CompletableFuture<Boolean>> runs = new ArrayList<>();
		for (int i = 0; i < 6; i++) {
			runs.add(Rig.inThread(() -> check(model, 2, ROWS_PER_MIB)));
			Rig.until(() -> waiting() == runs.size());
		}
		fillers.forEach(DeviceBuffer::close);
		runs.forEach(Rig::get);
		assertThat(runs()).containsExactly(2L, 2L, 2L);
	}

	@Test
	void runsAndPoolAvoidADrainedDeviceUntilItResumes() throws Exception {
		OnnxModel model = load();
		pool(0).drain();
		pool(1).drain();
		assertThat(model.pool()).isSameAs(pool(2));
		check(model, 2, 5);
		pool(2).drain();
		assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> check(model, 2, 5))
			.withMessageContaining("draining");
		pool(1).resume();
		check(model, 2, 5);
		assertThat(runs()).containsExactly(0L, 1L, 1L);
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void aRunThatWaitsForMemoryWhenItsDeviceFailsGoesToAnother(boolean adopted) throws Exception {
		try (OrtSession session = adopted ? adopt() : null) {
			OnnxModel model = adopted ? this.models.require("m") : load();
			pool(1).drain();
			pool(2).drain();
			DeviceBuffer filler = fill(0);
			CompletableFuture<Boolean> run = Rig
				.inThread(() -> adopted ? check(session, 2, ROWS_PER_MIB) : check(model, 2, ROWS_PER_MIB));
			Rig.until(() -> usage(0).retries.sum() > 0 && usage(0).waiting() == 1);
			pool(2).resume();
			fail(0);
			Rig.get(run);
			assertThat(runs()).containsExactly(0L, 0L, 1L);
			filler.close();
		}
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void aRunThatMovesKeepsItsOneTimeout(boolean async) throws Exception {
		OnnxModel model = load();
		try (DeviceBuffer first = fill(0);
				DeviceBuffer second = fill(2);
				OnnxTensor input = TestModel.tensor(ROWS_PER_MIB)) {
			pool(1).drain();
			pool(2).drain();
			CompletableFuture<?> run = async ? model.runAsync(Map.of("x", input))
					: Rig.inThread(() -> check(model, 2, ROWS_PER_MIB));
			Rig.until(() -> usage(0).retries.sum() > 0 && usage(0).waiting() == 1);
			this.rig.tick(Duration.ofMinutes(40));
			pool(2).resume();
			fail(0);
			Rig.until(() -> usage(2).retries.sum() > 0 && usage(2).waiting() == 1);
			this.rig.tick(Duration.ofMinutes(21));
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> Rig.get(run))
				.withMessageContaining("on device 2");
		}
	}

	@Test
	void aRunDuringWhichItsDeviceFailsIsNotRepeated() throws Exception {
		OnnxModel model = load();
		// Its first large tensor needs a new page.
		this.rig.simulator().failNext("createPage", Cuda.ERROR_ILLEGAL_ADDRESS);
		assertThatExceptionOfType(CudaPoolException.class).isThrownBy(() -> check(model, 2, ROWS_PER_MIB));
		assertThat(this.rig.pools.stats().failedDevices()).hasSize(1);
		assertThat(runs()).containsOnly(0L);
		check(model, 2, ROWS_PER_MIB);
	}

	@Test
	void anOutputOnADeviceKeepsTheNextRunThere() throws Exception {
		OnnxModel model = this.spec.load(Proto.graph()
			.input("x", TestModel.WIDTH)
			.node("Neg", "y", Map.of(), "x")
			.output("y", TestModel.WIDTH)
			.toModel());
		pool(0).drain();
		pool(2).drain();
		try (OnnxTensor input = TestModel.tensor(5);
				DeviceTensor first = model.runOnDevice(Map.of("x", input)).get("y")) {
			pool(0).resume();
			pool(2).resume();
			for (int i = 0; i < 10; i++) {
				model.runOnDevice(Map.of("x", first)).get("y").close();
			}
		}
		assertThat(runs()).containsExactly(0L, 11L, 0L);
	}

	@Test
	void drainingUnderLoadLosesNoRun() throws Exception {
		OnnxModel model = load();
		CompletableFuture<Boolean> callers = Rig.inThread(() -> {
			Rig.inThreads(4, (thread) -> IntStream.range(0, 300).forEach((run) -> check(model, 2, 5)));
			return true;
		});
		Rig.until(() -> {
			pool(0).drain();
			pool(0).resume();
			return callers.isDone();
		});
		Rig.get(callers);
		assertThat(runs().stream().mapToLong(Long::longValue).sum()).isEqualTo(1200);
	}

	@Test
	void aDeviceThatFailsUnderLoadCostsOnlyTheRunsUnderWayOnIt() throws Exception {
		OnnxModel model = this.spec.concurrency(1).load(TestModel.bytes(2));
		AtomicBoolean stop = new AtomicBoolean();
		List<RuntimeException> lost = new CopyOnWriteArrayList<>();
		CompletableFuture<Boolean> callers = Rig.inThread(() -> {
			Rig.inThreads(9, (thread) -> {
				while (!stop.get()) {
					try {
						check(model, 2, 256);
					}
					catch (CudaPoolException ex) {
						lost.add(ex);
					}
				}
			});
			return true;
		});
		try {
			Rig.until(() -> runs().stream().allMatch((count) -> count > 20));
			fail(0);
			List<Long> before = runs();
			Rig.until(() -> runs().get(1) > before.get(1) + 50 && runs().get(2) > before.get(2) + 50);
		}
		finally {
			stop.set(true);
			Rig.get(callers);
		}
		assertThat(lost).hasSizeLessThanOrEqualTo(1);
		assertThat(model.getInputInfo()).containsOnlyKeys("x");
	}

	@Test
	void aRunGoesToTheDeviceOfItsTensorsAndNoOther() throws Exception {
		OnnxModel model = load();
		try (DeviceBuffer x = this.rig.pools.allocate(2, MIB); DeviceBuffer y = this.rig.pools.allocate(1, MIB)) {
			x.copyFrom(TestModel.input(5));
			Map<String, DeviceTensor> inputs = Map.of("x", DeviceTensor.of(x, OnnxJavaType.FLOAT, 5, TestModel.WIDTH));
			try (OrtSession.Result result = model.run(inputs)) {
				assertThat(TestModel.valuesOf(result)).isEqualTo(TestModel.answer(2, 5));
			}
			assertThatIllegalArgumentException()
				.isThrownBy(() -> model.run(inputs, Map.of("y", DeviceTensor.of(y, OnnxJavaType.FLOAT, 5, 1))))
				.withMessageContaining("'x' is on device 2, and 'y' on device 1");
			pool(2).drain();
			assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> model.run(inputs));
			OnnxModel partial = load();
			assertThatIllegalArgumentException().isThrownBy(() -> partial.run(inputs))
				.withMessageContaining("not in the model's pools, of the devices [0, 1]");
			assertThat(runs()).containsExactly(0L, 0L, 1L);
		}
	}

	@Test
	void aLoadThatFailsOnOneDeviceLeavesNothingOnTheOthers() {
		pool(0).setTenant("search", MemorySize.of("0"), MemorySize.of("8MiB"));
		pool(1).setTenant("search", MemorySize.of("0"), MemorySize.of("8MiB"));
		pool(2).setTenant("search", MemorySize.of("0"), MemorySize.of("1KiB"));
		this.spec.tenant("search");
		assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(this::load);
		assertThatThrownBy(this::adopt).hasMessageContaining("can have only 1 KiB");
		assertThat(this.models.all()).isEmpty();
		assertThat(this.rig.pools.pools()).allSatisfy((pool) -> {
			assertThat(pool.stats().usedBytes()).isZero();
			assertThat(Internals.engine(pool).models.all()).isEmpty();
		});
	}

	@Test
	void aLoadPassesOverUnusableDevices() throws Exception {
		// The load is the first to notice this failure.
		this.rig.pools.allocate(0, MIB).close();
		this.rig.simulator().injectStickyError(0);
		pool(2).drain();
		try (LogCapture log = new LogCapture(); OrtSession session = adopt()) {
			assertThat(this.models.require("m").pools()).containsExactly(pool(1));
			assertThat(log.text()).contains("'m' is only on the devices [1]", "Device 2 is draining");
			check(session, 2, 5);
		}
		pool(1).drain();
		assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(this::load)
			.withMessageContainingAll("No device can take the model 'm'", "Device 0 has failed",
					"Device 1 is draining");
	}

	@Test
	void anAdoptedSessionThatAsksForCudaKeepsItsDevice() throws Exception {
		try (OrtSession session = this.spec.adopt(() -> {
			try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
				options.addCUDA(1);
				return OrtEnvironment.getEnvironment().createSession(TestModel.bytes(2), options);
			}
		})) {
			check(session, 2, 5);
			assertThat(this.models.require("m").pools()).containsExactly(pool(1));
		}
	}

	private OnnxModel load() throws OrtException {
		return this.spec.load(TestModel.bytes(2));
	}

	private OrtSession adopt() throws Exception {
		return this.spec.adopt(() -> OrtEnvironment.getEnvironment().createSession(TestModel.bytes(2)));
	}

	private DevicePool pool(int device) {
		return this.rig.pools.require(device);
	}

	/** Leaves too little for a run of 1 MiB. */
	private DeviceBuffer fill(int device) {
		return this.rig.pools.allocate(device, 15 * MIB);
	}

	private void fail(int device) {
		this.rig.simulator().injectStickyError(device);
		catchThrowable(() -> pool(device).defaultStream().synchronize());
		assertThat(pool(device).state()).isEqualTo(DeviceState.FAILED);
	}

	private long waiting() {
		return this.rig.pools.pools().stream().mapToLong((pool) -> usage(pool.id()).waiting()).sum();
	}

	private Models.Usage usage(int device) {
		return Internals.engine(pool(device)).models.all().get(0);
	}

	private List<Long> runs() {
		return IntStream.range(0, 3).mapToObj((device) -> usage(device).runs.sum()).toList();
	}

}
