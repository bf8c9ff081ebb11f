package io.cudapool;

import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

/**
 * The way that threads wait for a real GPU, run on the simulator.
 */
class SleepingTests {

	private final SimulatedDriver simulator = SimulatedDriver.create();

	private final Rig rig = Rig.of(DriverProxy.unattended(this.simulator), 64 * MIB);

	private final CudaStream stream = this.rig.pool.createStream();

	@AfterEach
	void close() {
		this.rig.close();
		assertThat(this.simulator.violations()).isEmpty();
	}

	@Test
	void aWaitEndsWithTheWorkBeforeItThoughTheStreamStaysBusy() {
		SimulatedDriver.Hold earlier = this.simulator.hold(this.stream.handle());
		CompletableFuture<Boolean> wait = asleepIn(this.stream::synchronize);
		try (SimulatedDriver.Hold later = this.simulator.hold(this.stream.handle())) {
			// More than a timeline keeps events for.
			for (int i = 0; i < 200; i++) {
				Rig.delay(this.stream, 0);
				this.stream.state().timeline.record();
			}
			assertThat(wait).isNotDone();
			earlier.close();
			assertThat(Rig.get(wait)).as("the interrupt is kept").isTrue();
		}
		assertThat(this.simulator.callCount("synchronizeStream")).isZero();
	}

	@Test
	void aDownloadSleepsAndThenHasTheKernelsResult() {
		DeviceBuffer buffer = this.rig.pool.allocate(this.stream, 9 * MIB);
		SimulatedDriver.Hold kernel = this.simulator.hold(this.stream.handle());
		Rig.fill(this.stream, buffer, 7);
		int[] words = new int[9 << 18];
		CompletableFuture<Boolean> wait = asleepIn(() -> buffer.copyTo(words));
		kernel.close();
		Rig.get(wait);
		assertThat(Arrays.equals(words, IntStream.range(7, 7 + words.length).toArray())).isTrue();
	}

	@Test
	void aFaultWakesASleeperWithItsCause() {
		this.simulator.hold(this.stream.handle());
		CompletableFuture<Boolean> wait = asleepIn(this.stream::synchronize);
		this.simulator.injectStickyError(0);
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> Rig.get(wait))
			.matches(CudaDriverException::isSticky);
	}

	@Test
	void aShutdownWakesASleeper() {
		SimulatedDriver.Hold kernel = this.simulator.hold(this.stream.handle());
		CompletableFuture<Boolean> wait = asleepIn(this.stream::synchronize);
		CompletableFuture<Void> closing = CompletableFuture.runAsync(this.rig.pools::close);
		assertThatIllegalStateException().isThrownBy(() -> Rig.get(wait)).withMessageContaining("closed");
		kernel.close();
		Rig.get(closing);
	}

	/**
	 * Starts a wait, interrupts it once it sleeps, and gives its thread's flag at the
	 * end.
	 */
	private static CompletableFuture<Boolean> asleepIn(Runnable wait) {
		CompletableFuture<Thread> started = new CompletableFuture<>();
		CompletableFuture<Boolean> ended = Rig.inThread(() -> {
			started.complete(Thread.currentThread());
			wait.run();
			return Thread.interrupted();
		});
		Thread thread = Rig.get(started);
		Rig.until(() -> String.valueOf(LockSupport.getBlocker(thread)).contains("Sleeper"));
		thread.interrupt();
		return ended;
	}

}
