package io.cudapool;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.support.Rig;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * A request that would not fit even if every short-lived buffer closed blocks nobody. Any
 * other is not overtaken.
 */
class HopelessRequestTests {

	private static final PoolSettings SETTINGS = Rig.limited(100 * MIB).withAcquireTimeout(Duration.ofDays(1));

	@ParameterizedTest
	@EnumSource
	void itBlocksNobodyAndIsServedOnceTheObstacleGoes(Obstacle obstacle) {
		try (Rig rig = obstacle.rig()) {
			DeviceAllocator owner = obstacle.owner(rig.pool);
			DeviceBuffer weights = obstacle.allocate(owner).markLongLived();
			CompletableFuture<DeviceBuffer> hopeless = owner.acquireAsync(obstacle.most + 10 * MIB);
			Rig.get(owner.acquireAsync(MIB)).close();
			Rig.get(rig.pool.acquireAsync(MIB)).close();
			assertThat(hopeless).isNotDone();
			weights.close();
			assertThat(Rig.get(hopeless).isClosed()).isFalse();
		}
	}

	@ParameterizedTest
	@EnumSource
	void markingABufferLongLivedLetsThoseBehindItThrough(Obstacle obstacle) {
		try (Rig rig = obstacle.rig()) {
			DeviceAllocator owner = obstacle.owner(rig.pool);
			DeviceBuffer weights = obstacle.allocate(owner);
			CompletableFuture<DeviceBuffer> large = owner.acquireAsync(obstacle.most + 10 * MIB);
			CompletableFuture<DeviceBuffer> small = owner.acquireAsync(MIB);
			assertThat(rig.pool.stats().waiting()).isEqualTo(2);
			weights.markLongLived();
			Rig.get(small).close();
			assertThat(large).isNotDone();
		}
	}

	@ParameterizedTest
	@EnumSource
	void theLargestRequestThatCouldFitIsNotOvertaken(Obstacle obstacle) {
		try (Rig rig = obstacle.rig()) {
			DeviceAllocator owner = obstacle.owner(rig.pool);
			obstacle.allocate(owner).markLongLived();
			DeviceBuffer passing = owner.allocate(obstacle.most - 2 * MIB);
			CompletableFuture<DeviceBuffer> large = owner.acquireAsync(obstacle.most);
			CompletableFuture<DeviceBuffer> small = owner.acquireAsync(MIB);
			assertThat(rig.pool.stats().waiting()).isEqualTo(2);
			passing.close();
			Rig.get(large).close();
			assertThat(Rig.get(small).isClosed()).isFalse();
		}
	}

	@ParameterizedTest
	@EnumSource
	void oneThatTheCardCannotHoldBlocksNobodyAndSpillsNothing(CardBound bound) {
		try (Rig rig = bound.rig(); SpillGroup idle = rig.pool.createSpillGroup("idle")) {
			idle.allocate(20 * MIB);
			rig.pool.allocate(30 * MIB);
			CompletableFuture<DeviceBuffer> hopeless = rig.pool.acquireAsync(100 * MIB);
			Rig.get(rig.pool.acquireAsync(4 * MIB)).close();
			rig.tick(Duration.ofSeconds(1));
			assertThat(hopeless).isNotDone();
			rig.tick(Duration.ofDays(1));
			WaitingTests.assertRefused(Reason.OTHER_PROCESS, () -> Rig.get(hopeless));
			assertThat(idle.isResident()).isTrue();
		}
	}

	@ParameterizedTest
	@EnumSource
	void theLargestThatTheCardCanHoldIsNotOvertaken(CardBound bound) {
		try (Rig rig = bound.rig()) {
			DeviceBuffer passing = rig.pool.allocate(30 * MIB);
			CompletableFuture<DeviceBuffer> large = rig.pool.acquireAsync(96 * MIB);
			CompletableFuture<DeviceBuffer> small = rig.pool.acquireAsync(MIB);
			assertThat(rig.pool.stats().waiting()).isEqualTo(2);
			passing.close();
			Rig.get(large).close();
			assertThat(Rig.get(small).isClosed()).isFalse();
		}
	}

	/** What keeps a request out of a pool of 100 MiB, beside one long-lived buffer. */
	enum Obstacle {

		LONG_LIVED_BYTES(SETTINGS, 60),

		IDLE_GUARANTEE(SETTINGS.withTenant("search", MemorySize.of("40MiB"), MemorySize.of("100%")), 20),

		TENANT_LIMIT(SETTINGS.withTenant("batch", MemorySize.ZERO, MemorySize.of("50MiB")), 10),

		SEGMENT(SETTINGS.withAllocator(AllocatorType.SEGMENTED), 50);

		private final PoolSettings settings;

		/** The largest request that fits while the buffer stays. */
		private final long most;

		Obstacle(PoolSettings settings, long mostMiB) {
			this.settings = settings;
			this.most = mostMiB * MIB;
		}

		Rig rig() {
			return new Rig(SimulatedDriver.create(), this.settings);
		}

		DeviceAllocator owner(DevicePool pool) {
			return (this == TENANT_LIMIT) ? pool.tenant("batch") : pool;
		}

		DeviceBuffer allocate(DeviceAllocator owner) {
			if (this == SEGMENT) {
				owner.allocate(50 * MIB).close();
				return owner.allocate(10 * MIB);
			}
			return owner.allocate(40 * MIB);
		}

	}

}
