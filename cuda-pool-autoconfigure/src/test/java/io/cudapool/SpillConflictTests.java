package io.cudapool;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

/**
 * Requests for spill groups that stand in each other's way, or that cannot be served.
 */
class SpillConflictTests {

	private static final long PAGE = 2 * MIB;

	private static final Duration TIMEOUT = Duration.ofSeconds(20);

	private final AtomicInteger names = new AtomicInteger();

	@Test
	void holdersOfTwoTenantsDoNotKeepEvictingEachOthersGroups() {
		try (Rig rig = rig(6)) {
			List<SpillGroup> first = away(rig.pool.tenant("a"), 1, 1, 1, 1);
			List<SpillGroup> second = away(rig.pool.tenant("b"), 1, 1, 1, 1);
			DeviceBuffer brief = rig.pool.allocate(4 * PAGE);
			List<CompletableFuture<Boolean>> both = holders(rig,
					List.of(() -> use(rig, first), () -> use(rig, second)));
			Rig.until(() -> rig.pool.stats().waiting() == 2);
			brief.close();
			both.forEach(Rig::get);
			assertThat(restores(rig)).isEqualTo(8);
		}
	}

	@ParameterizedTest
	@ValueSource(strings = { "a", "b" })
	void aHolderThatCannotFinishYetMakesWayForOneThatCan(String tenant) {
		try (Rig rig = rig(5)) {
			List<SpillGroup> many = away(rig.pool.tenant("a"), 1, 1, 1, 1);
			Runnable large = () -> {
				Rig.until(() -> rig.pool.stats().waiting() == 1);
				rig.pool.tenant(tenant).acquire(3 * PAGE).close();
			};
			holders(rig, List.of(() -> use(rig, many), large)).forEach(Rig::get);
			assertThat(restores(rig)).isEqualTo(4);
		}
	}

	@Test
	void holdersWhoseGroupsFitOnlyWithoutEachOtherAreADeadlock() {
		try (Rig rig = rig(4)) {
			List<SpillGroup> first = away(rig.pool.tenant("a"), 1, 1, 1);
			List<SpillGroup> second = away(rig.pool.tenant("b"), 1, 1, 1);
			Stream<Reason> failures = holders(rig, List.of(() -> use(rig, first), () -> use(rig, second))).stream()
				.map((holder) -> catchThrowableOfType(CudaOutOfMemoryException.class, () -> Rig.get(holder)))
				.filter(Objects::nonNull)
				.map(CudaOutOfMemoryException::reason);
			assertThat(failures).containsExactly(Reason.DEADLOCK);
			assertThat(restores(rig)).isEqualTo(3);
		}
	}

	/** {@code -Dspill.seeds} sets how many runs there are. */
	@Test
	void holdersThatEachFitBesideTheOthersAllFinish() {
		for (int seed = 0; seed < Integer.getInteger("spill.seeds", 5); seed++) {
			Random random = new Random(seed);
			try (Rig rig = rig(8)) {
				List<DeviceAllocator> owners = List.of(rig.pool, rig.pool.tenant("a"), rig.pool.tenant("b"));
				List<Runnable> requests = new ArrayList<>();
				for (int i = 0; i < 4; i++) {
					int reserved = random.nextInt(2);
					List<SpillGroup> groups = new ArrayList<>();
					int left = 4 - reserved;
					while (left > 0) {
						int pages = 1 + random.nextInt(Math.min(2, left));
						groups.addAll(away(owners.get(random.nextInt(3)), pages));
						left -= pages;
					}
					requests.add(() -> using(rig, groups).reserve(reserved * PAGE)
						.run((scope) -> assertThat(groups).allMatch(SpillGroup::isResident)));
				}
				holders(rig, requests).forEach(Rig::get);
				assertThat(restores(rig)).as("seed %d", seed).isLessThan(100);
			}
		}
	}

	@Test
	void aScopeHoldsNoneOfItsGroupsWhileItWaits() {
		try (Rig rig = rig(3)) {
			List<SpillGroup> many = away(rig.pool, 1, 1, 1);
			DeviceBuffer brief = rig.pool.allocate(PAGE);
			CompletableFuture<Boolean> scope = useAsync(rig, many);
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			rig.pool.allocate(2 * PAGE).close();
			assertThat(many).noneMatch(SpillGroup::isResident);
			brief.close();
			Rig.get(scope);
			assertThat(restores(rig)).isEqualTo(3);
		}
	}

