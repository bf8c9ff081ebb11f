package io.cudapool;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.CudaPoolException;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

/**
 * Other requests while a very large block's pages are built. 512 MiB has only large
 * pages, and 514 MiB one whole single page too.
 */
class SinglePageTests {

	private static final Duration HANG = Duration.ofSeconds(3);

	private final SimulatedDriver simulator = SimulatedDriver.builder().memory(2 * GIB).build();

	private final AtomicReference<String> stopAt = new AtomicReference<>("");

	private final AtomicInteger passing = new AtomicInteger();

	private final CompletableFuture<Boolean> arrived = new CompletableFuture<>();

	private final CompletableFuture<Boolean> opened = new CompletableFuture<>();

	private Rig rig(PoolSettings settings) {
		return new Rig(DriverProxy.filtering(this.simulator, (call) -> {
			if (call.equals(this.stopAt.get()) && this.passing.getAndDecrement() == 0) {
				this.arrived.complete(true);
				Rig.get(this.opened);
			}
			return true;
		}), settings);
	}

	private CompletableFuture<DeviceBuffer> startBuilding(Rig rig, long mebibytes, String call, int passes) {
		this.passing.set(passes);
		this.stopAt.set(call);
		CompletableFuture<DeviceBuffer> large = Rig.inThread(() -> rig.pool.allocate(mebibytes * MIB));
		Rig.get(this.arrived);
		return large;
	}

	@ParameterizedTest
	@ValueSource(longs = { 512, 514 })
	void aRequestThatTheBuildCannotHelpKeepsItsTimeout(long mebibytes) {
		try (Rig rig = rig(Rig.limited(GIB))) {
			CompletableFuture<DeviceBuffer> large = startBuilding(rig, mebibytes, "setAccess", 3);
			this.simulator.occupy(0, 2 * GIB - 512 * MIB - 20 * MIB);
			Duration timeout = Duration.ofSeconds(1);
			WaitingTests.assertTimesOut(rig, timeout, Reason.OTHER_PROCESS,
					() -> rig.pool.acquire(rig.pool.defaultStream(), 100 * MIB, timeout));
			assertThat(large).isNotDone();
			this.opened.complete(true);
			Rig.get(large).close();
		}
	}

	@ParameterizedTest
	@ValueSource(longs = { 512, 514 })
	void closingABufferDoesNotWaitForTheBuild(long mebibytes) {
		try (Rig rig = rig(Rig.limited(GIB))) {
			DeviceBuffer small = rig.pool.allocate(256);
			CompletableFuture<DeviceBuffer> large = startBuilding(rig, mebibytes, "setAccess", 3);
			this.simulator.occupy(0, 2 * GIB - 512 * MIB - 20 * MIB);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(rig.pool.defaultStream(), 100 * MIB,
					Duration.ofMinutes(1));
			CompletableFuture<Boolean> closing = Rig.inThread(() -> {
				small.close();
				return true;
			});
			Throwable hang = catchThrowable(() -> assertThat(closing).succeedsWithin(HANG));
			waiter.cancel(false);
			this.opened.complete(true);
			Rig.get(large).close();
			Rig.get(closing);
			assertThat(hang == null).as("closed in time").isTrue();
		}
	}

	@Test
	void minFreeHoldsWhileItIsBuilt() {
		try (Rig rig = rig(Rig.limited(2 * GIB).withMinFree(MemorySize.of("1GiB")))) {
			CompletableFuture<DeviceBuffer> large = startBuilding(rig, 768, "createPage", 0);
			CompletableFuture<Boolean> second = Rig.inThread(() -> rig.pool.tryAllocate(768 * MIB).isPresent());
			catchThrowable(() -> assertThat(second).succeedsWithin(HANG));
			this.opened.complete(true);
			Rig.get(large);
			Rig.get(second);
			assertThat(this.simulator.allocatedBytes(0) / MIB).isLessThanOrEqualTo(1024);
		}
	}

