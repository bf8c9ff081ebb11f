package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.support.Allocator;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.WaitingTests.assertRefused;
import static io.cudapool.WaitingTests.assertTimesOut;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * The caller's timeout bounds the whole wait. The pool's own is a day, and the GPU work
 * is stalled, so a call that waits for either hangs its test.
 */
class WaitTimeoutTests {

	private final PoolSettings settings = Rig.limited(96 * MIB).withAcquireTimeout(Duration.ofDays(1));

	@ParameterizedTest
	@EnumSource(names = { "SEGMENTED", "DRIVER" })
	void everyWayToWaitGivesUpOnPendingWorkInItsOwnTime(Allocator allocator) {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings.withAllocator(allocator.type()))) {
			fillWithPendingFrees(rig);
			CudaStream stream = rig.pool.createStream();
			for (Duration timeout : List.of(Duration.ZERO, Duration.ofMinutes(1))) {
				ScopeSpec spec = rig.pools.scope().timeout(timeout);
				List<Callable<?>> ways = List.of(() -> rig.pool.acquire(stream, 64 * MIB, timeout),
						() -> Rig.get(rig.pool.acquireAsync(stream, 64 * MIB, timeout)),
						() -> spec.call((scope) -> scope.allocate(64 * MIB)), () -> spec.reserve(64 * MIB).open());
				ways.forEach((way) -> assertTimesOut(rig, timeout, Reason.PENDING_FREES, way));
			}
		}
	}

	@ParameterizedTest
	@EnumSource(names = { "SEGMENTED", "DRIVER" })
	void acquireAsyncReturnsWhileTheWorkIsPendingAndIsServedAfterIt(Allocator allocator) {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings.withAllocator(allocator.type()))) {
			SimulatedDriver.Hold kernel = fillWithPendingFrees(rig);
			CudaStream stream = rig.pool.createStream();
			CompletableFuture<DeviceBuffer> waiter = Rig
				.get(Rig.inThread(() -> rig.pool.acquireAsync(stream, 64 * MIB)));
			assertThat(waiter).isNotDone();
			kernel.close();
			assertThat(Rig.get(waiter).isClosed()).isFalse();
		}
	}

	@ParameterizedTest
	@EnumSource(names = { "SEGMENTED", "DRIVER" })
	void allocateGivesUpOnWorkThatNeverEnds(Allocator allocator) {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				this.settings.withAllocator(allocator.type()).withAcquireTimeout(Duration.ZERO))) {
			fillWithPendingFrees(rig);
			CudaStream stream = rig.pool.createStream();
			assertTimesOut(rig, Duration.ofSeconds(1), Reason.PENDING_FREES, () -> rig.pool.allocate(stream, 64 * MIB));
		}
	}

	@ParameterizedTest
	@EnumSource(names = { "SEGMENTED", "DRIVER" })
	void tryAllocateWaitsForPendingWorkThatMakesRoom(Allocator allocator) {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings.withAllocator(allocator.type()))) {
			// The simulator runs the work only if the pool waits for it.
			fillWithPendingFrees(rig).close();
			assertThat(Rig.get(Rig.inThread(() -> rig.pool.tryAllocate(rig.pool.createStream(), 64 * MIB))))
				.isPresent();
		}
	}

	@Test
	void thePagedAllocatorLeavesTheWaitForPendingWorkToTheGpu() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			SimulatedDriver.Hold kernel = fillWithPendingFrees(rig);
			DeviceBuffer buffer = Rig
				.get(Rig.inThread(() -> rig.pool.acquire(rig.pool.createStream(), 64 * MIB, Duration.ZERO).zero()));
			kernel.close();
			assertThat(Rig.word(buffer)).isZero();
		}
	}

	@Test
	void withZeroItStartsTheHooksAndDoesNotWaitForThem() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			DeviceBuffer cache = rig.pool.allocate(96 * MIB);
			CompletableFuture<Boolean> returned = new CompletableFuture<>();
			rig.pools.addReclaimHook((pool, bytes) -> {
				Rig.get(returned);
				cache.close();
			});
			assertRefused(Reason.LIMIT, () -> rig.pool.acquire(rig.pool.defaultStream(), MIB, Duration.ZERO));
			returned.complete(true);
			Rig.until(cache::isClosed);
		}
	}

	@Test
	void acquireAsyncDoesNotWaitForAHook() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			DeviceBuffer cache = rig.pool.allocate(96 * MIB);
			CompletableFuture<Boolean> returned = new CompletableFuture<>();
			rig.pools.addReclaimHook((pool, bytes) -> {
				Rig.get(returned);
				cache.close();
			});
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(MIB);
			assertThat(waiter).isNotDone();
			returned.complete(true);
			assertThat(Rig.get(waiter).isClosed()).isFalse();
		}
	}

	@Test
	void withZeroItDoesNotOvertakeAWaiterThoughAllocateDoes() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			rig.pool.allocate(32 * MIB);
			CompletableFuture<DeviceBuffer> large = rig.pool.acquireAsync(96 * MIB);
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> rig.pool.acquire(rig.pool.defaultStream(), MIB, Duration.ZERO));
			assertThat(rig.pool.tryAllocate(MIB)).isPresent();
			large.cancel(false);
			assertThat(rig.pool.acquire(rig.pool.defaultStream(), MIB, Duration.ZERO).isClosed()).isFalse();
		}
	}

	/**
	 * Leaves 32 MiB open, between two closed buffers of that size which a stalled stream
	 * still uses.
	 */
	static SimulatedDriver.Hold fillWithPendingFrees(Rig rig) {
		CudaStream busy = rig.pool.createStream();
		DeviceBuffer first = rig.pool.allocate(busy, 32 * MIB);
		rig.pool.allocate(busy, 32 * MIB);
		DeviceBuffer last = rig.pool.allocate(busy, 32 * MIB);
		SimulatedDriver.Hold kernel = rig.hold(busy);
		first.zero().close();
		last.zero().close();
		return kernel;
	}

}