	@Test
	void aTryThatTheHeapRefusesIsNoUseOfTheScopesGroups() {
		try (Rig rig = rig(2); CudaStream stream = rig.pool.createStream()) {
			SpillGroup away = away(rig.pool, 1).get(0);
			List<SpillGroup> both = List.of(resident(rig.pool, 1).get(0), away);
			DeviceBuffer pending = rig.pool.allocate(stream, PAGE);
			SimulatedDriver.Hold kernel = rig.hold(stream);
			Rig.fill(stream, pending, 1);
			pending.close();
			CompletableFuture<Boolean> scope = useAsync(rig, both);
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			rig.tick(Duration.ofSeconds(1));
			assertThat(rig.pool.stats().spillGroups()).map(SpillGroupStats::idleTime)
				.containsOnly(Duration.ofSeconds(1));
			assertThat(scope).isNotDone();
			kernel.close();
			Rig.get(scope);
		}
	}

	@Test
	void groupsThatCannotFitBesideLongLivedMemoryHoldNobodyUp() {
		try (Rig rig = rig(4)) {
			List<SpillGroup> many = away(rig.pool, 1, 1, 1);
			DeviceBuffer weights = rig.pool.allocate(2 * PAGE).markLongLived();
			CompletableFuture<Boolean> hopeless = useAsync(rig, many);
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			rig.pool.acquire(PAGE).close();
			assertThat(hopeless).isNotDone();
			weights.close();
			Rig.get(hopeless);
			assertThat(restores(rig)).isEqualTo(3);
		}
	}

	@Test
	void noGroupLeavesForARequestThatAllOfThemWouldNotServe() {
		try (Rig rig = rig(4)) {
			List<SpillGroup> many = away(rig.pool, 1, 1, 1);
			List<SpillGroup> idle = resident(rig.pool, 1, 1);
			DeviceBuffer brief = rig.pool.allocate(2 * PAGE);
			assertThat(rig.pool.tryAllocate(3 * PAGE)).isEmpty();
			assertThat(idle).allMatch(SpillGroup::isResident);
			WaitingTests.assertRefused(Reason.LIMIT, () -> rig.timingOut(TIMEOUT, using(rig, many)::open));
			assertThat(idle).allMatch(SpillGroup::isResident);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(3 * PAGE);
			rig.tick(Duration.ZERO);
			assertThat(idle).allMatch(SpillGroup::isResident);
			brief.close();
			Rig.get(waiter);
			assertThat(idle).map(SpillGroup::isResident).containsExactly(false, true);
		}
	}

	@Test
	void noGroupLeavesForARequestThatItsTenantsLimitWouldStillRefuse() {
		try (Rig rig = rig(8)) {
			rig.pool.setTenant("a", MemorySize.ZERO, MemorySize.ofBytes(3 * PAGE));
			List<SpillGroup> own = resident(rig.pool.tenant("a"), 1);
			List<SpillGroup> others = resident(rig.pool, 4);
			rig.pool.tenant("a").allocate(2 * PAGE);
			assertThat(rig.pool.tenant("a").tryAllocate(2 * PAGE)).isEmpty();
			assertThat(Stream.concat(own.stream(), others.stream())).allMatch(SpillGroup::isResident);
		}
	}

	@Test
	void groupsLeaveOnceAHookHasFreedTheRest() {
		try (Rig rig = rig(3)) {
			List<SpillGroup> idle = resident(rig.pool, 1, 1);
			DeviceBuffer tile = rig.pool.allocate(PAGE);
			rig.pools.addReclaimHook((pool, bytes) -> tile.close());
			rig.pool.allocate(3 * PAGE);
			assertThat(idle).noneMatch(SpillGroup::isResident);
		}
	}

	@ParameterizedTest
	@ValueSource(ints = { 1, 2 })
	void reloadFunctionsThatUseEachOthersGroupsFailAndCanBeReplaced(int devices) {
		try (Rig rig = new Rig(SimulatedDriver.builder().devices(devices).build(), settings(4),
				(shared) -> shared.spillLimit(MemorySize.ZERO))) {
			List<SpillGroup> ring = IntStream.range(0, 3)
				.mapToObj((i) -> rig.pools.require(i % devices).createSpillGroup("ring-" + i))
				.toList();
			List<DeviceBuffer> data = ring.stream().map((group) -> group.allocate(4)).toList();
			for (int i = 0; i < 3; i++) {
				DeviceBuffer own = data.get(i);
				DeviceBuffer next = data.get((i + 1) % 3);
				ring.get(i).reloadWith(() -> own.copyFrom(new int[] { Rig.word(next) + 1 })).spill();
			}
			WaitingTests.assertRefused(Reason.DEADLOCK, () -> Rig.word(data.get(0)))
				.withMessageContainingAll("ring-0", "ring-1", "ring-2", "wait for each other", "Fill one of them");
			assertThat(ring).noneMatch(SpillGroup::isResident);
			assertThat(rig.pool.stats().usedBytes()).isZero();
			ring.get(2).reloadWith(() -> data.get(2).copyFrom(new int[] { 40 }));
			assertThat(Rig.word(data.get(0))).isEqualTo(42);
		}
	}

