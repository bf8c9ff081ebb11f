package io.cudapool;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.WaitingTests.assertRefused;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * Requests here would wait for a day, so a deadlock that is not found hangs its test.
 */
class ScopeDeadlockTests {

	private final PoolSettings settings = Rig.limited(64 * MIB).withAcquireTimeout(Duration.ofDays(1));

	@Test
	void aRequestInsideAScopePassesAWaiterThatNeedsTheScopesMemory() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			CompletableFuture<DeviceBuffer> large = Rig.get(Rig.inThread(() -> rig.pools.call((outer) -> {
				outer.allocate(32 * MIB);
				CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(48 * MIB);
				rig.pools.run((inner) -> inner.allocate(MIB));
				rig.pool.acquire(MIB).close();
				assertThat(waiter).isNotDone();
				return waiter;
			})));
			assertThat(Rig.get(large).isClosed()).isFalse();
		}
	}

	@Test
	void aRequestThatNeedsTheMemoryOfItsOwnThreadsScopeFails() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			Rig.inThreads(1, (thread) -> rig.pools.run((outer) -> {
				outer.allocate(40 * MIB);
				assertRefused(Reason.DEADLOCK, () -> rig.pools.run((inner) -> inner.allocate(40 * MIB)));
				assertRefused(Reason.DEADLOCK, () -> rig.pool.acquire(40 * MIB));
			}));
		}
	}

	@Test
	void anAsynchronousRequestIsNoDeadlockSinceItsThreadGoesOn() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			CompletableFuture<DeviceBuffer> later = rig.pools.call((scope) -> {
				scope.allocate(40 * MIB);
				CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(40 * MIB);
				rig.tick(Duration.ofSeconds(2));
				return waiter;
			});
			assertThat(Rig.get(later).isClosed()).isFalse();
		}
	}

	@Test
	void ofTwoThreadsThatWaitInNestedScopesOneFails() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			CompletableFuture<Integer> victims = Rig.inThread(() -> victimsOfTwo(rig.pools.scope(), 24 * MIB, () -> {
			}, (outer) -> rig.pools.run((inner) -> inner.allocate(24 * MIB))));
			Rig.until(() -> rig.pool.stats().waiting() == 2);
			rig.tick(Duration.ofSeconds(1));
			assertThat(Rig.get(victims)).isOne();
		}
	}

	@Test
	void aScopeThatWasHandedOverCountsForTheThreadThatUsedItLast() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			CompletableFuture<CudaScope> opened = new CompletableFuture<>();
			CompletableFuture<Boolean> takenOver = new CompletableFuture<>();
			CompletableFuture<DeviceBuffer> opener = Rig.inThread(() -> {
				CudaScope scope = rig.pools.scope().open();
				scope.allocate(40 * MIB);
				opened.complete(scope);
				Rig.get(takenOver);
				return rig.pool.acquire(40 * MIB);
			});
			Rig.inThreads(1, (thread) -> {
				try (CudaScope scope = Rig.get(opened)) {
					scope.allocate(MIB);
					// A scope that its user closes may yet be handed on, so it gets a
					// grace.
					CompletableFuture<?> grace = Rig.inThread(() -> {
						Rig.until(() -> rig.pool.stats().waiting() == 1);
						rig.tick(Duration.ofSeconds(1));
						return null;
					});
					assertRefused(Reason.DEADLOCK, () -> rig.pool.acquire(40 * MIB));
					Rig.get(grace);
					takenOver.complete(true);
					Rig.until(() -> rig.pool.stats().waiting() == 1 || opener.isDone());
					rig.tick(Duration.ofSeconds(2));
				}
			});
			assertThat(Rig.get(opener).isClosed()).isFalse();
		}
	}

	@Test
	void aDeadlockUnderATenantsLimitIsFoundBesideLongLivedAndOtherBuffers() {
		PoolSettings budgeted = this.settings.withLimit(256 * MIB)
			.withTenant("batch", MemorySize.ZERO, MemorySize.of("64MiB"));
		try (Rig rig = new Rig(SimulatedDriver.create(), budgeted)) {
			rig.pool.tenant("batch").allocate(16 * MIB).markLongLived();
			// Closing this one would not help the tenant.
			rig.pool.allocate(32 * MIB);
			assertThat(victimsOfTwo(rig.pools.scope().tenant("batch"), 20 * MIB, () -> {
			}, (scope) -> scope.allocate(20 * MIB))).isOne();
		}
	}

	@ParameterizedTest
	@EnumSource
	void aDeadlockIsFoundWhereTheCardGivesLessThanTheLimit(CardBound bound) {
		try (Rig rig = bound.rig()) {
			assertThat(victimsOfTwo(rig.pools.scope(), 40 * MIB, () -> {
			}, (scope) -> scope.allocate(30 * MIB))).isOne();
		}
	}

	@Test
	void aDeadlockIsFoundWhileSomeHookIsAlwaysRunning() {
		ScheduledExecutorService arrivals = Executors.newSingleThreadScheduledExecutor();
		try (CudaPools pools = CudaPools.builder(SimulatedDriver.create()).build()) {
			DevicePool pool = pools.addDevice(0, this.settings);
			for (long millis : new long[] { 130, 200, 310 }) {
				pools.addReclaimHook((device, bytes) -> LockSupport.parkNanos(millis * 1_000_000));
			}
			Runnable load = () -> arrivals.scheduleWithFixedDelay(
					() -> pool.acquireAsync(MIB).thenAccept(DeviceBuffer::close), 0, 20, TimeUnit.MILLISECONDS);
			assertThat(victimsOfTwo(pools.scope(), 32 * MIB, load, (scope) -> scope.allocate(16 * MIB))).isOne();
		}
		finally {
			arrivals.shutdownNow();
		}
	}

	@Test
	void aDeadlockIsFoundBesideAHookThatNeverReturns() {
		CompletableFuture<Void> end = new CompletableFuture<>();
		try (CudaPools pools = CudaPools.builder(SimulatedDriver.create()).build()) {
			pools.addDevice(0, this.settings);
			pools.addReclaimHook((device, bytes) -> end.join());
			assertThat(victimsOfTwo(pools.scope(), 32 * MIB, () -> {
			}, (scope) -> scope.allocate(16 * MIB))).isOne();
		}
		finally {
			end.complete(null);
		}
	}

	@Test
	void aHookThatMakesRoomSparesTheVictim() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			DeviceBuffer cache = rig.pool.allocate(24 * MIB).markLongLived();
			rig.pools.addReclaimHook((pool, bytes) -> cache.close());
			assertThat(victimsOfTwo(rig.pools.scope(), 20 * MIB, () -> {
			}, (scope) -> scope.allocate(20 * MIB))).isZero();
		}
	}

	/** Two scopes take some bytes each, and go on only when both have them. */
	private static int victimsOfTwo(ScopeSpec spec, long bytes, Runnable between, Consumer<CudaScope> next) {
		CyclicBarrier both = new CyclicBarrier(2, between);
		AtomicInteger victims = new AtomicInteger();
		Rig.inThreads(2, (thread) -> {
			try (CudaScope scope = spec.open()) {
				scope.allocate(bytes);
				Rig.get(Rig.inThread(both::await));
				next.accept(scope);
			}
			catch (CudaOutOfMemoryException ex) {
				assertThat(ex.reason()).as(ex.getMessage()).isEqualTo(Reason.DEADLOCK);
				victims.incrementAndGet();
			}
		});
		return victims.get();
	}

}
