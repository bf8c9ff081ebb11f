package io.cudapool;

import java.time.Duration;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.Rig;

import static io.cudapool.support.Rig.MIB;

/**
 * What leaves a pool 96 MiB, though its limit is 120. Its requests wait for a day.
 */
enum CardBound {

	MIN_FREE, OTHER_PROCESS;

	Rig rig() {
		SimulatedDriver driver = SimulatedDriver.builder().memory(128 * MIB).build();
		driver.occupy(0, (this == OTHER_PROCESS) ? 32 * MIB : 0);
		return new Rig(driver,
				Rig.limited(120 * MIB)
					.withMinFree(MemorySize.ofBytes((this == MIN_FREE) ? 32 * MIB : 0))
					.withAcquireTimeout(Duration.ofDays(1)));
	}

}
