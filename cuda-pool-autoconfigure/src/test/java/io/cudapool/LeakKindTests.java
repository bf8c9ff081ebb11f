package io.cudapool;

import java.time.Duration;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.LogCapture;
import io.cudapool.support.MemoryKind;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * Every kind of buffer is watched for leaks.
 */
class LeakKindTests {

	private final PoolSettings settings = Rig.limited(64 * MIB)
		.withLeakDetection(LeakDetection.ALL, Duration.ofMinutes(5));

	@OnBothDrivers
	void oneThatIsCollectedUnclosedIsReportedWithItsStack(CudaDriver driver, MemoryKind kind) {
		try (LogCapture log = new LogCapture(); Rig rig = new Rig(driver, this.settings)) {
			forget(rig, kind);
			Rig.until(() -> {
				System.gc();
				rig.tick(Duration.ZERO);
				return !rig.pool.suspectedLeaks().isEmpty();
			});
			assertThat(rig.pool.suspectedLeaks()).singleElement().satisfies((leak) -> {
				assertThat(leak.collected()).isTrue();
				assertThat(leak.sizeBytes()).isEqualTo(4096);
				assertThat(leak.allocatedAt().get(0).getClassName()).isEqualTo(MemoryKind.class.getName());
			});
			assertThat(log.text()).containsOnlyOnce("collected unclosed").contains("LeakKindTests.forget");
		}
	}

	private static void forget(Rig rig, MemoryKind kind) {
		kind.allocate(rig.pools, rig.pool.defaultStream(), 4096);
	}

	@ParameterizedTest
	@EnumSource
	void oneThatIsHeldTooLongIsSuspectUntilItIsClosed(MemoryKind kind) throws Exception {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			AutoCloseable held = kind.allocate(rig.pools, rig.pool.defaultStream(), 4096);
			kind.allocate(rig.pools, rig.pool.defaultStream(), 8192).close();
			System.gc();
			rig.tick(Duration.ofMinutes(4));
			assertThat(rig.pool.suspectedLeaks()).isEmpty();
			rig.tick(Duration.ofMinutes(2));
			assertThat(rig.pool.suspectedLeaks()).singleElement().satisfies((leak) -> {
				assertThat(leak.collected()).isFalse();
				assertThat(leak.sizeBytes()).isEqualTo(4096);
			});
			held.close();
			assertThat(rig.pool.suspectedLeaks()).isEmpty();
		}
	}

	@Test
	void thePinnedMemoryOfTheLibrarysOwnCopiesIsNoLeak() {
		try (Rig rig = new Rig(SimulatedDriver.create(), this.settings)) {
			rig.pools.run((scope) -> scope.upload(new byte[8 << 20]).toByteArray());
			assertThat(rig.pools.pinned().stats().reservedBytes()).isPositive();
			System.gc();
			rig.tick(Duration.ofHours(1));
			assertThat(rig.pool.suspectedLeaks()).isEmpty();
		}
	}

}
