package io.cudapool;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.WaitingTests.assertRefused;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * Every future ends, and many of them need few threads.
 */
class AsyncWaiterTests {

	private static final int WAITERS = 10_000;

	private final PoolSettings settings = Rig.limited(64 * MIB).withAcquireTimeout(Duration.ofDays(1));

	@ParameterizedTest
	@EnumSource
	void tenThousandWaitersEndTogetherOnAFewThreads(Ending ending) {
		PoolSettings budgeted = this.settings.withTenant("batch", MemorySize.ZERO, MemorySize.of("100%"));
		try (Rig rig = new Rig(SimulatedDriver.create(), budgeted)) {
			DeviceBuffer all = rig.pool.allocate(64 * MIB);
			ThreadMXBean threads = ManagementFactory.getThreadMXBean();
			threads.resetPeakThreadCount();
			int before = threads.getPeakThreadCount();
			List<CompletableFuture<DeviceBuffer>> waiters = new ArrayList<>();
			for (int i = 0; i < WAITERS; i++) {
				waiters.add(rig.pool.tenant("batch").acquireAsync(256));
			}
			switch (ending) {
				case CANCEL -> waiters.forEach((waiter) -> waiter.cancel(false));
				case SERVICE -> all.close();
				case REMOVAL -> rig.pool.removeTenant("batch");
				case SHUTDOWN -> rig.pools.close();
				case TIMEOUT -> rig.tick(Duration.ofDays(1));
			}
			assertThat(waiters).map(AsyncWaiterTests::outcome).containsOnly(ending.outcome);
			assertThat(threads.getPeakThreadCount() - before).as("further threads").isLessThan(50);
			Rig.until(() -> rig.pool.stats().waiting() == 0);
		}
	}

	@Test
	void aFloodThatOutrunsThePoolIsRefusedOnTheCallersThread() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings.withMaxWaiters(3))) {
			DeviceBuffer all = rig.pool.allocate(64 * MIB);
			List<CompletableFuture<DeviceBuffer>> waiters = new ArrayList<>();
			// No pass can be made until the last call has returned.
			long open = rig.pool.engine().heap.locked(() -> Rig.get(Rig.inThread(() -> {
				Stream.generate(() -> rig.pool.acquireAsync(MIB)).limit(5000).forEach(waiters::add);
				return waiters.stream().filter((waiter) -> !waiter.isDone()).count();
			})));
			assertThat(open).isBetween(3L, 1100L);
			waiters.subList(3, 5000).forEach((late) -> assertRefused(Reason.QUEUE_FULL, () -> Rig.get(late)));
			all.close();
			waiters.subList(0, 3).forEach((waiter) -> Rig.get(waiter).close());
			assertThat(Rig.get(rig.pool.acquireAsync(64 * MIB)).isClosed()).isFalse();
		}
	}

	@Test
	void refusalsAreExplainedWhileLabelledBuffersComeAndGo() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			rig.pool.allocate(32 * MIB).markLongLived();
			AtomicBoolean stop = new AtomicBoolean();
			CompletableFuture<?> churn = Rig.inThread(() -> {
				Deque<DeviceBuffer> open = new ArrayDeque<>();
				for (int i = 0; !stop.get(); i++) {
					open.add(rig.pool.allocate(4096).label("customer-" + i * 7919L % 251));
					if (open.size() > 200) {
						open.remove().close();
					}
				}
				return null;
			});
			try {
				List<CompletableFuture<DeviceBuffer>> waiters = new ArrayList<>();
				for (int i = 0; i < 1000; i++) {
					assertRefused(Reason.LIMIT, () -> rig.pool.allocate(48 * MIB))
						.withMessageContaining("Largest holders");
					waiters.add(rig.pool.acquireAsync(rig.pool.defaultStream(), 48 * MIB, Duration.ofSeconds(1)));
				}
				rig.tick(Duration.ofSeconds(1));
				assertThat(waiters).map(AsyncWaiterTests::outcome).containsOnly(CudaOutOfMemoryException.class);
			}
			finally {
				stop.set(true);
				Rig.get(churn);
			}
		}
	}

	@Test
	void aRefusalWhoseMessageCannotBeBuiltStillEndsEveryWaiter() {
		SimulatedDriver simulator = SimulatedDriver.builder().memory(64 * MIB).build();
		AtomicInteger failures = new AtomicInteger();
		CudaDriver driver = DriverProxy.filtering(simulator, (call) -> {
			// The message for a full device asks how much is free.
			if (call.equals("freeMemory")) {
				failures.incrementAndGet();
				throw new UnsupportedOperationException("no figure");
			}
			return true;
		});
		try (Rig rig = new Rig(driver, this.settings)) {
			simulator.occupy(0, 40 * MIB);
			List<CompletableFuture<DeviceBuffer>> doomed = Stream
				.generate(() -> rig.pool.acquireAsync(rig.pool.defaultStream(), 32 * MIB, Duration.ofSeconds(1)))
				.limit(3)
				.toList();
			CompletableFuture<DeviceBuffer> behind = rig.pool.acquireAsync(MIB);
			rig.tick(Duration.ofSeconds(1));
			assertThat(doomed).map(AsyncWaiterTests::outcome)
				.isSubsetOf(CudaOutOfMemoryException.class, UnsupportedOperationException.class);
			assertThat(failures).hasPositiveValue();
			assertThat(Rig.get(behind).isClosed()).isFalse();
		}
	}

	@Test
	void aWaiterWhoseStreamIsClosedEndsAndHoldsNobodyUp() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			DeviceBuffer all = rig.pool.allocate(64 * MIB);
			CudaStream stream = rig.pool.createStream();
			CompletableFuture<DeviceBuffer> orphan = rig.pool.acquireAsync(stream, 64 * MIB);
			CompletableFuture<DeviceBuffer> behind = rig.pool.acquireAsync(64 * MIB);
			stream.close();
			all.close();
			assertThat(outcome(orphan)).isEqualTo(IllegalStateException.class);
			assertThat(Rig.get(behind).isClosed()).isFalse();
		}
	}

	private static Object outcome(CompletableFuture<DeviceBuffer> waiter) {
		return Rig.get(waiter.handle((buffer, error) -> (error != null) ? error : buffer)).getClass();
	}

	enum Ending {

		TIMEOUT(CudaOutOfMemoryException.class), CANCEL(CancellationException.class), SERVICE(DeviceBuffer.class),
		REMOVAL(IllegalArgumentException.class), SHUTDOWN(DeviceUnavailableException.class);

		private final Class<?> outcome;

		Ending(Class<?> outcome) {
			this.outcome = outcome;
		}

	}

}
