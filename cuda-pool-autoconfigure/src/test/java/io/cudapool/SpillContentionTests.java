package io.cudapool;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

/**
 * Spill groups beside other requests, and beside whatever may happen during a move.
 */
class SpillContentionTests {

	private static final long PAGE = 2 * MIB;

	private final SimulatedDriver simulator = SimulatedDriver.create();

	private final AtomicInteger stalled = new AtomicInteger();

	private volatile CompletableFuture<Boolean> gate = CompletableFuture.completedFuture(true);

	private volatile String gatedCall = "";

	private final CudaDriver driver = DriverProxy.filtering(this.simulator, (call) -> {
		if (call.equals(this.gatedCall) && Thread.currentThread().getName().startsWith("cuda-pool-mover")) {
			this.stalled.incrementAndGet();
			Rig.get(this.gate);
		}
		return true;
	});

	@Test
	void aWaiterTakesAnIdleGroupRatherThanWaitForAnOlderOnesWork() {
		try (Rig rig = patient(this.simulator, 2 * PAGE); CudaStream stream = rig.pool.createStream()) {
			Index busy = Index.of(rig.pool, "busy", 1);
			Index idle = Index.of(rig.pool, "idle", 2);
			try (SimulatedDriver.Hold kernel = rig.hold(stream)) {
				Rig.fill(stream, busy.data, 1);
				use(rig, idle);
				Rig.get(rig.pool.acquireAsync(PAGE)).close();
				assertThat(busy.group.isResident()).isTrue();
			}
		}
	}

	@Test
	void scopesThatOverlapOnAGroupDoNotStarveAWaiter() {
		try (Rig rig = patient(this.simulator, PAGE)) {
			Index hot = Index.of(rig.pool, "hot", 1);
			Holder[] last = { new Holder(rig, hot) };
			Rig.get(last[0].entered);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(PAGE);
			// Each scope ends only when the next holds the group, or has had to queue.
			Rig.until(() -> {
				rig.tick(Duration.ofMillis(100));
				Holder next = new Holder(rig, hot);
				Rig.until(() -> next.entered.isDone() || rig.pool.stats().waiting() > 1);
				last[0].end();
				last[0] = next;
				return waiter.isDone() || !next.entered.isDone();
			});
			Rig.get(waiter).close();
			last[0].end();
		}
	}

	@Test
	void aScopeThatHoldsAGroupMayNestAnotherBesideAnOverdueWaiter() {
		try (Rig rig = patient(this.simulator, PAGE)) {
			Index hot = Index.of(rig.pool, "hot", 1);
			CudaScope outer = rig.pools.scope().using(hot.group).open();
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(PAGE);
			rig.tick(Duration.ofMillis(300));
			use(rig, hot);
			hot.check();
			assertThat(waiter).isNotDone();
			outer.close();
			Rig.get(waiter).close();
		}
	}

	@Test
	void requestsThatShareARestoreMakeRoomOnce() {
		try (Rig rig = patient(this.driver, 3 * PAGE)) {
			List<Index> indexes = indexes(rig.pool, 4);
			Rig.until(() -> rig.pool.engine().groups.evictions.leavingBytes() == 0);
			long spills = rig.pool.engine().groups.spills().moves();
			stall("unmap");
			List<Holder> holders = IntStream.range(0, 3).mapToObj((i) -> new Holder(rig, indexes.get(0))).toList();
			Rig.until(() -> rig.pool.stats().waiting() == 3);
			this.gate.complete(true);
			holders.forEach(Holder::end);
			Rig.until(() -> rig.pool.engine().groups.evictions.leavingBytes() == 0);
			assertThat(rig.pool.engine().groups.spills().moves() - spills).isOne();
		}
	}

	@Test
	void aGroupIsShownAsGoneOnceAWaiterHasItsMemory() {
		AtomicInteger unmaps = new AtomicInteger();
		CompletableFuture<Boolean> secondUnmap = new CompletableFuture<>();
		CudaDriver slow = DriverProxy.filtering(this.simulator,
				(call) -> !call.equals("unmap") || !Thread.currentThread().getName().startsWith("cuda-pool-mover")
						|| unmaps.incrementAndGet() == 1 || Rig.get(secondUnmap));
		try (Rig rig = patient(slow, 2 * PAGE)) {
			SpillGroup group = rig.pool.createSpillGroup("index");
			group.allocate(PAGE);
			group.allocate(PAGE);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(PAGE);
			try {
				Rig.until(() -> unmaps.get() == 2);
				Rig.get(waiter).close();
				assertThat(rig.pool.stats().spillGroups()).map(SpillGroupStats::place)
					.containsExactly(SpillGroupStats.Place.HOST);
			}
			finally {
				secondUnmap.complete(true);
			}
			Rig.until(() -> rig.pool.engine().groups.evictions.leavingBytes() == 0);
		}
	}

