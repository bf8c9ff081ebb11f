package io.cudapool;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatRuntimeException;
import static org.assertj.core.api.Assertions.catchThrowable;

class SpillGroupTests {

	@OnBothDrivers
	void moreGroupsThanFitKeepTheirBytesAndAddresses(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 32 * MIB).warmUp()) {
			List<Index> indexes = IntStream.range(0, 12)
				.mapToObj((i) -> Index.of(rig.pool, "index-" + i, 8 * MIB, 1000 * i))
				.toList();
			List<Long> addresses = indexes.stream().map((index) -> index.data.address()).toList();
			Rig.inThreads(4, (thread) -> {
				for (int i = 0; i < indexes.size(); i++) {
					Index index = indexes.get((i + 2 * thread) % indexes.size());
					rig.pools.scope().using(index.group).reserve(4 * MIB).run((scope) -> {
						assertThat(index.group.isResident()).isTrue();
						DeviceBuffer errors = scope.allocateZeroed(4);
						Rig.delay(scope.stream(), 2);
						Rig.check(scope.stream(), index.data, index.seed, errors);
						assertThat(Rig.word(errors)).isZero();
					});
				}
			});
			assertThat(indexes).map((index) -> index.data.address()).isEqualTo(addresses);
			assertThat(rig.pool.stats().peakReservedBytes()).isLessThanOrEqualTo(32 * MIB);
			indexes.forEach((index) -> index.group.close());
			Rig.until(() -> rig.pool.stats().usedBytes() == 0 && rig.pools.engine().spilled.usedBytes() == 0);
		}
	}

	@OnBothDrivers
	void copiesLaunchesAndGraphsBringAGroupBack(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 32 * MIB).warmUp(); CudaStream own = rig.pool.createStream()) {
			Index index = Index.of(rig.pool, "index", 4 * MIB, 7);
			try (CudaGraph graph = own.capture(() -> own.launch(Rig.INCREMENT, Rig.GRID, index.data, 1L))) {
				for (Runnable use : List.<Runnable>of(graph::launch,
						() -> own.launch(Rig.INCREMENT, Rig.GRID, index.data, 1L))) {
					assertThat(index.group.spill()).isTrue();
					use.run();
					assertThat(index.group.isResident()).isTrue();
				}
			}
			assertThat(rig.pool.spill()).isGreaterThanOrEqualTo(4 * MIB);
			assertThat(rig.pool.stats().reservedBytes()).isZero();
			assertThat(Rig.word(index.data)).isEqualTo(9);
		}
	}

	@Test
	void aGraphsCopyIsRefusedOnceItsGroupIsUnchanging() {
		try (Rig rig = Rig.simulated(32 * MIB); CudaStream own = rig.pool.createStream()) {
			SpillGroup group = rig.pool.createSpillGroup("index");
			DeviceBuffer data = group.allocate(own, 4);
			DeviceBuffer source = rig.pool.allocate(own, 4).copyFrom(new int[] { 7 });
			try (CudaGraph graph = own.capture(() -> data.copyFrom(source))) {
				graph.launch();
				group.markUnchanging();
				source.copyFrom(new int[] { 8 });
				assertThatRuntimeException().isThrownBy(graph::launch).withMessageContaining("unchanging");
			}
			assertThat(Rig.word(data)).isEqualTo(7);
		}
	}

	@Test
	void theLeastRecentlyUsedLeavesAndNoMoreThanIsNeeded() {
		try (Rig rig = Rig.simulated(32 * MIB)) {
			List<Index> indexes = indexes(rig.pool, 4);
			List.of(1, 0, 3, 2).forEach((i) -> use(rig, indexes.get(i)));
			rig.pool.allocate(12 * MIB);
			assertThat(indexes).map((index) -> index.group.isResident()).containsExactly(false, false, true, true);
		}
	}

	@Test
	void aScanOfColdGroupsLeavesTheHotOnes() {
		try (Rig rig = Rig.simulated(32 * MIB)) {
			List<Index> indexes = indexes(rig.pool, 12);
			for (int round = 0; round < 3; round++) {
				indexes.subList(0, 2).forEach((index) -> use(rig, index));
			}
			indexes.subList(2, 12).forEach((index) -> use(rig, index));
			assertThat(indexes.subList(0, 2)).allMatch((index) -> index.group.isResident());
		}
	}

	@Test
	void aGroupStaysWhileItIsHeldOrItsWorkIsQueuedAndThenServesTheWaiter() {
		try (Rig rig = Rig.simulated(8 * MIB); CudaStream stream = rig.pool.createStream()) {
			Index index = Index.of(rig.pool, "index", 8 * MIB, 1);
			CudaScope scope = rig.pools.scope().using(index.group).open();
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(MIB);
			SimulatedDriver.Hold kernel = rig.hold(stream);
			Rig.fill(stream, index.data, 5);
			scope.close();
			Rig.until(() -> rig.simulator().callCount("pursueEvent") > 3);
			assertThat(index.group.isResident()).isTrue();
			kernel.close();
			Rig.get(waiter).close();
			assertThat(Rig.word(index.data)).isEqualTo(5);
		}
	}

	@Test
	void aTenantSpillsItsOwnGroupsAndNobodySpillsAGuarantee() {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				Rig.limited(32 * MIB)
					.withAcquireTimeout(Duration.ofDays(1))
					.withTenant("gold", MemorySize.of("8MiB"), MemorySize.of("100%"))
					.withTenant("batch", MemorySize.ZERO, MemorySize.of("8MiB")))) {
			Index gold = Index.of(rig.pool.tenant("gold"), "index", 8 * MIB, 1);
			Index shared = Index.of(rig.pool, "index", 8 * MIB, 2);
			List<Index> batch = indexes(rig.pool.tenant("batch"), 2);
			assertThat(Stream.of(gold, shared, batch.get(0), batch.get(1))).map((index) -> index.group.isResident())
				.containsExactly(true, true, false, true);
			rig.pool.acquire(24 * MIB).close();
			assertThat(gold.group.isResident()).isTrue();
			rig.pool.removeTenant("batch");
			assertThat(Rig.word(batch.get(1).data)).isEqualTo(batch.get(1).seed);
		}
	}

	@Test
	void anUnchangingGroupIsCopiedOutOnceAndRefusesWrites() {
		try (Rig rig = Rig.simulated(32 * MIB)) {
			Index index = Index.of(rig.pool, "index", 8 * MIB, 3);
			index.group.markUnchanging().spill();
			use(rig, index);
			long copies = rig.simulator().callCount("copy");
			assertThat(index.group.spill()).isTrue();
			assertThat(rig.simulator().callCount("copy")).isEqualTo(copies);
			assertThatExceptionOfType(UnsupportedOperationException.class).isThrownBy(index.data::zero)
				.withMessageContaining("unchanging");
			assertThatIllegalStateException().isThrownBy(() -> index.group.allocate(1));
			assertThat(Rig.word(index.data)).isEqualTo(3);
		}
	}

	@Test
	void atTheSpillLimitAGroupIsDroppedIfItCanBeReloadedAndElseStays() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(24 * MIB),
				(shared) -> shared.spillLimit(MemorySize.ZERO))) {
			Index fixed = Index.of(rig.pool, "fixed", 8 * MIB, 1);
			Index cache = Index.of(rig.pool, "cache", 8 * MIB, 2);
			AtomicInteger reloads = new AtomicInteger();
			cache.group.markUnchanging().reloadWith(() -> {
				if (reloads.incrementAndGet() == 1) {
					throw new UncheckedIOException(new IOException("The disk is away."));
				}
				cache.data.copyFrom(new int[] { 42 });
			});
			rig.pool.allocate(16 * MIB).close();
			assertThat(rig.pool.stats().spillGroups()).map(SpillGroupStats::place)
				.containsExactly(SpillGroupStats.Place.DEVICE, SpillGroupStats.Place.DROPPED);
			assertThatExceptionOfType(UncheckedIOException.class).isThrownBy(() -> use(rig, cache));
			assertThat(Rig.word(cache.data)).isEqualTo(42);
			CompletableFuture<DeviceBuffer> hopeless = rig.pool.acquireAsync(20 * MIB);
			rig.pool.acquire(MIB).close();
			assertThat(hopeless).isNotDone();
			assertThat(Rig.word(fixed.data)).isOne();
		}
	}

	@Test
	void aCheckedExceptionFromAReloadFunctionLeavesTheGroupDropped() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(8 * MIB),
				(shared) -> shared.spillLimit(MemorySize.ZERO))) {
			Index index = Index.of(rig.pool, "index", MIB, 1);
			IOException cause = new IOException("The disk is away.");
			index.group.reloadWith(() -> throwUndeclared(cause)).spill();
			assertThatIllegalStateException().isThrownBy(() -> Rig.word(index.data)).withCause(cause);
			assertThat(index.group.isResident()).isFalse();
		}
	}

	@Test
	void closingAGroupClosesEvenItsEmptyBuffers() {
		try (Rig rig = Rig.simulated(8 * MIB)) {
			SpillGroup group = rig.pool.createSpillGroup("index");
			List<DeviceBuffer> buffers = List.of(group.allocate(0), group.allocate(1), group.allocate(0));
			group.close();
			assertThat(buffers).allMatch(DeviceBuffer::isClosed);
		}
	}

	@Test
	void aFailedMoveLosesNothingAndItsRequestGetsTheCause() {
		try (Rig rig = Rig.simulated(8 * MIB)) {
			Index index = Index.of(rig.pool, "index", 8 * MIB, 6);
			rig.simulator().failNext("copy", 999);
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> rig.pool.acquire(MIB));
			rig.pool.acquire(MIB).close();
			rig.simulator().failNext("map", 999);
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> use(rig, index));
			assertThat(rig.pool.stats().usedBytes()).isZero();
			assertThat(Rig.word(index.data)).isEqualTo(6);
		}
	}

	@Test
	void scopesThatEachNeedMostOfThePoolAllFinish() {
		try (Rig rig = Rig.simulated(24 * MIB)) {
			List<Index> indexes = indexes(rig.pool, 5);
			List<CompletableFuture<byte[]>> results = IntStream.range(0, 20)
				.mapToObj((i) -> rig.pools.scope()
					.using(indexes.get(i % 5).group, indexes.get((i + 2) % 5).group)
					.reserve(4 * MIB)
					.callAsync((scope) -> indexes.get(i % 5).data.slice(0, 1).toByteArrayAsync()))
				.toList();
			for (int i = 0; i < results.size(); i++) {
				assertThat(Rig.get(results.get(i))).containsExactly(indexes.get(i % 5).seed);
			}
			WaitingTests.assertRefused(Reason.TOO_LARGE,
					() -> rig.pools.scope()
						.using(indexes.stream().map(Index::group).toArray(SpillGroup[]::new))
						.open());
		}
	}

	@Test
	void aLowerLimitADrainAndIdlenessSendGroupsOff() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(32 * MIB),
				(shared) -> shared.spillIdle(Duration.ofMinutes(1)))) {
			List<Index> indexes = indexes(rig.pool, 3);
			rig.pool.setLimit(MemorySize.of("16MiB"));
			Rig.until(() -> rig.pool.stats().reservedBytes() == 16 * MIB);
			rig.tick(Duration.ofSeconds(50));
			use(rig, indexes.get(2));
			rig.tick(Duration.ofSeconds(20));
			Rig.until(() -> rig.pool.stats().reservedBytes() == 8 * MIB);
			assertThat(indexes.get(2).group.isResident()).isTrue();
			rig.pool.drain();
			Rig.until(() -> rig.pool.stats().reservedBytes() == 0);
		}
	}

	@Test
	void theSimulatorReportsARawAccessToSpilledMemory() {
		SimulatedDriver driver = SimulatedDriver.create();
		try (CudaPools pools = CudaPools.create(driver)) {
			Index index = Index.of(pools.require(0), "index", MIB, 1);
			index.group.spill();
			assertThat(catchThrowable(
					() -> pools.run((scope) -> scope.launch(Rig.FILL, Rig.GRID, index.data.address(), 1L, 0))))
				.isNotNull();
			assertThat(driver.violations()).isNotEmpty();
		}
	}

	@Test
	void groupsNeedThePagedAllocatorAndANameOfTheirOwn() {
		try (Rig rig = Rig.of(SimulatedDriver.create(), Allocator.SEGMENTED, 32 * MIB);
				Rig paged = Rig.simulated(32 * MIB)) {
			assertThatExceptionOfType(UnsupportedOperationException.class)
				.isThrownBy(() -> rig.pool.createSpillGroup("index"))
				.withMessageContaining("cuda.pool.allocator");
			paged.pool.createSpillGroup("index");
			assertThatIllegalArgumentException().isThrownBy(() -> paged.pool.createSpillGroup("index"));
		}
	}

	/** Throws as Kotlin code may. */
	@SuppressWarnings("unchecked")
	private static <T extends Throwable> void throwUndeclared(Throwable failure) throws T {
		throw (T) failure;
	}

	private static void use(Rig rig, Index index) {
		rig.pools.scope().using(index.group).run((scope) -> assertThat(index.group.isResident()).isTrue());
	}

	private static List<Index> indexes(DeviceAllocator owner, int count) {
		return IntStream.range(0, count).mapToObj((i) -> Index.of(owner, "index-" + i, 8 * MIB, i + 1)).toList();
	}

	private record Index(SpillGroup group, DeviceBuffer data, int seed) {

		static Index of(DeviceAllocator owner, String name, long bytes, int seed) {
			SpillGroup group = owner.createSpillGroup(name);
			DeviceBuffer data = group.allocate(bytes);
			Rig.fill(data.stream(), data, seed);
			data.stream().synchronize();
			return new Index(group, data, seed);
		}

	}

}
