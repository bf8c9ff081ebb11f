package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.guest.onnx.ReplayRig.RUNS_TO_CAPTURE;
import static io.cudapool.guest.onnx.ReplayRig.WIDTH;
import static io.cudapool.guest.onnx.ReplayRig.contentsOf;
import static io.cudapool.guest.onnx.ReplayRig.layers;
import static io.cudapool.guest.onnx.ReplayRig.tensor;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatRuntimeException;
import static org.assertj.core.api.Assertions.catchThrowable;

/** What may befall a run while it waits for the lane of its graph. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class ReplayWaitTests {

	private static final Duration TIMEOUT = Duration.ofHours(1);

	private Rig rig;

	private ReplayRig model;

	private OnnxTensor x;

	private Runnable release;

	private void occupy(Duration timeout) throws Exception {
		occupy(Rig.limited(64 * MIB), timeout);
	}

	private void occupy(PoolSettings settings, Duration timeout) throws Exception {
		this.rig = new Rig(SimulatedDriver.create(), settings);
		this.rig.pool.setTenant("acme", MemorySize.ZERO, MemorySize.of("32MiB"));
		this.model = new ReplayRig(this.rig, layers(), false,
				(spec) -> spec.tenant("acme").timeout(timeout).concurrency(2));
		this.model.check(RUNS_TO_CAPTURE, 5);
		this.x = tensor(1, 5, WIDTH);
		this.release = this.model.occupyLaneOf(this.x);
	}

	@AfterEach
	void nothingIsLeft() throws Exception {
		try (Rig last = this.rig; OnnxTensor input = this.x) {
			this.release.run();
			this.model.close();
			assertThat(last.pool.stats().usedBytes() + last.pools.pinned().stats().usedBytes()).isZero();
		}
	}

	private List<Object> run(RunOptions options) throws OrtException {
		return contentsOf(this.model.model.run(Map.of("x", this.x), options));
	}

	private List<Object> expected() throws OrtException {
		return contentsOf(this.model.plain.run(Map.of("x", this.x)));
	}

	private <T> CompletableFuture<T> waiting(Callable<T> run) {
		CompletableFuture<T> result = Rig.inThread(run);
		Rig.until(() -> this.rig.pool.stats().waiting() == 1);
		return result;
	}

	/** A lane that still counted a run would seem busy, and its shapes would spread. */
	private void assertTheLaneIsIdleAgain() throws OrtException {
		this.release.run();
		this.model.check(50, 5);
		assertThat(this.model.replays().runs()).isEqualTo(50);
		assertThat(this.model.replays().graphs()).isOne();
	}

	@Test
	void itIsReplayedInItsTurn() throws Exception {
		occupy(TIMEOUT);
		CompletableFuture<List<Object>> run = waiting(() -> run(null));
		assertThat(this.model.usage().waiting()).isOne();
		this.release.run();
		assertThat(Rig.get(run)).isEqualTo(expected());
		assertThat(this.model.replays().runs()).isOne();
	}

	@Test
	void itTimesOut() throws Exception {
		occupy(TIMEOUT);
		assertThatExceptionOfType(CudaOutOfMemoryException.class)
			.isThrownBy(() -> this.rig.timingOut(TIMEOUT, () -> run(null)))
			.withMessageContaining("lanes");
		assertThat(this.model.usage().failures.sum()).isOne();
		assertTheLaneIsIdleAgain();
	}

	@Test
	void itIsInterrupted() throws Exception {
		occupy(TIMEOUT);
		AtomicReference<Thread> caller = new AtomicReference<>();
		CompletableFuture<List<Object>> run = waiting(() -> {
			caller.set(Thread.currentThread());
			return run(null);
		});
		caller.get().interrupt();
		assertThatExceptionOfType(WaitInterruptedException.class).isThrownBy(() -> Rig.get(run));
		assertTheLaneIsIdleAgain();
	}

	@Test
	void itIsTerminated() throws Exception {
		occupy(TIMEOUT);
		try (RunOptions options = new RunOptions()) {
			CompletableFuture<Throwable> run = waiting(() -> catchThrowable(() -> run(options)));
			options.setTerminate(true);
			assertThat(Rig.get(run)).isInstanceOf(OrtException.class).hasMessageContaining("terminate flag");
		}
		assertTheLaneIsIdleAgain();
	}

	@Test
	void itIsCancelled() throws Exception {
		occupy(TIMEOUT);
		Rig.get(waiting(() -> this.model.model.runAsync(Map.of("x", this.x)))).cancel(false);
		// It leaves the line first, and ends on another thread.
		Rig.until(() -> this.model.copy().uses() == 0);
		assertThat(this.rig.pool.stats().waiting()).isZero();
		assertTheLaneIsIdleAgain();
	}

	@Test
	void itsInputIsClosed() throws Exception {
		occupy(TIMEOUT);
		OnnxTensor own = tensor(2, 5, WIDTH);
		CompletableFuture<?> run = waiting(() -> this.model.run(Map.of("x", own)));
		own.close();
		this.release.run();
		assertThatIllegalArgumentException().isThrownBy(() -> Rig.get(run)).withMessageContaining("is closed");
		assertTheLaneIsIdleAgain();
	}

	@Test
	void itsGraphGoes() throws Exception {
		occupy(TIMEOUT);
		CompletableFuture<List<Object>> run = waiting(() -> run(null));
		this.rig.pool.emptyCache();
		assertThat(this.model.usage().waiting()).isOne();
		this.release.run();
		assertThat(Rig.get(run)).isEqualTo(expected());
		assertThat(this.model.replays().runs()).isZero();
	}

	@Test
	void itsTenantIsRemoved() throws Exception {
		occupy(TIMEOUT);
		CompletableFuture<List<Object>> run = waiting(() -> run(null));
		this.rig.pool.removeTenant("acme");
		assertThatRuntimeException().isThrownBy(() -> Rig.get(run)).withMessageContaining("acme");
		this.release.run();

		this.rig.pool.setTenant("acme", MemorySize.ZERO, MemorySize.of("32MiB"));
		this.model.check(RUNS_TO_CAPTURE, 5);
		assertThat(this.rig.pool.stats().tenants().get(0).usedBytes()).isEqualTo(this.model.replays().bytes())
			.isPositive();
	}

	@Test
	void itsDeviceIsDrained() throws Exception {
		occupy(TIMEOUT);
		CompletableFuture<List<Object>> run = waiting(() -> run(null));
		this.rig.pool.drain();
		this.release.run();
		assertThat(Rig.get(run)).as("A drain lets those that wait finish").isEqualTo(expected());
		assertThat(this.model.replays().bytes()).isZero();
	}

	@Test
	void itsModelIsClosed() throws Exception {
		occupy(TIMEOUT);
		CompletableFuture<List<Object>> run = waiting(() -> run(null));
		CompletableFuture<Void> closing = CompletableFuture.runAsync(this.model.model::close);
		Rig.until(() -> this.model.model.toString().contains("closed"));
		this.release.run();
		assertThat(Rig.get(run)).isEqualTo(expected());
		Rig.get(closing);
	}

	@Test
	void itsPoolsAreClosed() throws Exception {
		occupy(TIMEOUT);
		CompletableFuture<List<Object>> run = waiting(() -> run(null));
		this.rig.pools.close();
		assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> Rig.get(run));
	}

	/** Without replay it would have had a lane, so replay must not make it fail. */
	@Test
	void aRunWithNoTimeToWaitIsOrdinary() throws Exception {
		occupy(Duration.ZERO);
		assertThat(this.rig.timingOut(Duration.ZERO, () -> run(null))).isEqualTo(expected());
		assertThat(this.model.replays().runs()).isZero();
		assertTheLaneIsIdleAgain();
	}

	@Test
	void aRunWithNoPlaceToWaitIsOrdinary() throws Exception {
		occupy(Rig.limited(64 * MIB).withMaxWaiters(0), TIMEOUT);
		assertThat(run(null)).isEqualTo(expected());
		assertTheLaneIsIdleAgain();
	}

}
