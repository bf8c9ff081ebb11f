package io.cudapool;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.driver.simulated.SimulatedDriver.Hold;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * A request whose memory another stream is about to give up.
 */
class GrowthPauseTests {

	private final SimulatedDriver simulator = SimulatedDriver.create();

	/** Runs at each query that a pause makes. */
	private final AtomicReference<Runnable> duringPause = new AtomicReference<>(() -> {
	});

	private final Rig rig = Rig.of(DriverProxy.filtering(DriverProxy.unattended(this.simulator), (call) -> {
		if (call.equals("isEventComplete") && isPausing()) {
			this.duringPause.get().run();
		}
		return true;
	}), 64 * MIB);

	private final CudaStream busy = this.rig.pool.createStream();

	private final CudaStream idle = this.rig.pool.createStream();

	private Hold kernel;

	private static boolean isPausing() {
		return StackWalker.getInstance()
			.walk((frames) -> frames.anyMatch((frame) -> frame.getClassName().endsWith("GrowthPause")));
	}

	private void freeBehindAKernel(long bytes) {
		DeviceBuffer buffer = this.rig.pool.allocate(this.busy, bytes);
		this.kernel = this.simulator.hold(this.busy.handle());
		buffer.close();
	}

	@AfterEach
	void stop() {
		this.kernel.close();
		this.rig.close();
		assertThat(this.simulator.violations()).isEmpty();
	}

	@Test
	void thePoolDoesNotGrowIfThatStreamCatchesUp() {
		freeBehindAKernel(16 * MIB);
		this.duringPause.set(() -> {
			this.kernel.close();
			this.simulator.runAll();
		});
		this.rig.pool.allocate(this.idle, 16 * MIB).close();
		assertThat(this.rig.pool.stats().peakReservedBytes()).isEqualTo(16 * MIB);
	}

	@Test
	void itGrowsRatherThanPutTheRequestBehindALongKernel() {
		freeBehindAKernel(16 * MIB);
		this.rig.pool.allocate(this.idle, 16 * MIB).close();
		assertThat(this.rig.pool.stats().peakReservedBytes()).isEqualTo(32 * MIB);
		assertThat(this.simulator.callCount("waitForEvent")).isZero();
	}

	@Test
	void aRequestThatMayNotBlockNeverPauses() {
		freeBehindAKernel(16 * MIB);
		AtomicInteger queries = new AtomicInteger();
		this.duringPause.set(queries::incrementAndGet);
		try (DeviceBuffer first = this.rig.pool.acquire(this.idle, 16 * MIB, Duration.ZERO);
				DeviceBuffer second = Rig.get(this.rig.pool.acquireAsync(this.idle, 16 * MIB, Duration.ofMinutes(1)))) {
			assertThat(first.address()).isNotEqualTo(second.address());
			assertThat(queries).hasValue(0);
		}
	}

	@Test
	void atTheLimitTheStreamWaitsOnTheGpu() {
		freeBehindAKernel(48 * MIB);
		this.rig.pool.allocate(this.idle, 48 * MIB).close();
		assertThat(this.simulator.callCount("waitForEvent")).isOne();
	}

}
