package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.Allocator;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * When hooks are asked, and for how many bytes.
 */
class ReclaimHookTests {

	private final PoolSettings settings = Rig.limited(96 * MIB).withAcquireTimeout(Duration.ofDays(1));

	private final List<Long> asked = new CopyOnWriteArrayList<>();

	@ParameterizedTest
	@ValueSource(strings = { "allocate", "acquire", "acquireAsync", "scope" })
	void aRequestAsksForItsShortfall(String method) {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			evictWhenAsked(rig, rig.pool.allocate(80 * MIB));
			switch (method) {
				case "allocate" -> rig.pool.allocate(30 * MIB);
				case "acquire" -> rig.pool.acquire(30 * MIB);
				case "acquireAsync" -> Rig.get(rig.pool.acquireAsync(30 * MIB));
				default -> rig.pools.run((scope) -> scope.allocate(30 * MIB));
			}
			assertThat(this.asked).containsExactly(14 * MIB);
		}
	}

	@Test
	void theShortfallCountsWhatIsGuaranteedToOthers() {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				this.settings.withTenant("search", MemorySize.of("32MiB"), MemorySize.of("100%")))) {
			evictWhenAsked(rig, rig.pool.allocate(60 * MIB));
			Rig.get(rig.pool.acquireAsync(10 * MIB));
			assertThat(this.asked).containsExactly(6 * MIB);
		}
	}

	@Test
	void fragmentationAsksForTheWholeRequest() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings.withAllocator(AllocatorType.SEGMENTED))) {
			rig.pool.allocate(60 * MIB).close();
			evictWhenAsked(rig, rig.pool.allocate(10 * MIB));
			Rig.get(rig.pool.acquireAsync(70 * MIB));
			assertThat(this.asked).containsExactly(70 * MIB);
		}
	}

	@Test
	void aLoweredLimitAsksForTheExcess() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			evictWhenAsked(rig, rig.pool.allocate(80 * MIB).markLongLived());
			rig.pool.setLimit(MemorySize.of("20MiB"));
			Rig.until(() -> rig.pool.stats().reservedBytes() <= 20 * MIB);
			assertThat(this.asked).containsExactly(60 * MIB);
		}
	}

	@Test
	void aDrainAsksForAllThatIsUsed() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			evictWhenAsked(rig, rig.pool.allocate(80 * MIB).markLongLived());
			rig.pool.drain();
			Rig.until(() -> rig.pool.stats().reservedBytes() == 0);
			assertThat(this.asked).containsExactly(80 * MIB);
		}
	}

	@Test
	void nobodyIsAskedWhenTheCachedBytesCoverALoweredLimit() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			evictWhenAsked(rig, rig.pool.allocate(10 * MIB));
			rig.pool.allocate(70 * MIB).close();
			rig.pool.setLimit(MemorySize.of("20MiB"));
			assertThatOnlyARealShortfallAsks(rig);
		}
	}

	@Test
	void nobodyIsAskedForRequestsThatFitWhileATenantWaitsAtItsLimit() {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				this.settings.withTenant("batch", MemorySize.ZERO, MemorySize.of("10MiB")))) {
			evictWhenAsked(rig, rig.pool.allocate(10 * MIB));
			rig.pool.tenant("batch").allocate(10 * MIB);
			rig.pool.tenant("batch").acquireAsync(MIB);
			for (int i = 0; i < 20; i++) {
				rig.pools.run((scope) -> scope.allocate(3 * MIB));
			}
			assertThatOnlyARealShortfallAsks(rig);
		}
	}

	@ParameterizedTest
	@EnumSource(names = { "SEGMENTED", "DRIVER" })
	void nobodyIsAskedWhilePendingWorkWouldMakeRoom(Allocator allocator) {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings.withAllocator(allocator.type()))) {
			rig.pools.addReclaimHook((pool, bytes) -> this.asked.add(bytes));
			SimulatedDriver.Hold kernel = WaitTimeoutTests.fillWithPendingFrees(rig);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(rig.pool.createStream(), 64 * MIB);
			rig.tick(Duration.ofSeconds(2));
			assertThat(waiter).isNotDone();
			kernel.close();
			Rig.get(waiter);
			assertThatOnlyARealShortfallAsks(rig);
		}
	}

	private void evictWhenAsked(Rig rig, DeviceBuffer cache) {
		rig.pools.addReclaimHook((pool, bytes) -> {
			this.asked.add(bytes);
			cache.close();
		});
	}

	/** A hook's calls are in order, so any earlier one shows before this one. */
	private void assertThatOnlyARealShortfallAsks(Rig rig) {
		rig.tick(Duration.ofSeconds(2));
		DeviceStats stats = rig.pool.stats();
		rig.pool.tryAllocate(stats.limitBytes() - stats.usedBytes() + 2 * MIB);
		Rig.until(() -> !this.asked.isEmpty());
		assertThat(this.asked).containsExactly(2 * MIB);
	}

}
