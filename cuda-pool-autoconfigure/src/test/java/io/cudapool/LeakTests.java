package io.cudapool;

import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.LogCapture;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordingFile;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

class LeakTests {

	@OnBothDrivers
	void aCollectedBufferIsReportedAndItsMemoryStaysItsOwn(CudaDriver driver) {
		try (LogCapture log = new LogCapture(); Rig rig = Rig.of(driver, 64 * MIB)) {
			long address = keepOnlyTheAddress(rig.pool);
			Rig.until(() -> {
				System.gc();
				return !rig.pool.suspectedLeaks().isEmpty();
			});
			LeakReport leak = rig.pool.suspectedLeaks().get(0);
			assertThat(leak.collected()).isTrue();
			assertThat(leak.allocatedAt().get(0).getMethodName()).isEqualTo("keepOnlyTheAddress");
			assertThat(log.text()).containsOnlyOnce("collected unclosed").contains("keepOnlyTheAddress");
			rig.pool.emptyCache();
			assertThat(rig.pool.allocate(4096).zero().address()).isNotEqualTo(address);
			assertThat(Rig.word(rig.pool.wrap(rig.pool.defaultStream(), address, 4))).isEqualTo(42);
			assertThat(rig.pool.free(address)).isTrue();
			assertThat(rig.pool.suspectedLeaks()).noneMatch((report) -> report.address() == address);
		}
	}

	private static long keepOnlyTheAddress(DevicePool pool) {
		return pool.allocate(4096).copyFrom(new int[] { 42 }).address();
	}

	@Test
	void aBufferHeldTooLongIsReportedUnlessItIsLongLived() {
		try (Rig rig = Rig.simulated(64 * MIB);
				DeviceBuffer held = rig.pool.allocate(MIB).label("forgotten");
				DeviceBuffer weights = rig.pool.allocate(MIB).markLongLived()) {
			rig.tick(Duration.ofMinutes(4));
			assertThat(rig.pool.engine().leaks.reported()).isZero();
			rig.tick(Duration.ofMinutes(2));
			rig.tick(Duration.ofMinutes(2));
			assertThat(rig.pool.engine().leaks.reported()).isOne();
			assertThat(rig.pool.suspectedLeaks()).map(LeakReport::address)
				.containsExactly(held.address())
				.doesNotContain(weights.address());
			assertThat(rig.pool.suspectedLeaks().get(0).label()).isEqualTo("forgotten");
		}
	}

	@Test
	void theModeDecidesHowManyAreWatched() {
		assertThat(watchedOfAThousand(LeakDetection.OFF)).isZero();
		assertThat(watchedOfAThousand(LeakDetection.SAMPLED)).isBetween(2 * 56, 2 * 72);
		assertThat(watchedOfAThousand(LeakDetection.ALL)).isEqualTo(1000);
	}

	private static int watchedOfAThousand(LeakDetection mode) {
		try (Rig rig = new Rig(SimulatedDriver.create(),
				Rig.limited(64 * MIB).withLeakDetection(mode, Duration.ZERO))) {
			for (int i = 0; i < 1000; i++) {
				rig.pool.allocate(256);
				if (i == 500) {
					rig.tick(Duration.ofSeconds(1));
				}
			}
			return rig.pool.engine().leaks.open().size();
		}
	}

	@Test
	void theFlightRecorderSeesMissesWaitsTrimsAndFailures(@TempDir Path folder) throws Exception {
		List<String> names = List.of("io.cudapool.Miss", "io.cudapool.Failure", "io.cudapool.Wait", "io.cudapool.Trim");
		try (Recording recording = new Recording(); Rig rig = Rig.simulated(2 * MIB)) {
			names.forEach(recording::enable);
			recording.start();
			DeviceBuffer held = rig.pool.allocate(2 * MIB);
			rig.pool.tryAllocate(2 * MIB);
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(2 * MIB);
			held.close();
			Rig.get(waiter).close();
			rig.pool.emptyCache();
			recording.dump(folder.resolve("pool.jfr"));
		}
		assertThat(RecordingFile.readAllEvents(folder.resolve("pool.jfr")))
			.allMatch((event) -> event.getLong("bytes") == 2 * MIB)
			.map((event) -> event.getEventType().getName())
			.containsExactlyInAnyOrderElementsOf(names);
	}

}
