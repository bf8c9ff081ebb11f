package io.cudapool;

import java.time.Duration;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Phaser;
import java.util.concurrent.atomic.AtomicInteger;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.support.Allocator;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

/**
 * Waits that race with one another, and with everything that can end them.
 */
class WaitRaceTests {

	private static final int ROUNDS = Integer.getInteger("rounds", 150);

	private static final Duration FOREVER = Duration.ofHours(1);

	@Test
	void aCallbackOfACancelledRequestMayDestroyItsBorrowedStream() {
		try (Rig rig = Rig.simulated(2 * MIB)) {
			DeviceBuffer held = rig.pool.allocate(2 * MIB);
			CudaStream stream = borrow(rig);
			CompletableFuture<DeviceBuffer> future = rig.pool.acquireAsync(stream, MIB);
			CompletableFuture<Long> waiting = future.handle((buffer, error) -> {
				long count = rig.pool.stats().waiting();
				destroy(rig, stream);
				held.close();
				return count;
			});
			assertThat(future.cancel(false)).isTrue();
			assertThat(Rig.get(waiting)).isZero();
			assertThat(rig.simulator().violations()).isEmpty();
		}
	}

	@Test
	void memoryThatWasNeverDeliveredDoesNotVouchForABorrowedStream() {
		try (Rig rig = Rig.simulated(2 * MIB)) {
			for (int round = 0; round < ROUNDS; round++) {
				DeviceBuffer held = rig.pool.acquire(2 * MIB);
				CudaStream stream = borrow(rig);
				CompletableFuture<DeviceBuffer> future = rig.pool.acquireAsync(stream, MIB);
				held.close();
				cancel(future);
				destroy(rig, stream);
				stream.close();
			}
			Rig.until(() -> rig.pool.stats().usedBytes() == 0);
			assertThat(rig.simulator().violations()).isEmpty();
		}
	}

	@Test
	void aWaiterLeavesTheCaptureOfItsBorrowedStreamIntact() {
		try (Rig rig = Rig.simulated(2 * MIB); CudaStream stream = borrow(rig)) {
			DriverCalls calls = rig.driver.calls();
			DeviceBuffer held = rig.pool.allocate(2 * MIB);
			CompletableFuture<DeviceBuffer> future = rig.pool.acquireAsync(stream, MIB);
			long graph = rig.pool.withContext(() -> {
				calls.beginCapture(stream.handle(), Cuda.CAPTURE_RELAXED);
				held.close();
				assertThatIllegalStateException().isThrownBy(() -> Rig.get(future))
					.withMessageContaining("graph capture");
				return calls.endCapture(stream.handle());
			});
			assertThat(graph).isNotZero();
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@Test
	void requestsThatDoNotQueueAreAllServedWhileAHookHasMoreToGive() {
		try (Rig rig = Rig.simulated(128 * MIB)) {
			Queue<DeviceBuffer> spare = new ConcurrentLinkedQueue<>();
			for (int i = 0; i < 64; i++) {
				spare.add(rig.pool.allocate(2 * MIB));
			}
			rig.pools.addReclaimHook((pool, bytes) -> {
				for (long freed = 0; freed < bytes && !spare.isEmpty(); freed += 2 * MIB) {
					spare.remove().close();
				}
			});
			Queue<DeviceBuffer> served = new ConcurrentLinkedQueue<>();
			Phaser together = new Phaser(8);
			Rig.inThreads(8, (number) -> {
				for (int round = 0; round < 4; round++) {
					together.arriveAndAwaitAdvance();
					rig.pool.tryAllocate(2 * MIB).ifPresent(served::add);
				}
			});
			assertThat(served).hasSize(32);
			assertThat(spare).hasSizeGreaterThan(16);
			served.forEach(DeviceBuffer::close);
		}
	}

	@ParameterizedTest
	@EnumSource
	void noWakeUpIsLostAndScopesThatReserveNeverDeadlock(Allocator allocator) {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				Rig.limited(32 * MIB).withAllocator(allocator.type()).withAcquireTimeout(FOREVER))) {
			// The rig does no housekeeping, which would make up for a lost wake-up.
			Rig.inThreads(6, (seed) -> {
				SplittableRandom random = new SplittableRandom(seed);
				for (int round = 0; round < ROUNDS; round++) {
					long size = random.nextLong(1, 16 * MIB);
					switch (random.nextInt(5)) {
						case 0 -> rig.pool.acquire(size).close();
						case 1 -> Rig.get(rig.pool.acquireAsync(size)).close();
						case 2 -> cancel(rig.pool.acquireAsync(size));
						case 3 -> rig.pool.tryAllocate(size).ifPresent(DeviceBuffer::close);
						default -> rig.pools.scope().reserve(size, size).run((scope) -> {
							scope.allocate(size);
							Thread.yield();
							scope.allocate(size);
						});
					}
				}
			});
			assertAllIsBack(rig);
		}
	}