	@ParameterizedTest
	@ValueSource(ints = { Cuda.ERROR_OUT_OF_MEMORY, Cuda.ERROR_INVALID_VALUE })
	void aFailureAtEachCallLosesNothing(int code) {
		for (boolean async : new boolean[] { false, true }) {
			for (String call : List.of("createPage", "map", "setAccess")) {
				for (int skip = 0; skip < 7; skip++) {
					for (String second : List.of("", "unmap", "releasePage")) {
						SimulatedDriver driver = SimulatedDriver.create();
						try (Rig rig = Rig.of(driver, GIB)) {
							DeviceBuffer below = rig.pool.allocate(3 * MIB);
							driver.failNext(call, skip, code);
							if (!second.isEmpty()) {
								driver.failNext(second, Cuda.ERROR_INVALID_VALUE);
							}
							Throwable failure = catchThrowable(() -> (async
									? Rig.get(rig.pool.acquireAsync(rig.pool.defaultStream(), 266 * MIB, HANG))
									: rig.pool.allocate(266 * MIB))
								.close());
							assertThat(failure instanceof CudaOutOfMemoryException).isFalse();
							driver.clearFaults();
							below.close();
							assertThat(rig.pool.stats().usedBytes()).isZero();
							rig.pool.allocate(GIB).close();
							rig.pool.emptyCache();
							assertThat(driver.allocatedBytes(0)).isZero();
						}
					}
				}
			}
		}
	}

	@Test
	void racingWaitersFaultsAndAShutdownLoseNothing() {
		for (int seed = 0; seed < 25; seed++) {
			SimulatedDriver driver = SimulatedDriver.create();
			Rig rig = Rig.of(driver, GIB);
			AtomicBoolean closing = new AtomicBoolean();
			int base = seed * 4;
			Rig.inThreads(4, (number) -> {
				Random random = new Random(base + number);
				List<DeviceBuffer> held = new ArrayList<>();
				try {
					CudaStream stream = rig.pool.createStream();
					for (int round = 0; round < 60; round++) {
						race(rig, stream, random, held);
					}
				}
				catch (RuntimeException ex) {
					if (!closing.get()) {
						throw ex;
					}
				}
				if (!closing.getAndSet(true)) {
					driver.clearFaults();
					rig.pools.close();
				}
			});
			assertThat(driver.violations()).as("seed %s", seed).isEmpty();
			assertThat(driver.allocatedBytes(0)).as("seed %s", seed).isZero();
		}
	}

	private static void race(Rig rig, CudaStream stream, Random random, List<DeviceBuffer> held) {
		long bytes = random.nextBoolean() ? 256 * MIB + random.nextLong(300 * MIB) : 1 + random.nextLong(6 * MIB);
		if (random.nextInt(8) == 0) {
			rig.simulator()
				.failNext(List.of("createPage", "map", "setAccess").get(random.nextInt(3)), random.nextInt(8),
						random.nextBoolean() ? Cuda.ERROR_OUT_OF_MEMORY : Cuda.ERROR_INVALID_VALUE);
		}
		Duration timeout = Duration.ofMillis(5);
		try {
			DeviceBuffer buffer = random.nextBoolean() ? rig.pool.allocate(stream, bytes)
					: rig.timingOut(timeout, () -> Rig.get(rig.pool.acquireAsync(stream, bytes, timeout)));
			held.add(buffer);
			buffer.slice(0, 1).zero();
			buffer.slice(bytes - 1, 1).zero();
		}
		catch (CudaPoolException ex) {
			// Refused, or given a fault.
		}
		while (held.size() > random.nextInt(2)) {
			held.remove(0).close();
		}
		if (random.nextBoolean()) {
			rig.pool.emptyCache();
		}
		assertThat(rig.simulator().allocatedBytes(0)).isLessThanOrEqualTo(GIB);
	}

}
