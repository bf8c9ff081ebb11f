package io.cudapool;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.support.LogCapture;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import static io.cudapool.WaitingTests.assertRefused;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

class TenantIsolationTests {

	private final PoolSettings settings = Rig.limited(128 * MIB)
		.withAcquireTimeout(Duration.ofDays(1))
		.withTenant("search", MemorySize.ZERO, MemorySize.of("100%"))
		.withTenant("batch", MemorySize.ZERO, MemorySize.of("32MiB"));

	@Test
	void eachTenantHasMaxWaitersOfItsOwnAndSoHaveRequestsWithoutOne() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings.withMaxWaiters(2))) {
			DeviceBuffer all = rig.pool.allocate(128 * MIB);
			List<CompletableFuture<DeviceBuffer>> queued = new ArrayList<>();
			for (DeviceAllocator owner : List.of(rig.pool.tenant("batch"), rig.pool, rig.pool.tenant("search"))) {
				queued.add(owner.acquireAsync(MIB));
				queued.add(owner.acquireAsync(MIB));
				assertRefused(Reason.QUEUE_FULL, () -> Rig.get(owner.acquireAsync(MIB)));
			}
			assertThat(rig.pool.stats().waiting()).isEqualTo(6);
			all.close();
			assertThat(queued).map(Rig::get).noneMatch(DeviceBuffer::isClosed);
		}
	}

	@Test
	void aTenantsBacklogAtItsOwnLimitDelaysNobodyOnAFullPool() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			DeviceAllocator batch = rig.pool.tenant("batch");
			batch.allocate(32 * MIB);
			DeviceBuffer rest = rig.pool.allocate(96 * MIB);
			for (int i = 0; i < 100; i++) {
				batch.acquireAsync(32 * MIB);
			}
			CompletableFuture<DeviceBuffer> search = rig.pool.tenant("search").acquireAsync(48 * MIB);
			CompletableFuture<DeviceBuffer> unnamed = rig.pool.acquireAsync(48 * MIB);
			rest.close();
			assertThat(List.of(search, unnamed)).map(Rig::get).noneMatch(DeviceBuffer::isClosed);
			assertThat(rig.pool.stats().waiting()).isEqualTo(100);
		}
	}

	@Test
	void aTenantsStageThatBlocksDoesNotKeepAnothersBufferFromArriving() {
		CompletableFuture<Void> end = new CompletableFuture<>();
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			DeviceBuffer all = rig.pool.allocate(128 * MIB);
			rig.pool.tenant("batch").acquireAsync(MIB).thenRun(end::join);
			CompletableFuture<DeviceBuffer> search = rig.pool.tenant("search").acquireAsync(MIB);
			Rig.inThreads(1, (thread) -> all.close());
			assertThat(Rig.get(search).isClosed()).isFalse();
		}
		finally {
			end.complete(null);
		}
	}

	@ParameterizedTest
	@CsvSource({ "PAGED, 32MiB, false", "SEGMENTED, 32MiB, true", "DRIVER, 32MiB, true", "SEGMENTED, 0, false",
			"DRIVER, 0, false" })
	void anAllocatorThatCannotPromiseAGuaranteeSaysSoAtStartUp(AllocatorType allocator, String guaranteed,
			boolean warned) {
		PoolSettings promised = this.settings.withAllocator(allocator)
			.withTenant("search", MemorySize.of(guaranteed), MemorySize.of("100%"));
		try (LogCapture log = new LogCapture(); Rig rig = new Rig(SimulatedDriver.create(), promised)) {
			assertThat(log.text().contains("guarantee")).as("a warning for %s in: %s", rig.pool, log.text())
				.isEqualTo(warned);
		}
	}

}
