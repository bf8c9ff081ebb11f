package io.cudapool;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.InvalidSettingException;
import io.cudapool.support.Allocator;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

class MinFreeTests {

	@OnBothDrivers
	void thePoolDoesNotGrowIntoWhatItMustLeave(CudaDriver driver, Allocator allocator) {
		try (Rig outer = Rig.of(driver, 64 * MIB).warmUp()) {
			long minFree = outer.pool.withContext(driver.calls()::freeMemory) - 300 * MIB;
			try (Rig rig = new Rig(DriverProxy.filtering(driver, (call) -> true),
					Rig.limited(GIB).withAllocator(allocator.type()).withMinFree(MemorySize.ofBytes(minFree)))) {
				rig.pool.allocate(200 * MIB);
				WaitingTests.assertRefused(Reason.OTHER_PROCESS, () -> rig.pool.allocate(200 * MIB))
					.withMessageContaining("cuda.pool.min-free");
				assertThat(rig.pool.withContext(driver.calls()::freeMemory)).isGreaterThanOrEqualTo(minFree);
			}
		}
	}

	@Test
	void theCacheGoesBackWhenOthersTakeMoreAndAWaiterGoesOnWhenTheyLeave() {
		try (Rig rig = new Rig(SimulatedDriver.builder().memory(256 * MIB).build(),
				Rig.limited(256 * MIB).withMinFree(MemorySize.of("25%")))) {
			rig.pool.allocate(32 * MIB);
			rig.pool.allocate(128 * MIB).close();
			rig.simulator().occupy(0, 90 * MIB);
			rig.tick(Duration.ofSeconds(1));
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo((256 - 64 - 90) * MIB);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(128 * MIB);
			rig.pool.acquire(MIB).close();
			assertThat(waiter).isNotDone();
			rig.simulator().occupy(0, 0);
			rig.tick(Duration.ofSeconds(1));
			assertThat(Rig.get(waiter).isClosed()).isFalse();
		}
	}

	@Test
	void aReserveOfTheWholeCardIsRefused() {
		assertThatExceptionOfType(InvalidSettingException.class)
			.isThrownBy(
					() -> new Rig(SimulatedDriver.create(), PoolSettings.defaults().withMinFree(MemorySize.of("100%"))))
			.withMessageContaining("min-free");
	}

}