	@Test
	void aReloadFunctionThatWaitsForAnotherThreadsUseOfItsGroupFails() {
		try (Rig rig = new Rig(SimulatedDriver.create(), settings(1).withAcquireTimeout(Duration.ZERO),
				(shared) -> shared.spillLimit(MemorySize.ZERO))) {
			SpillGroup group = rig.pool.createSpillGroup("index");
			DeviceBuffer data = group.allocate(4);
			group.reloadWith(() -> Rig.get(Rig.inThread(data::zero))).spill();
			WaitingTests.assertRefused(Reason.BUSY, () -> Rig.word(data))
				.withMessageContainingAll("index", "on the function's own thread");
			group.reloadWith(() -> data.copyFrom(new int[] { 42 }));
			assertThat(Rig.word(data)).isEqualTo(42);
		}
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void besideAnotherProcessOrMinFreeGroupsLeaveOnlyIfThatIsEnough(boolean minFree) {
		int kept = minFree ? 40 : 0;
		try (Rig rig = new Rig(SimulatedDriver.builder().memory(64 * PAGE).build(),
				settings(32).withMinFree(MemorySize.ofBytes(kept * PAGE)))) {
			List<SpillGroup> large = away(rig.pool, 10);
			List<SpillGroup> small = away(rig.pool, 3);
			List<SpillGroup> idle = resident(rig.pool, 3, 1);
			rig.simulator().occupy(0, (59 - kept) * PAGE);
			WaitingTests.assertRefused(Reason.OTHER_PROCESS, () -> rig.pool.allocate(10 * PAGE));
			WaitingTests.assertRefused(Reason.OTHER_PROCESS,
					() -> rig.timingOut(TIMEOUT, () -> rig.pool.acquire(10 * PAGE)));
			WaitingTests.assertRefused(Reason.OTHER_PROCESS, () -> rig.timingOut(TIMEOUT, using(rig, large)::open));
			assertThat(idle).allMatch(SpillGroup::isResident);
			use(rig, small);
			assertThat(idle).map(SpillGroup::isResident).containsExactly(false, true);
		}
	}

	private static PoolSettings settings(int pages) {
		return Rig.limited(pages * PAGE)
			.withAcquireTimeout(TIMEOUT)
			.withTenant("a", MemorySize.ZERO, MemorySize.of("100%"))
			.withTenant("b", MemorySize.ZERO, MemorySize.of("100%"));
	}

	private static Rig rig(int pages) {
		return new Rig(SimulatedDriver.create(), settings(pages));
	}

	/** Groups of that many pages each. */
	private List<SpillGroup> resident(DeviceAllocator owner, int... pages) {
		return IntStream.of(pages).mapToObj((count) -> {
			SpillGroup group = owner.createSpillGroup("group-" + this.names.incrementAndGet());
			group.allocate(count * PAGE).stream().synchronize();
			return group;
		}).toList();
	}

	private List<SpillGroup> away(DeviceAllocator owner, int... pages) {
		List<SpillGroup> groups = resident(owner, pages);
		assertThat(groups).allMatch(SpillGroup::spill);
		return groups;
	}

	/** Makes each request on a thread of its own, once every thread holds a page. */
	private static List<CompletableFuture<Boolean>> holders(Rig rig, List<Runnable> requests) {
		CountDownLatch holding = new CountDownLatch(requests.size());
		return requests.stream().map((request) -> Rig.inThread(() -> rig.pools.scope().reserve(PAGE).call((scope) -> {
			holding.countDown();
			Rig.until(() -> holding.getCount() == 0);
			request.run();
			return true;
		}))).toList();
	}

	/** How many there have been, once the last spill has ended. */
	private static long restores(Rig rig) {
		Rig.until(() -> rig.pool.engine().groups.evictions.leavingBytes() == 0);
		return rig.pool.engine().groups.restores().moves();
	}

	private static ScopeSpec using(Rig rig, List<SpillGroup> groups) {
		return rig.pools.scope().using(groups.toArray(SpillGroup[]::new));
	}

	private static void use(Rig rig, List<SpillGroup> groups) {
		using(rig, groups).run((scope) -> assertThat(groups).allMatch(SpillGroup::isResident));
	}

	private static CompletableFuture<Boolean> useAsync(Rig rig, List<SpillGroup> groups) {
		return using(rig, groups).callAsync((scope) -> CompletableFuture.completedFuture(true));
	}

}
