package io.cudapool;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.InvalidSettingException;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.WaitingTests.assertRefused;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

class TenantTests {

	private final PoolSettings settings = Rig.limited(128 * MIB)
		.withAcquireTimeout(Duration.ofDays(1))
		.withTenant("search", MemorySize.of("32MiB"), MemorySize.of("100%"))
		.withTenant("batch", MemorySize.ZERO, MemorySize.of("64MiB"));

	@Test
	void aTenantAtItsLimitDelaysOnlyItself() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			DeviceAllocator batch = rig.pool.tenant("batch");
			DeviceBuffer held = batch.allocate(64 * MIB);
			assertRefused(Reason.TENANT_LIMIT, () -> batch.allocate(1))
				.withMessageContainingAll("tenant 'batch' uses 64 MiB", "cuda.pool.tenants.batch.limit");
			assertRefused(Reason.TOO_LARGE, () -> batch.acquire(65 * MIB));
			CompletableFuture<DeviceBuffer> waiter = batch.acquireAsync(MIB);
			rig.pool.tenant("search").acquire(48 * MIB);
			rig.pool.acquire(MIB);
			assertThat(rig.pool.stats().tenants())
				.map((one) -> one.name() + " " + one.usedBytes() / MIB + " " + one.waiting())
				.containsExactly("search 48 0", "batch 64 1");
			held.close();
			assertThat(Rig.get(waiter).isClosed()).isFalse();
		}
	}

	@Test
	void aGuaranteeIsKeptFromEveryoneElseAndPassesTheQueue() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			rig.pool.allocate(96 * MIB);
			assertRefused(Reason.TENANT_LIMIT, () -> rig.pool.allocate(1)).withMessageContaining("guaranteed to other");
			CompletableFuture<DeviceBuffer> earlier = rig.pool.tenant("batch").acquireAsync(MIB);
			assertThat(rig.pools.scope().tenant("search").<Long>call((scope) -> scope.allocate(32 * MIB).sizeBytes()))
				.isEqualTo(32 * MIB);
			assertThat(earlier).isNotDone();
		}
	}

	@Test
	void aTenantsCachedBlocksDoNotCountAgainstIt() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings); CudaStream stream = rig.pool.createStream()) {
			rig.pool.tenant("batch").allocate(stream, MIB).close();
			assertThat(rig.pool.stats().tenants().get(1).usedBytes()).isZero();
			assertThat(rig.pool.tenant("batch").tryAllocate(64 * MIB)).isPresent();
		}
	}

	@Test
	void aScopeThatWaitsForItsOwnTenantsMemoryFailsAtOnce() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			rig.pool.allocate(MIB);
			assertRefused(Reason.DEADLOCK, () -> rig.pools.scope().tenant("batch").run((scope) -> {
				scope.allocate(40 * MIB);
				scope.allocate(40 * MIB);
			}));
		}
	}

	@OnBothDrivers
	void bytesAreZeroedBetweenTenants(CudaDriver driver, Allocator allocator) {
		try (Rig rig = new Rig(driver, this.settings.withAllocator(allocator.type()))) {
			DeviceAllocator[] owners = { rig.pool.tenant("search"), rig.pool.tenant("batch"), rig.pool };
			for (int round = 0; round < 12; round++) {
				// Sizes that round alike, so that the tail of the block is looked at too.
				int size = ((round < 6) ? 4096 : 2 << 20) - 4 * (2 - round / 3 % 2);
				try (DeviceBuffer buffer = owners[round % 3].allocate(size)) {
					assertThat(buffer.slice(size - 4000, 4000).toByteArray()).containsOnly(0);
					Rig.fill(buffer.stream(), buffer, 1);
				}
				rig.pool.blocks();
			}
		}
	}

	@OnBothDrivers
	void zeroOnReuseZeroesEveryBuffer(CudaDriver driver, Allocator allocator) {
		try (Rig rig = new Rig(driver, Rig.limited(64 * MIB).withAllocator(allocator.type()).withZeroOnReuse(true))) {
			for (int round = 0; round < 6; round++) {
				rig.pools.scope().reserve((round % 2) * 4096L).run((scope) -> {
					for (int i = 0; i < 2; i++) {
						try (DeviceBuffer buffer = scope.allocate(4096)) {
							assertThat(buffer.toByteArray()).containsOnly(0);
							Rig.fill(scope.stream(), buffer, 1);
						}
					}
				});
				try (PinnedBuffer pinned = rig.pools.pinned().allocate(4)) {
					assertThat(pinned.toByteArray()).containsOnly(0);
					pinned.write(0, new byte[] { 1 });
				}
			}
		}
	}

	@Test
	void unknownNamesAndImpossibleBudgetsAreErrors() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			assertThatIllegalArgumentException().isThrownBy(() -> rig.pools.scope().tenant("serch").open())
				.withMessageContainingAll("'serch'", "[search, batch]");
			assertThatExceptionOfType(InvalidSettingException.class)
				.isThrownBy(() -> rig.pool.setLimit(MemorySize.of("16MiB")))
				.withMessageContaining("guaranteed 32 MiB");
		}
	}

	@Test
	void aTenantAtItsOwnLimitDoesNotSetOffTheHooks() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			DeviceBuffer model = rig.pool.allocate(MIB);
			rig.pools.addReclaimHook((pool, bytes) -> model.close());
			rig.pool.tenant("batch").allocate(64 * MIB);
			assertThat(rig.pool.tenant("batch").tryAllocate(1)).isEmpty();
			assertThat(model.isClosed()).isFalse();
		}
	}

}
