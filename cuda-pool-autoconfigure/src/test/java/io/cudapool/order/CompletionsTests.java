package io.cudapool.order;

import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.driver.simulated.SimulatedDriver.Hold;
import io.cudapool.support.BareDevice;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Actions that wait for GPU work.
 */
@Timeout(60)
class CompletionsTests {

	private final SimulatedDriver driver = SimulatedDriver.create();

	private final BareDevice device = new BareDevice(this.driver);

	private final Completions completions = new Completions(this.device.context);

	private final Timeline held = this.device.newStream();

	private final Hold hold = this.driver.hold(this.held.stream());

	private final Fence heldWork = new Fence(this.held, this.device.work(this.held), null);

	@AfterEach
	void close() {
		this.completions.close();
		assertThat(this.driver.violations()).isEmpty();
	}

	@Test
	void anActionWaitsForAllItsWorkAndHoldsUpNoOther() throws Exception {
		Timeline free = this.device.newStream();
		long stamp = this.device.work(free);
		CompletableFuture<Thread> both = when(new Fence(free, stamp, this.heldWork));
		when(new Fence(free, stamp, null)).get();
		assertThat(both).isNotDone();
		assertThat(this.driver.queuedWork()).isOne();
		this.hold.close();
		both.get();
		assertThat(this.driver.queuedWork()).isZero();
	}

	@Test
	void oneDaemonThreadServesAllAndEndsWhenIdle() throws Exception {
		Set<Thread> threads = ConcurrentHashMap.newKeySet();
		CountDownLatch done = new CountDownLatch(1000);
		Runnable action = () -> {
			threads.add(Thread.currentThread());
			done.countDown();
		};
		for (int i = 0; i < 1000; i++) {
			this.completions.whenPassed(this.heldWork, action);
		}
		this.hold.close();
		done.await();
		assertThat(threads).singleElement().matches(Thread::isDaemon);
		threads.iterator().next().join();
		assertThat(when(null).get()).isNotIn(threads);
	}

	@Test
	void failuresNeitherLoseAnActionNorRunItEarly() throws Exception {
		this.driver.failNext("recordEvent", 999);
		this.driver.failNext("pursueEvent", 999);
		CompletableFuture<Thread> waiting = when(this.heldWork);
		this.completions.whenPassed(null, () -> {
			throw new AssertionError("thrown by an action");
		});
		while (this.driver.callCount("pursueEvent") < 3) {
			when(null).get();
		}
		assertThat(waiting).isNotDone();
		this.hold.close();
		waiting.get();
	}

	@Test
	void aFailedDeviceEndsTheWait() throws Exception {
		CompletableFuture<Thread> waiting = when(this.heldWork);
		this.driver.injectStickyError(0);
		waiting.get();
		assertThat(this.device.context.hasFailed()).isTrue();
	}

	@Test
	void closingRunsEachActionOnce() {
		AtomicInteger runs = new AtomicInteger();
		this.completions.whenPassed(this.heldWork, runs::incrementAndGet);
		this.completions.close();
		Rig.until(() -> runs.get() == 1);
		this.completions.whenPassed(this.heldWork, runs::incrementAndGet);
		this.completions.close();
		Rig.until(() -> runs.get() == 2);
	}

	private CompletableFuture<Thread> when(Fence work) {
		CompletableFuture<Thread> ran = new CompletableFuture<>();
		this.completions.whenPassed(work, () -> ran.complete(Thread.currentThread()));
		return ran;
	}

}