	@Test
	void aRequestThatFitsPassesOneThatOnlyWaitsForASpill() {
		try (Rig rig = patient(this.driver, 6 * PAGE)) {
			rig.pool.createSpillGroup("large").allocate(4 * PAGE);
			stall("copy");
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(4 * PAGE);
			Rig.until(() -> this.stalled.get() > 0);
			rig.pools.run((scope) -> scope.allocate(1000));
			assertThat(waiter).isNotDone();
			this.gate.complete(true);
			Rig.get(waiter).close();
		}
	}

	@Test
	void launchesThatTakeTwoGroupsInOppositeOrdersFinish() {
		try (Rig rig = patient(this.simulator, 2 * PAGE)) {
			List<Index> indexes = indexes(rig.pool, 4);
			Rig.inThreads(4, (thread) -> {
				try (CudaStream stream = rig.pool.createStream()) {
					Index one = indexes.get(thread);
					for (int i = 0; i < 8; i++) {
						Rig.check(stream, one.data, one.seed, indexes.get((thread + 1 + i % 3) % 4).data);
					}
					stream.synchronize();
				}
			});
			indexes.forEach(Index::check);
		}
	}

	@Test
	void aLaunchOnGroupsThatCannotFitTogetherIsRefusedAndHoldsNone() {
		try (Rig rig = patient(this.simulator, PAGE)) {
			List<Index> indexes = indexes(rig.pool, 2);
			WaitingTests.assertRefused(Reason.TOO_LARGE,
					() -> Rig.check(rig.pool.defaultStream(), indexes.get(1).data, 2, indexes.get(0).data));
			indexes.forEach(Index::check);
		}
	}

	@Test
	void anAllocationWaitsForTheLastWorkOfAClosedGroup() {
		try (Rig rig = patient(this.simulator, PAGE); CudaStream stream = rig.pool.createStream()) {
			Index index = Index.of(rig.pool, "index", 1);
			SimulatedDriver.Hold kernel = rig.hold(stream);
			Rig.fill(stream, index.data, 2);
			index.group.close();
			CompletableFuture<DeviceBuffer> next = Rig.inThread(() -> rig.pool.allocate(PAGE));
			Rig.until(() -> next.isDone() || rig.pool.engine().waiters.count() > 0);
			kernel.close();
			Rig.get(next).close();
		}
	}

	@Test
	void aWriteThatWasAcceptedBeforeTheGroupBecameUnchangingIsKept() {
		try (Rig rig = patient(this.driver, PAGE)) {
			Index index = Index.of(rig.pool, "index", 1);
			index.group.spill();
			stall("map");
			CompletableFuture<DeviceBuffer> write = Rig.inThread(() -> index.data.copyFrom(new int[] { 9 }));
			CompletableFuture<DeviceBuffer> growth = Rig.inThread(() -> index.group.allocate(4));
			Rig.until(() -> this.stalled.get() > 0);
			index.group.markUnchanging();
			this.gate.complete(true);
			Rig.get(write);
			assertThat(catchThrowable(() -> Rig.get(growth))).hasMessageContaining("unchanging");
			assertThat(index.group.spill()).isTrue();
			assertThat(Rig.word(index.data)).isEqualTo(9);
		}
	}

	@Test
	void aReloadFunctionMayWaitForMemoryAheadOfThoseThatWaitForItsGroup() {
		try (Rig rig = new Rig(this.simulator, patience(2 * PAGE), (shared) -> shared.spillLimit(MemorySize.ZERO))) {
			Index cache = Index.of(rig.pool, "cache", 1);
			DeviceBuffer other = rig.pool.allocate(PAGE);
			CompletableFuture<CompletableFuture<DeviceBuffer>> whole = new CompletableFuture<>();
			cache.group.reloadWith(() -> {
				whole.complete(rig.pool.acquireAsync(2 * PAGE));
				rig.pools.scope().using(cache.group).reserve(MIB).run((scope) -> cache.data.copyFrom(new int[] { 1 }));
			}).spill();
			CompletableFuture<Integer> word = Rig.inThread(() -> Rig.word(cache.data));
			Rig.until(() -> rig.pool.stats().waiting() == 2);
			other.close();
			assertThat(Rig.get(word)).isOne();
			Rig.get(Rig.get(whole)).close();
		}
	}