	@ParameterizedTest
	@EnumSource
	void scopesThatGrowEitherFinishOrAreToldOfADeadlock(Allocator allocator) {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				Rig.limited(64 * MIB).withAllocator(allocator.type()).withAcquireTimeout(FOREVER))) {
			rig.pool.setTenant("a", MemorySize.of("0"), MemorySize.of("32MiB"));
			rig.pool.allocate(MIB).markLongLived();
			AtomicInteger finished = new AtomicInteger();
			Rig.inThreads(6, (seed) -> {
				SplittableRandom random = new SplittableRandom(seed);
				for (int round = 0; round < ROUNDS / 5; round++) {
					try {
						(random.nextBoolean() ? rig.pools.scope().tenant("a") : rig.pools.scope()).run((outer) -> {
							outer.allocate(random.nextLong(1, 12 * MIB));
							Thread.yield();
							outer.allocate(random.nextLong(1, 12 * MIB));
							rig.pools.run((inner) -> inner.allocate(random.nextLong(1, 12 * MIB)));
						});
						finished.incrementAndGet();
					}
					catch (CudaOutOfMemoryException ex) {
						assertThat(ex.reason()).as(ex.getMessage()).isEqualTo(Reason.DEADLOCK);
					}
				}
			});
			assertThat(finished).hasPositiveValue();
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(MIB);
		}
	}

	@ParameterizedTest
	@EnumSource
	void nothingLeaksOrHangsWhileThePoolIsChanged(Allocator allocator) {
		try (Rig rig = Rig.of(SimulatedDriver.create(), allocator, 64 * MIB)) {
			rig.pools.addReclaimHook((pool, bytes) -> Thread.yield());
			Rig.inThreads(6, (seed) -> {
				SplittableRandom random = new SplittableRandom(seed);
				for (int round = 0; round < ROUNDS; round++) {
					if (seed == 0 || random.nextInt(10) == 0) {
						change(rig, random);
					}
					request(rig, random);
				}
			});
			assertAllIsBack(rig);
		}
	}

	@ParameterizedTest
	@EnumSource
	void aShutdownEndsEveryWaitAndFreesEverything(Allocator allocator) {
		for (int round = 0; round < ROUNDS / 30; round++) {
			SimulatedDriver driver = SimulatedDriver.create();
			try (Rig rig = new Rig(driver,
					Rig.limited(32 * MIB).withAllocator(allocator.type()).withAcquireTimeout(FOREVER))) {
				AtomicInteger served = new AtomicInteger();
				int enough = 5 + round % 50;
				Rig.inThreads(5, (seed) -> {
					SplittableRandom random = new SplittableRandom(31L * enough + seed);
					while (rig.pool.state() != DeviceState.CLOSED) {
						long size = random.nextLong(8 * MIB, 24 * MIB);
						try (DeviceBuffer buffer = random.nextBoolean() ? rig.pool.acquire(size)
								: Rig.get(rig.pool.acquireAsync(size))) {
							assertThat(buffer.sizeBytes()).isEqualTo(size);
							if (served.incrementAndGet() == enough) {
								rig.pools.close();
							}
						}
						catch (DeviceUnavailableException | IllegalStateException ex) {
							assertThat(ex).hasMessageContaining("closed");
						}
					}
				});
				assertThat(rig.pool.stats().waiting()).isZero();
				assertThat(driver.allocatedBytes(0)).isZero();
			}
		}
	}

	private static void change(Rig rig, SplittableRandom random) {
		switch (random.nextInt(6)) {
			case 0 -> rig.pool.setLimit(MemorySize.of(random.nextBoolean() ? "32MiB" : "64MiB"));
			case 1 -> {
				rig.pool.drain();
				Thread.yield();
				rig.pool.resume();
			}
			case 2 -> rig.pool.removeTenant("a");
			case 3 -> rig.tick(Duration.ofSeconds(1));
			default -> rig.pool.setTenant("a", MemorySize.of(random.nextInt(9) + "MiB"),
					MemorySize.of(random.nextInt(8, 40) + "MiB"));
		}
	}

	private static void request(Rig rig, SplittableRandom random) {
		long size = random.nextLong(1, 30 * MIB);
		Duration timeout = Duration.ofMillis(random.nextInt(3));
		boolean borrowed = random.nextBoolean();
		CudaStream stream = borrowed ? borrow(rig) : rig.pool.createStream();
		try {
			DeviceAllocator allocator = random.nextBoolean() ? rig.pool.tenant("a") : rig.pool;
			switch (random.nextInt(6)) {
				case 0 -> allocator.acquire(stream, size, timeout).close();
				case 1 -> Rig.get(allocator.acquireAsync(stream, size, timeout)).close();
				case 2 -> Rig.get(allocator.acquireAsync(stream, size, FOREVER)).close();
				case 3 -> allocator.tryAllocate(stream, size).ifPresent(DeviceBuffer::close);
				case 4 -> {
					CompletableFuture<DeviceBuffer> future = allocator.acquireAsync(stream, size, FOREVER);
					Thread.yield();
					cancel(future);
				}
				default -> {
					Thread.currentThread().interrupt();
					allocator.acquire(stream, size, FOREVER).close();
				}
			}
		}
		catch (CudaOutOfMemoryException | DeviceUnavailableException | WaitInterruptedException ex) {
			assertThat(ex).hasMessageFindingMatch("Cannot allocate|draining|Interrupted");
		}
		catch (IllegalArgumentException ex) {
			assertThat(ex).hasMessageContaining("There is no tenant");
		}
		finally {
			Thread.interrupted();
			if (borrowed) {
				destroy(rig, stream);
			}
			stream.close();
		}
	}

	private static void cancel(CompletableFuture<DeviceBuffer> future) {
		if (!future.cancel(false)) {
			Rig.get(future).close();
		}
	}

	private static CudaStream borrow(Rig rig) {
		return rig.pool.borrowStream(rig.pool.withContext(() -> rig.driver.calls().createStream()));
	}

	private static void destroy(Rig rig, CudaStream stream) {
		rig.pool.withContext(() -> {
			rig.driver.calls().destroyStream(stream.handle());
			return true;
		});
	}

	private static void assertAllIsBack(Rig rig) {
		assertThat(rig.pool.stats().waiting()).isZero();
		Rig.until(() -> rig.pool.stats().usedBytes() == 0);
	}

}
