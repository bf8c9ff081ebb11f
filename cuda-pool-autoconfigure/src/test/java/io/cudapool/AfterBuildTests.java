package io.cudapool;

import java.time.Duration;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.catchThrowable;

/**
 * What follows the end of a very large block's build.
 */
class AfterBuildTests {

	private final SimulatedDriver simulator = SimulatedDriver.builder().memory(2 * GIB).build();

	@Test
	void aWaiterWhoseBuildFailsRestsUntilSomethingChanges() {
		try (Rig rig = Rig.of(this.simulator, 2 * GIB); DeviceBuffer held = rig.pool.allocate(400 * MIB)) {
			// 300 MiB stay free, so the waiter fits once the held buffer is closed.
			this.simulator.occupy(0, 2 * GIB - 700 * MIB);
			long before = this.simulator.callCount("createPage");
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> rig.timingOut(Duration.ofSeconds(1),
						() -> rig.pool.acquire(rig.pool.defaultStream(), 512 * MIB, Duration.ofSeconds(1))));
			assertThat(this.simulator.callCount("createPage") - before).as("pages created").isLessThan(50);
		}
	}

	/** The review that follows a build starts a thread, which can fail. */
	@Test
	void aReviewThatCannotStartLosesNoBlock() {
		try (Rig rig = Rig.of(this.simulator, GIB)) {
			rig.pool.engine().heap.afterEachConstruction(() -> {
				throw new OutOfMemoryError("unable to create native thread");
			});
			catchThrowable(() -> rig.pool.allocate(512 * MIB).close());
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

}