	@Test
	void aLoweredLimitSparesGuaranteesAndATenantsOwnSendsItsGroupsOff() {
		try (Rig rig = new Rig(this.simulator,
				patience(4 * PAGE).withTenant("gold", MemorySize.ofBytes(PAGE), MemorySize.of("100%")))) {
			Index gold = Index.of(rig.pool.tenant("gold"), "gold", 1);
			Index shared = Index.of(rig.pool, "shared", 2);
			rig.pool.setLimit(MemorySize.ofBytes(PAGE));
			Rig.until(() -> rig.pool.stats().usedBytes() == PAGE);
			assertThat(List.of(gold.group.isResident(), shared.group.isResident())).containsExactly(true, false);
			rig.pool.setTenant("gold", MemorySize.ZERO, MemorySize.ofBytes(MIB));
			rig.tick(Duration.ofSeconds(1));
			Rig.until(() -> rig.pool.stats().usedBytes() == 0);
		}
	}

	@Test
	void aDrainTriesAFailedSpillAgainOnlyAfterAWhile() {
		AtomicBoolean broken = new AtomicBoolean();
		AtomicInteger tries = new AtomicInteger();
		try (Rig rig = patient(DriverProxy.filtering(this.simulator, (call) -> {
			if (call.equals("allocatePinned") && broken.get()) {
				tries.incrementAndGet();
				throw new CudaDriverException(call, 2, "injected fault");
			}
			return true;
		}), PAGE)) {
			Index index = Index.of(rig.pool, "index", 1);
			broken.set(true);
			rig.pool.drain();
			Rig.until(() -> tries.get() > 0 && index.group.isResident());
			rig.tick(Duration.ZERO);
			assertThat(index.group.isResident()).isTrue();
			assertThat(tries).hasValue(1);
			broken.set(false);
			rig.tick(Duration.ofSeconds(1));
			Rig.until(() -> rig.pool.stats().usedBytes() == 0);
		}
	}

	@Test
	void hostRoomThatAnotherDeviceGivesBackServesAWaiter() {
		try (Rig rig = new Rig(SimulatedDriver.builder().devices(2).build(), patience(PAGE),
				(shared) -> shared.spillLimit(MemorySize.ofBytes(PAGE)))) {
			Index far = Index.of(rig.pools.require(1), "far", 1);
			far.group.spill();
			Index.of(rig.pool, "near", 2);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(PAGE);
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			far.group.close();
			Rig.get(waiter).close();
		}
	}

	@ParameterizedTest
	@ValueSource(strings = { "copy", "map" })
	void shutdownDuringAMoveEndsItsRequestAndFreesEverything(String call) {
		try (Rig rig = patient(this.driver, PAGE)) {
			List<Index> indexes = indexes(rig.pool, 2);
			stall(call);
			CompletableFuture<Integer> word = Rig.inThread(() -> Rig.word(indexes.get(0).data));
			Rig.until(() -> this.stalled.get() > 0);
			CompletableFuture<Boolean> closing = Rig.inThread(() -> {
				rig.pools.close();
				return true;
			});
			// Before the move goes on, which might otherwise still serve the request.
			Throwable failure = catchThrowable(() -> Rig.get(word));
			this.gate.complete(true);
			Rig.get(closing);
			assertThat(failure).isInstanceOf(DeviceUnavailableException.class);
		}
		assertThat(this.simulator.violations()).isEmpty();
		assertThat(this.simulator.allocatedBytes(0) + this.simulator.pinnedBytes()).isZero();
	}

