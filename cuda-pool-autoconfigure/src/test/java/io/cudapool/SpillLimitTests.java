package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.RejectedExecutionException;
import java.util.stream.Stream;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.stream.Streams;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import org.springframework.test.util.ReflectionTestUtils;

import static io.cudapool.WaitingTests.assertRefused;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatRuntimeException;
import static org.assertj.core.api.Assertions.catchThrowable;

/**
 * What happens when {@code spill.limit} is reached. It has room for one group here.
 */
class SpillLimitTests {

	@Test
	void aRefusalNamesTheSpillLimitIfThatKeepsIdleGroupsOnTheCard() {
		try (Rig rig = rig(Rig.limited(16 * MIB))) {
			SpillGroup away = group(rig.pool, "away");
			assertThat(away.spill()).isTrue();
			SpillGroup first = group(rig.pool, "first");
			group(rig.pool, "second");
			assertRefused(Reason.LIMIT, () -> rig.pool.allocate(MIB))
				.withMessageContaining("the pool is at its limit, and 16 MiB of idle spill groups cannot leave, because"
						+ " host memory for spills is short (8 MiB used of 8 MiB).")
				.withMessageContaining("Raise cuda.pool.spill.limit, close groups, or let them be dropped with"
						+ " reloadWith. Failing that, raise cuda.pool.limit");
			assertRefused(Reason.LIMIT, () -> rig.timingOut(Duration.ofMinutes(1), () -> rig.pool.acquire(MIB)))
				.withMessageContaining("cuda.pool.spill.limit");
			assertRefused(Reason.LIMIT, () -> rig.pools.scope().using(away, first).timeout(Duration.ZERO).open())
				.withMessageContaining("and 8 MiB of idle spill groups");
			away.close();
			rig.pool.acquire(MIB).close();
		}
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void groupsThatTheHostCannotTakeTogetherAllStayAndTheRefusalSaysSo(boolean oneHasACopy) {
		try (Rig rig = rig(Rig.limited(16 * MIB))) {
			List<SpillGroup> groups = List.of(group(rig.pool, "first"), group(rig.pool, "second"));
			if (oneHasACopy) {
				assertThat(groups.get(0).markUnchanging().spill()).isTrue();
				rig.pools.scope().using(groups.get(0)).open().close();
			}

			assertRefused(Reason.LIMIT, () -> rig.pool.allocate(16 * MIB))
				.withMessageContaining("16 MiB of idle spill groups cannot leave")
				.withMessageContaining("cuda.pool.spill.limit");
			assertThat(groups).allMatch(SpillGroup::isResident);
		}
	}

	@Test
	void aRequestForTheRoomOfGroupsThatCannotLeaveTogetherHoldsUpNobody() {
		try (Rig rig = rig(Rig.limited(20 * MIB))) {
			group(rig.pool, "first");
			SpillGroup second = group(rig.pool, "second");
			CompletableFuture<DeviceBuffer> hopeless = rig.pool.acquireAsync(16 * MIB);

			Rig.get(rig.pool.acquireAsync(MIB)).close();

			assertThat(hopeless).isNotDone();
			second.close();
			Rig.get(hopeless).close();
		}
	}

	@Test
	void oneReviewFindsAllTheRequestsThatGroupsWhichCannotLeaveTogetherHoldUp() {
		try (Rig rig = rig(Rig.limited(20 * MIB))) {
			group(rig.pool, "first");
			group(rig.pool, "second");
			List<CompletableFuture<DeviceBuffer>> hopeless = Stream.generate(() -> rig.pool.acquireAsync(16 * MIB))
				.limit(500)
				.toList();
			Rig.get(rig.pool.acquireAsync(MIB)).close();

			rig.tick(Duration.ofSeconds(1));

			rig.pool.acquire(rig.pool.defaultStream(), MIB, Duration.ZERO).close();
			assertThat(hopeless).noneMatch(CompletableFuture::isDone);
		}
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void aTenantAtItsLimitIsServedAsSoonAsTheHostHasRoomForItsGroups(boolean eachAloneFits) {
		try (Rig rig = rig(Rig.limited(64 * MIB))) {
			SpillGroup other = rig.pool.createSpillGroup("other");
			other.allocate((eachAloneFits ? 4 : 8) * MIB);
			assertThat(other.spill()).isTrue();
			rig.pool.setTenant("a", MemorySize.ZERO, MemorySize.of("8MiB"));
			DeviceAllocator tenant = rig.pool.tenant("a");
			tenant.createSpillGroup("first").allocate(4 * MIB);
			tenant.createSpillGroup("second").allocate(4 * MIB);
			CompletableFuture<DeviceBuffer> waiter = tenant.acquireAsync(8 * MIB);
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			rig.tick(Duration.ofSeconds(1));
			rig.pool.acquire(MIB).close();

			other.close();

			Rig.get(waiter).close();
		}
	}

	@Test
	void aGroupThatMayBeDroppedLeavesTheHostToOneWhoseWorkHasYetToEnd() {
		try (Rig rig = rig(Rig.limited(16 * MIB)); CudaStream stream = rig.pool.createStream()) {
			SpillGroup cache = rig.pool.createSpillGroup("cache");
			cache.reloadWith(cache.allocate(8 * MIB)::zero);
			DeviceBuffer index = rig.pool.createSpillGroup("index").allocate(8 * MIB);
			rig.pool.defaultStream().synchronize();
			CompletableFuture<DeviceBuffer> waiter;
			try (SimulatedDriver.Hold kernel = rig.hold(stream)) {
				Rig.fill(stream, index, 1);
				waiter = rig.pool.acquireAsync(16 * MIB);
				Rig.until(() -> rig.pool.stats().waiting() == 1);
				rig.tick(Duration.ofSeconds(1));
			}

			Rig.get(waiter).close();
		}
	}

	@Test
	void aGroupStaysUsableIfNoThreadCanBeHadToMoveIt() {
		try (Rig rig = rig(Rig.limited(8 * MIB))) {
			SpillGroup group = group(rig.pool, "index");
			Object mover = ReflectionTestUtils.getField(rig.pool.engine().groups.evictions, "mover");
			ReflectionTestUtils.setField(mover, "threads", (Executor) (move) -> {
				throw new RejectedExecutionException();
			});

			assertThatExceptionOfType(RejectedExecutionException.class).isThrownBy(() -> rig.pool.allocate(MIB));

			rig.pools.scope().using(group).open().close();
			assertThat(rig.pools.engine().spilled.usedBytes()).isZero();
		}
	}

	@Test
	void aGroupThatMayBeDroppedLeavesTheHostToOneThatMayNot() {
		try (Rig rig = rig(Rig.limited(16 * MIB))) {
			SpillGroup cache = rig.pool.createSpillGroup("cache");
			DeviceBuffer data = cache.allocate(8 * MIB);
			cache.reloadWith(data::zero);
			group(rig.pool, "index");
			rig.pool.defaultStream().synchronize();

			rig.pool.allocate(16 * MIB).close();

			assertThat(rig.pool.stats().spillGroups()).map(SpillGroupStats::place)
				.containsExactly(SpillGroupStats.Place.DROPPED, SpillGroupStats.Place.HOST);
		}
	}

	@Test
	void aRefusalLeavesTheSpillLimitOutIfRaisingThatWouldNotHelp() {
		try (Rig rig = rig(Rig.limited(16 * MIB))) {
			assertThat(group(rig.pool, "away").spill()).isTrue();
			SpillGroup stuck = group(rig.pool, "stuck");
			rig.pool.allocate(8 * MIB);
			assertRefused(Reason.LIMIT, () -> rig.pool.allocate(10 * MIB)).withMessageNotContaining("spill.limit");
			assertRefused(Reason.TOO_LARGE, () -> rig.pool.allocate(18 * MIB)).withMessageNotContaining("spill.limit");
			rig.pools.scope()
				.using(stuck)
				.run((scope) -> assertRefused(Reason.LIMIT, () -> rig.pool.allocate(MIB))
					.withMessageNotContaining("spill.limit"));
		}
	}

	@Test
	void aRefusalCountsOnlyTheGroupsThatWouldLeaveForItsTenant() {
		try (Rig rig = rig(Rig.limited(24 * MIB)
			.withTenant("gold", MemorySize.of("8MiB"), MemorySize.of("100%"))
			.withTenant("batch", MemorySize.ZERO, MemorySize.of("8MiB")))) {
			assertThat(group(rig.pool, "away").spill()).isTrue();
			group(rig.pool.tenant("gold"), "index");
			group(rig.pool.tenant("batch"), "index");
			group(rig.pool, "index");
			assertRefused(Reason.TENANT_LIMIT, () -> rig.pool.tenant("batch").allocate(MIB))
				.withMessageContaining("and 8 MiB of idle spill groups")
				.withMessageEndingWith("Failing that, raise cuda.pool.tenants.batch.limit.");
			assertRefused(Reason.LIMIT, () -> rig.pool.allocate(MIB))
				.withMessageContaining("and 16 MiB of idle spill groups");
		}
	}

	@Test
	void aGroupThatCouldNotLeaveStopsCountingAsLongLivedOnceItIsClosed() {
		try (Rig rig = rig(Rig.limited(16 * MIB))) {
			SpillGroup stuck = rig.pool.createSpillGroup("stuck");
			stuck.allocate(12 * MIB).stream().synchronize();
			assertRefused(Reason.LIMIT, () -> rig.pool.allocate(8 * MIB));
			stuck.close();
			DeviceBuffer brief = rig.pool.allocate(12 * MIB);
			CompletableFuture<DeviceBuffer> large = rig.pool.acquireAsync(8 * MIB);
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			// It would overtake a request that could never fit.
			assertRefused(Reason.LIMIT, () -> rig.pool.acquire(rig.pool.defaultStream(), MIB, Duration.ZERO));
			brief.close();
			Rig.get(large).close();
		}
	}

	@Test
	void aGroupThatIsClosedOnAFailedDeviceLeavesItsHostMemoryToTheOthers() {
		try (Rig rig = rig(Rig.limited(8 * MIB))) {
			SpillGroup lost = group(rig.pool, "lost");
			assertThat(lost.spill()).isTrue();
			DevicePool sound = rig.pools.require(1);
			SpillGroup index = sound.createSpillGroup("index");
			DeviceBuffer data = index.allocate(8 * MIB).copyFrom(new int[] { 7 });
			CompletableFuture<DeviceBuffer> waiter = sound.acquireAsync(MIB);
			fail(rig);
			assertThat(waiter).isNotDone();
			lost.close();
			Rig.get(waiter).close();
			assertThat(Rig.word(data)).isEqualTo(7);
			assertThat(rig.pools.engine().spilled.pinnedBytes()).isEqualTo(8 * MIB);
		}
	}

	@Test
	void soDoesAnUnchangingOneThatAScopeStillHolds() {
		try (Rig rig = rig(Rig.limited(8 * MIB))) {
			SpillGroup lost = group(rig.pool, "lost").markUnchanging();
			assertThat(lost.spill()).isTrue();
			CudaScope scope = rig.pools.scope().using(lost).open();
			fail(rig);
			assertThat(rig.pools.engine().spilled.usedBytes()).isEqualTo(8 * MIB);
			lost.close();
			assertThat(rig.pools.engine().spilled.usedBytes()).isZero();
			catchThrowable(scope::close);
			assertThat(rig.pools.engine().spilled.usedBytes()).isZero();
		}
	}

	@Test
	void aClosedGroupKeepsItsHostMemoryUntilTheFailureEndsTheCopyFromIt() {
		try (Rig rig = rig(Rig.limited(8 * MIB))) {
			SpillGroup lost = rig.pool.createSpillGroup("lost");
			DeviceBuffer data = lost.allocate(8 * MIB);
			assertThat(lost.spill()).isTrue();
			Streams streams = rig.pool.engine().streams;
			int place = streams.lend();
			try (SimulatedDriver.Hold stall = rig.simulator().hold(streams.streamAt(place).handle)) {
				// The restore borrows this stream next.
				streams.giveBack(place);
				long copies = rig.simulator().callCount("copy");
				CompletableFuture<Integer> user = Rig.inThread(() -> Rig.word(data));
				Rig.until(() -> rig.simulator().callCount("copy") > copies);
				lost.close();
				assertThatIllegalStateException().isThrownBy(() -> Rig.get(user)).withMessageContaining("closed");
				assertThat(rig.pools.engine().spilled.usedBytes()).isEqualTo(8 * MIB);
				fail(rig);
				Rig.until(() -> rig.pools.engine().spilled.usedBytes() == 0);
			}
		}
	}

	private static void fail(Rig rig) {
		rig.simulator().injectStickyError(0);
		assertThatRuntimeException().isThrownBy(() -> rig.pool.defaultStream().synchronize());
		Rig.until(() -> rig.pool.failure().isPresent());
	}

	private static Rig rig(PoolSettings settings) {
		return new Rig(SimulatedDriver.builder().devices(2).build(), settings.withAcquireTimeout(Duration.ofMinutes(1)),
				(shared) -> shared.spillLimit(MemorySize.of("8MiB")));
	}

	private static SpillGroup group(DeviceAllocator owner, String name) {
		SpillGroup group = owner.createSpillGroup(name);
		group.allocate(8 * MIB);
		return group;
	}

}
