package io.cudapool;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.catchThrowable;

class AsyncScopeTests {

	@OnBothDrivers
	void aRequestGivesItsResultAndLeavesNothingBehind(CudaDriver driver, TransferTests.Staging staging) {
		try (Rig rig = new Rig(driver, Rig.limited(64 * MIB),
				(shared) -> shared.pinnedLimit(MemorySize.ofBytes(staging.limit)))) {
			for (int words : new int[] { 1, 70_000, 3 << 20 }) {
				IntBuffer result = ByteBuffer.wrap(Rig.get(rig.pools.scope().reserve(4L * words).callAsync((scope) -> {
					try (DeviceBuffer buffer = scope.allocate(4L * words)) {
						Rig.delay(scope.stream(), 5);
						Rig.fill(scope.stream(), buffer, 11);
						return buffer.toByteArrayAsync();
					}
				}))).order(ByteOrder.LITTLE_ENDIAN).asIntBuffer();
				assertThat(result.equals(IntBuffer.wrap(IntStream.range(11, 11 + words).toArray()))).isTrue();
				assertThat(rig.pool.stats().usedBytes() + rig.pools.pinned().stats().usedBytes()).isZero();
			}
		}
	}

	@Test
	void thousandsWaitInOrderOnAFewThreads() {
		try (Rig rig = Rig.simulated(2 * MIB)) {
			DeviceBuffer all = rig.pool.allocate(2 * MIB);
			int threads = Thread.activeCount();
			AtomicInteger turn = new AtomicInteger();
			List<CompletableFuture<Integer>> results = Stream
				.generate(() -> rig.pools.scope()
					.reserve(2 * MIB)
					.timeout(Duration.ofDays(1))
					.callAsync((scope) -> scope.stream().whenDone().thenApply((done) -> turn.getAndIncrement())))
				.limit(2000)
				.toList();
			Rig.until(() -> rig.pool.stats().waiting() == 2000);
			assertThat(Thread.activeCount() - threads).isLessThan(30);
			all.close();
			assertThat(results).map(Rig::get).isSorted();
		}
	}