	/** {@code -Dspill.seeds} sets how many runs there are. */
	@Test
	void cancellingInterruptingAndClosingAtRandomLosesAndLeaksNothing() {
		for (int seed = 0; seed < Integer.getInteger("spill.seeds", 3); seed++) {
			long first = 100L * seed;
			try (Rig rig = new Rig(SimulatedDriver.create(),
					patience(5 * PAGE).withTenant("a", MemorySize.ZERO, MemorySize.ofBytes(3 * PAGE)))) {
				List<Index> indexes = new ArrayList<>(indexes(rig.pool, 5));
				indexes.addAll(indexes(rig.pool.tenant("a"), 4));
				indexes.get(0).group.markUnchanging();
				CompletableFuture<Boolean> work = Rig.inThread(() -> {
					Rig.inThreads(5, (thread) -> {
						Random random = new Random(first + thread);
						for (int step = 0; step < 25; step++) {
							disturb(rig, indexes, random, thread + "-" + step);
						}
					});
					return true;
				});
				// The clock runs, so that the short timeouts end.
				Rig.until(() -> {
					rig.tick(Duration.ofNanos(200_000));
					return work.isDone();
				});
				Rig.get(work);
				rig.pool.removeTenant("a");
				indexes.forEach(Index::check);
				Rig.until(() -> {
					rig.pool.spill();
					return rig.pool.stats().usedBytes() == 0;
				});
				indexes.forEach((index) -> index.group.close());
				Rig.until(() -> rig.pools.engine().spilled.usedBytes() == 0);
			}
		}
	}

	private static void disturb(Rig rig, List<Index> indexes, Random random, String name) {
		Index one = indexes.get(random.nextInt(indexes.size()));
		Index two = indexes.get(random.nextInt(indexes.size()));
		ScopeSpec both = rig.pools.scope().using(one.group, two.group).reserve(random.nextInt(2) * PAGE);
		switch (random.nextInt(8)) {
			case 0 -> both.callAsync((scope) -> one.data.toByteArrayAsync()).cancel(false);
			case 1 -> assertEndsOrThrows(CudaOutOfMemoryException.class,
					() -> both.timeout(Duration.ofMillis(random.nextInt(3))).run((scope) -> two.check()));
			case 2 -> {
				Thread.currentThread().interrupt();
				assertEndsOrThrows(WaitInterruptedException.class, () -> both.run((scope) -> two.check()));
				Thread.interrupted();
			}
			case 3 -> {
				Index brief = Index.of(rig.pool, name, 7);
				brief.group.spill();
				CompletableFuture<byte[]> read = rig.pools.scope()
					.using(brief.group, one.group)
					.callAsync((scope) -> brief.data.toByteArrayAsync());
				brief.group.close();
				assertEndsOrThrows(IllegalStateException.class, () -> Rig.get(read));
			}
			case 4 -> rig.pool.acquire(random.nextInt(1, 5) * PAGE).close();
			case 5 -> one.check();
			default -> both.run((scope) -> List.of(one, two).forEach(Index::check));
		}
	}

	private static void assertEndsOrThrows(Class<? extends RuntimeException> allowed, Runnable action) {
		try {
			action.run();
		}
		catch (RuntimeException ex) {
			if (!allowed.isInstance(ex)) {
				throw ex;
			}
		}
	}

	/** Stops the pool's movers at a driver call, until the gate is completed. */
	private void stall(String call) {
		this.gate = new CompletableFuture<>();
		this.gatedCall = call;
	}

	private static PoolSettings patience(long limit) {
		return Rig.limited(limit).withAcquireTimeout(Duration.ofSeconds(30));
	}

	private static Rig patient(CudaDriver driver, long limit) {
		return new Rig(driver, patience(limit));
	}

	private static void use(Rig rig, Index index) {
		rig.pools.scope().using(index.group).run((scope) -> assertThat(index.group.isResident()).isTrue());
	}

	private static List<Index> indexes(DeviceAllocator owner, int count) {
		return IntStream.range(0, count).mapToObj((i) -> Index.of(owner, "index-" + i, i + 1)).toList();
	}

	/** A group of one page. */
	private record Index(SpillGroup group, DeviceBuffer data, int seed) {
		static Index of(DeviceAllocator owner, String name, int seed) {
			SpillGroup group = owner.createSpillGroup(name);
			DeviceBuffer data = group.allocate(256);
			Rig.fill(data.stream(), data, seed);
			data.stream().synchronize();
			return new Index(group, data, seed);
		}

		void check() {
			assertThat(Rig.word(this.data)).isEqualTo(this.seed);
		}

	}

	/** An asynchronous scope that holds a group until it is ended. */
	private static final class Holder {

		private final CompletableFuture<Boolean> entered = new CompletableFuture<>();

		private final CompletableFuture<Boolean> work = new CompletableFuture<>();

		private final CompletableFuture<Boolean> ended;

		Holder(Rig rig, Index index) {
			this.ended = rig.pools.scope().using(index.group).callAsync((scope) -> {
				this.entered.complete(true);
				return this.work;
			});
		}

		void end() {
			this.work.complete(true);
			Rig.get(this.ended);
		}

	}

}
