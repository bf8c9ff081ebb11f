package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.Device;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.CudaDriverException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * Memory that goes back by other means than a close that succeeds.
 */
class ReclaimingTests {

	@OnBothDrivers
	void aStaleAddressFreesNothingOfAScopeOrAGuest(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			long address;
			try (DeviceBuffer own = rig.pool.allocate(MIB)) {
				address = own.address();
			}
			Device device = rig.pool.engine();
			Span guests = device.allocations.allocate(device.streams.defaultStream, MIB, device.tenants.anonymous);
			assertThat(guests.address()).isEqualTo(address);
			assertThat(rig.pool.free(address)).isFalse();
			guests.close();
			try (CudaScope scope = rig.pools.scope().reserve(MIB).open()) {
				for (DeviceBuffer buffer : List.of(scope.allocate(MIB), scope.allocate(MIB))) {
					assertThat(rig.pool.free(buffer.address())).isFalse();
					assertThat(buffer.isClosed()).isFalse();
				}
			}
		}
	}

	@Test
	void aReportFreesItsOwnBufferAndNoOther() {
		try (Rig rig = Rig.simulated(64 * MIB); Rig other = Rig.simulated(64 * MIB)) {
			DeviceBuffer first = rig.pool.allocate(MIB);
			DeviceBuffer foreign = other.pool.allocate(MIB);
			rig.tick(Duration.ofHours(1));
			LeakReport report = rig.pool.suspectedLeaks().get(0);
			assertThat(other.pool.free(report)).isFalse();
			assertThat(rig.pool.free(report)).isTrue();
			DeviceBuffer later = rig.pool.allocate(MIB);
			assertThat(later.address()).isEqualTo(report.address());
			assertThat(rig.pool.free(report)).isFalse();
			assertThat(List.of(first, later, foreign)).map(DeviceBuffer::isClosed).containsExactly(true, false, false);
		}
	}

	@ParameterizedTest
	@EnumSource(LeakDetection.class)
	void aBufferThatACancelledStageDroppedGoesBackAndAUsedOneStays(LeakDetection mode) {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(8 * MIB).withLeakDetection(mode, Duration.ZERO))) {
			long used = Rig.get(rig.pool.acquireAsync(2 * MIB)).address();
			DeviceBuffer kept = Rig.get(rig.pool.acquireAsync(2 * MIB));
			dropInACancelledStage(rig.pool, 4 * MIB);
			Rig.until(() -> {
				System.gc();
				rig.tick(Duration.ZERO);
				return rig.pool.stats().usedBytes() <= 4 * MIB;
			});
			assertThat(kept.isClosed()).isFalse();
			assertThat(rig.pool.free(used)).isTrue();
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(2 * MIB);
			kept.close();
		}
	}

	private static void dropInACancelledStage(DevicePool pool, long bytes) {
		DeviceBuffer inTheWay = pool.allocate(bytes);
		CompletableFuture<DeviceBuffer> future = pool.acquireAsync(bytes);
		future.thenAccept(DeviceBuffer::close).cancel(true);
		inTheWay.close();
		Rig.get(future);
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void aReleaseThatTheDriverKeepsFailingIsFinishedLater(boolean borrowed) {
		try (Rig rig = Rig.simulated(64 * MIB); CudaStream own = rig.pool.createStream()) {
			long handle = rig.pool.withContext(rig.driver.calls()::createStream);
			CudaStream user = borrowed ? rig.pool.borrowStream(handle) : own;
			DeviceBuffer buffer = rig.pool.allocate(MIB).label("stubborn");
			Rig.fill(user, buffer, 1);
			failToClose(rig, buffer, "recordEvent", "synchronizeStream");
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(MIB);
			rig.tick(Duration.ZERO);
			assertThat(rig.pool.stats().usedBytes()).isZero();
			assertThat(rig.pool.engine().labels.totals()).isEmpty();
			assertThat(Rig.word(rig.pool.allocate(MIB).zero())).isZero();
		}
	}

	@Test
	void soIsAFreeInAPoolOfTheDriver() {
		try (Rig rig = Rig.simulated(64 * MIB); DriverMemoryPool pool = DriverMemoryPool.create(rig.pool)) {
			failToClose(rig, pool.allocate(rig.pool.defaultStream(), MIB), "freeAsync");
			rig.tick(Duration.ZERO);
			assertThat(pool.usedBytes()).isZero();
		}
	}

	private static void failToClose(Rig rig, DeviceBuffer buffer, String... calls) {
		for (String call : calls) {
			for (int i = 0; i < 4; i++) {
				rig.simulator().failNext(call, Cuda.ERROR_INVALID_VALUE);
			}
		}
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(buffer::close);
		rig.simulator().clearFaults();
		assertThat(buffer.isClosed()).isTrue();
	}

}