	@Test
	void callsBeyondMaxWaitersAreRefused() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(2 * MIB).withMaxWaiters(3))) {
			DeviceBuffer all = rig.pool.allocate(2 * MIB);
			List<CompletableFuture<Boolean>> results = Stream.generate(() -> needingMemory(rig)).limit(10).toList();
			results.subList(3, 10)
				.forEach((late) -> WaitingTests.assertRefused(Reason.QUEUE_FULL, () -> Rig.get(late)));
			assertThat(rig.pool.stats().waiting()).isEqualTo(3);
			all.close();
			assertThat(results.subList(0, 3)).map(Rig::get).containsOnly(true);
		}
	}

	@Test
	void aFloodThatOutrunsThePoolIsRefusedOnTheCallersThread() {
		CompletableFuture<Boolean> floodIsOver = new CompletableFuture<>();
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(2 * MIB).withMaxWaiters(3))) {
			DeviceBuffer all = rig.pool.allocate(2 * MIB);
			// No call reaches the queue until the last one has been made.
			rig.pools.engine().background.inSequence(floodIsOver::join);
			List<CompletableFuture<Boolean>> results = Stream.generate(() -> needingMemory(rig)).limit(5000).toList();
			long open = results.stream().filter((result) -> !result.isDone()).count();
			floodIsOver.complete(true);
			assertThat(open).isBetween(3L, 1100L);
			results.subList(3, 5000)
				.forEach((late) -> WaitingTests.assertRefused(Reason.QUEUE_FULL, () -> Rig.get(late)));
			all.close();
			assertThat(results.subList(0, 3)).map(Rig::get).containsOnly(true);
			assertThat(Rig.get(needingMemory(rig))).isTrue();
		}
	}

	private static CompletableFuture<Boolean> needingMemory(Rig rig) {
		return rig.pools.scope().reserve(MIB).callAsync((scope) -> CompletableFuture.completedFuture(true));
	}

	@Test
	void hundredsOfBlockedCallbacksStopNoGrantRestoreOrTimeout() {
		CompletableFuture<Boolean> unblocked = new CompletableFuture<>();
		try (Rig rig = Rig.simulated(16 * MIB); SpillGroup group = rig.pool.createSpillGroup("index")) {
			DeviceBuffer index = group.allocate(4).copyFrom(new int[] { 42 });
			assertThat(group.spill()).isTrue();
			DeviceBuffer all = rig.pool.allocate(16 * MIB);
			AtomicInteger blocked = new AtomicInteger();
			List<CompletableFuture<Boolean>> callbacks = Stream.generate(() -> rig.pools.callAsync((scope) -> {
				blocked.incrementAndGet();
				return CompletableFuture.completedFuture(unblocked.join());
			})).limit(300).toList();
			Rig.until(() -> blocked.get() == 300);
			Duration timeout = Duration.ofSeconds(1);
			WaitingTests.assertTimesOut(rig, timeout, Reason.LIMIT,
					() -> Rig.get(rig.pool.acquireAsync(rig.pool.defaultStream(), MIB, timeout)));
			CompletableFuture<byte[]> read = rig.pools.scope()
				.using(group)
				.callAsync((scope) -> index.toByteArrayAsync());
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(MIB);
			Rig.until(() -> rig.pool.stats().waiting() == 2);
			all.close();
			assertThat(Rig.get(read)).containsExactly(42, 0, 0, 0);
			Rig.get(waiter).close();
			unblocked.complete(true);
			assertThat(callbacks).map(Rig::get).containsOnly(true);
		}
		finally {
			unblocked.complete(true);
		}
	}

	@Test
	void cancellingWhileItWaitsGivesUpThePlace() {
		try (Rig rig = Rig.simulated(2 * MIB); DeviceBuffer all = rig.pool.allocate(2 * MIB)) {
			AtomicBoolean ran = new AtomicBoolean();
			CompletableFuture<Boolean> result = rig.pools.scope()
				.reserve(MIB)
				.callAsync((scope) -> CompletableFuture.completedFuture(ran.getAndSet(true)));
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			result.cancel(false);
			Rig.until(() -> rig.pool.stats().waiting() == 0 && rig.pool.engine().streams.scopes() == 0);
			assertThat(ran).isFalse();
		}
	}

	@Test
	void aCancelledScopeKeepsItsMemoryUntilItsWorkHasEnded() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			CompletableFuture<SimulatedDriver.Hold> kernel = new CompletableFuture<>();
			CompletableFuture<CudaScope> opened = new CompletableFuture<>();
			CompletableFuture<Object> result = rig.pools.callAsync((scope) -> {
				kernel.complete(rig.hold(scope.stream()));
				opened.complete(scope);
				scope.allocateZeroed(MIB);
				return new CompletableFuture<>();
			});
			Rig.until(() -> rig.pool.stats().usedBytes() == MIB);
			result.cancel(false);
			Rig.until(() -> catchThrowable(Rig.get(opened)::stream) instanceof IllegalStateException);
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(MIB);
			Rig.get(kernel).close();
			Rig.until(() -> rig.pool.stats().usedBytes() == 0);
		}
	}

	@Test
	void theTimeoutAndTenantApplyAndNothingWaitsBeyondTheReservation() {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				Rig.limited(64 * MIB)
					.withAcquireTimeout(Duration.ofDays(1))
					.withTenant("batch", MemorySize.ZERO, MemorySize.of("4MiB")))) {
			ScopeSpec batch = rig.pools.scope().tenant("batch");
			rig.pool.tenant("batch").allocate(2 * MIB);
			WaitingTests.assertTimesOut(rig, Duration.ofMinutes(1), Reason.TENANT_LIMIT,
					() -> Rig.get(batch.reserve(3 * MIB)
						.timeout(Duration.ofMinutes(1))
						.callAsync((scope) -> scope.stream().whenDone())));
			WaitingTests.assertRefused(Reason.TENANT_LIMIT,
					() -> Rig.get(batch.reserve(MIB).callAsync((scope) -> scope.allocate(3 * MIB).toByteArrayAsync())));
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(2 * MIB);
		}
	}

	@Test
	void usersCodeRunsOnTheNamedExecutorAndARejectionLeaksNothing() {
		ExecutorService executor = Executors.newSingleThreadExecutor((task) -> new Thread(task, "mine"));
		try (Rig rig = Rig.simulated(64 * MIB)) {
			ScopeSpec spec = rig.pools.scope().reserve(MIB).executor(executor);
			Function<CudaScope, CompletionStage<String>> work = (scope) -> CompletableFuture
				.completedFuture(Thread.currentThread().getName());
			assertThat(Rig.get(spec.callAsync(work))).isEqualTo("mine");
			assertThat(Rig.get(spec.executor(Runnable::run).callAsync(work))).isEqualTo("cuda-pool-callback");
			executor.shutdown();
			assertThatExceptionOfType(RejectedExecutionException.class).isThrownBy(() -> Rig.get(spec.callAsync(work)));
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@Test
	void aFaultOfItsKernelFailsTheScope() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			CompletableFuture<String> result = rig.pools.callAsync((scope) -> {
				rig.hold(scope.stream());
				Rig.delay(scope.stream(), 0);
				return CompletableFuture.completedFuture("too early");
			});
			Rig.until(() -> rig.simulator().callCount("pursueEvent") > 0);
			rig.simulator().injectStickyError(0);
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> Rig.get(result));
		}
	}

	@Test
	void everyFutureEndsWhenThePoolsClose() {
		SimulatedDriver driver = SimulatedDriver.create();
		try (Rig rig = new Rig(driver, Rig.limited(2 * MIB), (shared) -> shared.shutdownTimeout(Duration.ZERO))) {
			CudaStream stream = rig.pool.createStream();
			DeviceBuffer all = rig.pool.allocate(stream, 2 * MIB);
			rig.hold(stream);
			List<CompletableFuture<?>> futures = List.of(stream.whenDone(), all.toByteArrayAsync(),
					rig.pools.scope().reserve(MIB).callAsync((scope) -> scope.stream().whenDone()));
			rig.pools.close();
			futures.forEach((future) -> assertThatExceptionOfType(DeviceUnavailableException.class)
				.isThrownBy(() -> Rig.get(future)));
		}
	}

}
