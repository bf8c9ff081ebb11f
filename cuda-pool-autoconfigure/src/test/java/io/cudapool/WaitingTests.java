package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.assertj.core.api.ThrowableAssertAlternative;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

class WaitingTests {

	private static final Duration TIMEOUT = Duration.ofSeconds(5);

	static ThrowableAssertAlternative<CudaOutOfMemoryException> assertRefused(Reason reason, ThrowingCallable call) {
		return assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(call)
			.satisfies((ex) -> assertThat(ex.reason()).as(ex.getMessage()).isEqualTo(reason));
	}

	/** Checks that a call is refused once the clock has moved on by its timeout. */
	static ThrowableAssertAlternative<CudaOutOfMemoryException> assertTimesOut(Rig rig, Duration timeout, Reason reason,
			Callable<?> call) {
		return assertRefused(reason, () -> rig.timingOut(timeout, call));
	}

	@OnBothDrivers
	void aWaiterGetsTheMemoryThatAnotherStreamCloses(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 32 * MIB).warmUp(); CudaStream other = rig.pool.createStream()) {
			List<DeviceBuffer> held = List.of(rig.pool.allocate(other, MIB), rig.pool.allocate(other, 30 * MIB));
			CompletableFuture<Integer> waiter = Rig
				.inThread(() -> rig.pools.call((scope) -> Rig.word(scope.allocateZeroed(32 * MIB))));
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			// Its first try is over once a later request has had one.
			assertRefused(Reason.LIMIT, () -> rig.pool.acquire(other, 32 * MIB, Duration.ZERO));
			Rig.delay(other, 50);
			held.forEach((buffer) -> Rig.fill(other, buffer, 1));
			held.forEach(DeviceBuffer::close);
			assertThat(Rig.get(waiter)).isZero();
			assertThat(rig.pool.engine().waiters.waits()).isOne();
		}
	}

	@Test
	void smallRequestsDoNotOvertakeALargeOne() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			DeviceBuffer held = rig.pool.allocate(32 * MIB);
			CompletableFuture<DeviceBuffer> large = rig.pool.acquireAsync(64 * MIB);
			CompletableFuture<DeviceBuffer> small = rig.pool.acquireAsync(MIB);
			assertThat(rig.pool.stats().waiting()).isEqualTo(2);
			held.close();
			assertThat(rig.pool.stats().waiting()).isOne();
			Rig.get(large).close();
			assertThat(Rig.get(small).sizeBytes()).isEqualTo(MIB);
		}
	}

	@Test
	void aTimeoutExplainsItselfAndLetsTheNextThrough() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			rig.pool.allocate(32 * MIB).label("model\nFAKE LINE");
			CudaStream stream = rig.pool.defaultStream();
			assertTimesOut(rig, TIMEOUT, Reason.LIMIT, () -> rig.pool.acquire(stream, 40 * MIB, TIMEOUT))
				.withMessageContainingAll("after waiting 5000 ms", "'model FAKE LINE' 32 MiB");
			assertRefused(Reason.LIMIT, () -> rig.pool.acquire(stream, 40 * MIB, Duration.ZERO));
			CompletableFuture<DeviceBuffer> large = rig.pool.acquireAsync(stream, 40 * MIB, TIMEOUT);
			CompletableFuture<DeviceBuffer> small = rig.pool.acquireAsync(MIB);
			rig.tick(TIMEOUT.minusNanos(1));
			assertThat(rig.pool.stats().waiting()).isEqualTo(2);
			rig.tick(Duration.ofNanos(1));
			assertThat(Rig.get(small).sizeBytes()).isEqualTo(MIB);
			assertRefused(Reason.LIMIT, () -> Rig.get(large));
			assertThat(rig.pool.stats().failures()).isEqualTo(3);
		}
	}

	@Test
	void anInterruptEndsTheWaitAndKeepsTheFlag() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			rig.pool.allocate(64 * MIB);
			AtomicReference<Thread> thread = new AtomicReference<>();
			CompletableFuture<Boolean> flag = Rig.inThread(() -> {
				thread.set(Thread.currentThread());
				assertThatExceptionOfType(WaitInterruptedException.class).isThrownBy(() -> rig.pool.acquire(MIB));
				return Thread.interrupted();
			});
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			thread.get().interrupt();
			assertThat(Rig.get(flag)).isTrue();
			assertThat(rig.pool.stats().waiting()).isZero();
		}
	}

	@Test
	void aCancellationThatRacesWithSuccessLeaksNothing() {
		try (Rig rig = Rig.simulated(2 * MIB)) {
			for (int round = 0; round < 500; round++) {
				DeviceBuffer held = rig.pool.acquire(2 * MIB);
				CompletableFuture<DeviceBuffer> future = rig.pool.acquireAsync(2 * MIB);
				CompletableFuture<Void> closing = CompletableFuture.runAsync(held::close);
				for (int spin = round % 50 * 100; spin > 0; spin--) {
					Thread.onSpinWait();
				}
				if (!future.cancel(false)) {
					future.join().close();
				}
				closing.join();
			}
			Rig.until(() -> rig.pool.stats().usedBytes() == 0);
			assertThat(rig.pool.stats().waiting()).isZero();
		}
	}

	@Test
	void aFullQueueRefusesAtOnce() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(2 * MIB).withMaxWaiters(1))) {
			DeviceBuffer held = rig.pool.allocate(2 * MIB);
			CompletableFuture<DeviceBuffer> first = rig.pool.acquireAsync(MIB);
			assertRefused(Reason.QUEUE_FULL, () -> rig.pool.acquire(MIB)).withMessageContaining("max-waiters");
			held.close();
			assertThat(Rig.get(first).isClosed()).isFalse();
		}
	}

	@Test
	void whenAllHoldersWaitOneFailsAtOnce() {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				Rig.limited(64 * MIB).withAcquireTimeout(Duration.ofDays(1)))) {
			rig.pool.allocate(16 * MIB).markLongLived();
			CyclicBarrier halves = new CyclicBarrier(2);
			AtomicInteger refused = new AtomicInteger();
			Rig.inThreads(2, (thread) -> {
				try (CudaScope scope = rig.pools.scope().open()) {
					scope.allocate(20 * MIB);
					Rig.get(Rig.inThread(halves::await));
					scope.allocate(20 * MIB);
				}
				catch (CudaOutOfMemoryException ex) {
					assertThat(ex.reason()).isEqualTo(Reason.DEADLOCK);
					assertThat(ex).hasMessageContaining("reserve its whole need");
					refused.incrementAndGet();
				}
			});
			assertThat(refused).hasValue(1);
		}
	}

	@Test
	void aHolderWaitsWhileSomeoneElseMayStillCloseAndGoesBeforeNewcomers() {
		try (Rig rig = Rig.simulated(64 * MIB); CudaScope scope = rig.pools.scope().open()) {
			DeviceBuffer other = rig.pool.allocate(32 * MIB);
			scope.allocate(32 * MIB);
			CompletableFuture<DeviceBuffer> newcomer = rig.pool.acquireAsync(32 * MIB);
			CompletableFuture<DeviceBuffer> holder = Rig.inThread(() -> scope.allocate(32 * MIB));
			Rig.until(() -> rig.pool.stats().waiting() == 2);
			other.close();
			assertThat(Rig.get(holder).isClosed()).isFalse();
			assertThat(newcomer).isNotDone();
		}
	}

	@OnBothDrivers
	void scopesThatReserveNeverBlockEachOther(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 32 * MIB)) {
			ScopeSpec spec = rig.pools.scope().reserve(10 * MIB + 1, 10 * MIB + 1);
			Rig.inThreads(8, (thread) -> {
				for (int round = 0; round < 5; round++) {
					spec.run((scope) -> {
						DeviceBuffer first = scope.allocate(10 * MIB + 1).copyFrom(new int[] { thread });
						scope.allocate(10 * MIB + 1).close();
						scope.allocate(5 * MIB).zero();
						scope.allocate(5 * MIB).zero();
						assertThat(Rig.word(first)).isEqualTo(thread);
					});
				}
			});
			assertThat(rig.pool.stats().hits() + rig.pool.stats().misses()).isEqualTo(40);
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@Test
	void aReservationsBuffersKeepTheirOrderWithOtherStreams() {
		try (Rig rig = Rig.simulated(2 * MIB); CudaStream other = rig.pool.createStream()) {
			rig.pools.scope().reserve(2 * MIB).run((scope) -> {
				for (int round = 0; round < 2; round++) {
					try (DeviceBuffer part = scope.allocateZeroed(2 * MIB)) {
						Rig.fill(other, part, 1);
					}
				}
			});
			assertThat(Rig.word(rig.pool.allocate(2 * MIB).zero())).isZero();
		}
	}

	@Test
	void hooksGiveMemoryBackEvenBesideOnesThatThrowOrHang() {
		CountDownLatch never = new CountDownLatch(1);
		try (Rig rig = Rig.simulated(64 * MIB)) {
			AtomicReference<DeviceBuffer> model = new AtomicReference<>();
			AtomicInteger hung = new AtomicInteger();
			rig.pools.addReclaimHook((pool, bytes) -> {
				hung.incrementAndGet();
				Rig.until(() -> never.getCount() == 0);
			});
			rig.pools.addReclaimHook((pool, bytes) -> {
				throw new IllegalStateException("broken");
			});
			rig.pools.addReclaimHook((pool, bytes) -> {
				// From yet another thread, which would block if a lock were held.
				Rig.get(Rig.inThread(pool::blocks));
				model.get().close();
			});
			model.set(rig.pool.allocate(60 * MIB));
			rig.pool.allocate(30 * MIB).close();
			model.set(rig.pool.allocate(60 * MIB));
			rig.pool.acquire(30 * MIB).close();
			model.set(rig.pool.allocate(60 * MIB));
			Rig.get(rig.pool.acquireAsync(30 * MIB));
			// The hook that hangs counts as having answered after a second.
			rig.tick(Duration.ofSeconds(1));
			assertRefused(Reason.LIMIT, () -> rig.pool.allocate(60 * MIB));
			assertThat(hung).hasValue(1);
		}
		finally {
			never.countDown();
		}
	}

	@ParameterizedTest
	@ValueSource(strings = { "allocate", "acquire", "acquireAsync" })
	void aHookThatWasAlreadyFinishingIsAskedAgain(String method) {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			AtomicReference<DeviceBuffer> model = new AtomicReference<>(rig.pool.allocate(60 * MIB));
			AtomicInteger calls = new AtomicInteger();
			CountDownLatch nextRequest = new CountDownLatch(1);
			rig.pools.addReclaimHook((pool, bytes) -> {
				int call = calls.incrementAndGet();
				model.get().close();
				// The first call outlives its request, until the next one has arrived.
				Rig.until(() -> call > 1 || nextRequest.getCount() == 0);
			});
			rig.pools.addReclaimHook((pool, bytes) -> {
				if (bytes == 27 * MIB) {
					nextRequest.countDown();
				}
			});
			rig.pool.acquire(30 * MIB).close();
			model.set(rig.pool.allocate(60 * MIB));
			DeviceBuffer buffer = switch (method) {
				case "allocate" -> rig.pool.allocate(31 * MIB);
				case "acquire" -> rig.pool.acquire(31 * MIB);
				default -> Rig.get(rig.pool.acquireAsync(31 * MIB));
			};
			assertThat(buffer.sizeBytes()).isEqualTo(31 * MIB);
			assertThat(calls).hasValue(2);
		}
	}

	@Test
	void aHookWithNothingToGiveIsAskedOnceForEachRequest() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			AtomicInteger calls = new AtomicInteger();
			rig.pools.addReclaimHook((pool, bytes) -> calls.incrementAndGet());
			rig.pool.allocate(60 * MIB);
			assertRefused(Reason.LIMIT, () -> rig.pool.allocate(30 * MIB));
			Rig.until(() -> calls.get() > 0);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(30 * MIB);
			Rig.until(() -> calls.get() > 1);
			for (int pass = 0; pass < 100; pass++) {
				rig.pool.allocate(256).close();
			}
			assertThat(waiter.cancel(false)).isTrue();
			assertThat(calls).hasValue(2);
		}
	}

	@Test
	void namesFragmentationAndPendingFrees() {
		PoolSettings settings = Rig.limited(64 * MIB)
			.withAllocator(AllocatorType.SEGMENTED)
			.withAcquireTimeout(TIMEOUT);
		try (Rig rig = new Rig(SimulatedDriver.create(), settings); CudaStream busy = rig.pool.createStream()) {
			rig.pool.allocate(40 * MIB).close();
			DeviceBuffer wedge = rig.pool.allocate(busy, MIB);
			assertRefused(Reason.FRAGMENTATION, () -> rig.pool.allocate(50 * MIB))
				.withMessageContaining("cuda.pool.allocator");
			SimulatedDriver.Hold kernel = rig.hold(busy);
			wedge.zero().close();
			assertTimesOut(rig, TIMEOUT, Reason.PENDING_FREES, () -> rig.pool.acquire(50 * MIB))
				.withMessageContaining("pending on the GPU");
			CompletableFuture<DeviceBuffer> patient = rig.pool.acquireAsync(busy, 50 * MIB, Duration.ofDays(1));
			kernel.close();
			assertThat(Rig.get(patient).isClosed()).isFalse();
		}
	}

	@Test
	void aWaiterNoticesWhenAnotherProcessLetsGo() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().memory(64 * MIB).build(), 64 * MIB)) {
			rig.simulator().occupy(0, 60 * MIB);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(32 * MIB);
			assertThat(waiter).isNotDone();
			rig.simulator().occupy(0, 0);
			rig.tick(Duration.ofSeconds(1));
			assertThat(Rig.get(waiter).isClosed()).isFalse();
		}
	}

	@Test
	void aRequestThatCannotFitBesideLongLivedBuffersBlocksNobody() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			DeviceBuffer weights = rig.pool.allocate(40 * MIB).markLongLived();
			CompletableFuture<DeviceBuffer> large = rig.pool.acquireAsync(32 * MIB);
			rig.pools.run((scope) -> scope.allocate(1024));
			weights.close();
			assertThat(Rig.get(large).isClosed()).isFalse();
		}
	}

	@Test
	void anotherProcessIsNotMistakenForADeadlock() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().memory(64 * MIB).build(), 64 * MIB);
				CudaScope scope = rig.pools.scope().timeout(TIMEOUT).open()) {
			scope.allocate(MIB);
			rig.simulator().occupy(0, 60 * MIB);
			assertTimesOut(rig, TIMEOUT, Reason.OTHER_PROCESS, () -> scope.allocate(32 * MIB));
		}
	}

	@Test
	void theDriversPoolRefusesWithoutWaitingForABusyStream() {
		try (Rig rig = Rig.of(SimulatedDriver.create(), Allocator.DRIVER, 80 * MIB);
				CudaStream busy = rig.pool.createStream()) {
			rig.pool.allocate(busy, 30 * MIB);
			rig.pool.allocate(busy, 30 * MIB);
			rig.hold(busy);
			assertTimesOut(rig, TIMEOUT, Reason.FRAGMENTATION, () -> rig.pool.acquire(busy, 16 * MIB, TIMEOUT));
			assertThat(rig.pool.allocate(busy, MIB).zero().isClosed()).isFalse();
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo(64 * MIB);
		}
	}

}
