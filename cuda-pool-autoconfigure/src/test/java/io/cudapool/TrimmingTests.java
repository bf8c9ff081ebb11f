package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.InvalidSettingException;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

class TrimmingTests {

	private static final Duration SECOND = Duration.ofSeconds(1);

	@OnBothDrivers
	void trimsToASizeAndToTheInitialSize(CudaDriver driver, Allocator allocator) {
		try (Rig rig = new Rig(driver,
				Rig.limited(GIB).withAllocator(allocator.type()).withInitialSize(MemorySize.of("32MiB")))) {
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo(32 * MIB);
			chunks(rig, 4).forEach((buffer) -> buffer.zero().close());
			assertThat(rig.pool.trim(GIB)).isZero();
			assertThat(rig.pool.trim(96 * MIB)).isEqualTo(32 * MIB);
			assertThat(rig.pool.trim()).isEqualTo(64 * MIB);
			assertThat(rig.pool.stats().misses()).isEqualTo(3);
		}
	}

	@OnBothDrivers
	void housekeepingReleasesDownToTheThreshold(CudaDriver driver, Allocator allocator) {
		try (Rig rig = new Rig(driver,
				Rig.limited(GIB).withAllocator(allocator.type()).withReleaseThreshold(MemorySize.of("64MiB")))) {
			chunks(rig, 4).forEach(DeviceBuffer::close);
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo(128 * MIB);
			rig.pool.defaultStream().synchronize();
			rig.tick(SECOND);
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo(64 * MIB);
			assertThat(rig.pool.setReleaseThreshold(MemorySize.ZERO)).isEqualTo(64 * MIB);
		}
	}

	@Test
	void housekeepingRunsByItself() {
		try (CudaPools pools = CudaPools.builder(SimulatedDriver.create()).build()) {
			DevicePool pool = pools.addDevice(0, PoolSettings.defaults().withReleaseThreshold(MemorySize.ZERO));
			pool.allocate(MIB).close();
			Rig.until(() -> pool.stats().reservedBytes() == 0);
			assertThat(pool.stats().peakReservedBytes()).isPositive();
		}
	}

	@Test
	void anIdlePoolShrinksAndABusyOneDoesNot() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(GIB).withIdleTrim(Duration.ofSeconds(10)))) {
			for (int second = 0; second < 30; second++) {
				rig.pool.allocate(MIB).close();
				rig.tick(SECOND);
			}
			rig.tick(Duration.ofSeconds(9));
			assertThat(rig.pool.stats().misses()).isOne();
			assertThat(rig.pool.stats().reservedBytes()).isPositive();
			rig.tick(SECOND);
			assertThat(rig.pool.stats().reservedBytes()).isZero();
		}
	}

	@OnBothDrivers
	void aLoweredLimitTakesEffectAsBuffersClose(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, GIB)) {
			List<DeviceBuffer> held = chunks(rig, 4);
			held.get(0).copyFrom(new int[] { 3 });
			assertThat(rig.pool.setLimit(MemorySize.of("64MiB"))).isZero();
			assertThat(Rig.word(held.get(0))).isEqualTo(3);
			assertThat(rig.pool.tryAllocate(1)).isEmpty();
			held.subList(1, 4).forEach(DeviceBuffer::close);
			rig.pool.defaultStream().synchronize();
			rig.tick(SECOND);
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo(64 * MIB);
			assertThat(rig.pool.tryAllocate(32 * MIB)).isPresent();
			assertThatExceptionOfType(InvalidSettingException.class)
				.isThrownBy(() -> rig.pool.setLimit(MemorySize.of("100TiB")));
		}
	}

	@Test
	void aChangedLimitServesOrFailsTheWaiters() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			chunks(rig, 2);
			CompletableFuture<DeviceBuffer> large = rig.pool.acquireAsync(60 * MIB);
			CompletableFuture<DeviceBuffer> small = rig.pool.acquireAsync(MIB);
			rig.pool.setLimit(MemorySize.of("32MiB"));
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> Rig.get(large))
				.matches((ex) -> ex.reason() == Reason.TOO_LARGE);
			rig.pool.setLimit(MemorySize.of("128MiB"));
			assertThat(Rig.get(small).sizeBytes()).isEqualTo(MIB);
		}
	}

	@Test
	void aDrainingDeviceFinishesItsScopesAndEmpties() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), GIB)) {
			try (CudaScope open = rig.pools.scope().device(0).open()) {
				rig.pool.allocate(100 * MIB).close();
				assertThat(rig.pool.drain()).isEqualTo(100 * MIB);
				assertThat(rig.pool.state()).isEqualTo(DeviceState.DRAINING);
				open.allocateZeroed(MIB);
				assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> rig.pool.allocate(MIB));
				rig.pools.allocate(1, 900 * MIB);
				assertThat(rig.pools.<Integer>call((scope) -> scope.pool().id())).isOne();
			}
			assertThat(rig.pool.stats().reservedBytes()).isZero();
			rig.pool.resume();
			assertThat(rig.pools.<Integer>call((scope) -> scope.pool().id())).isZero();
		}
	}

	@Test
	void aLimitBelowOnePageIsRefused() {
		try (Rig rig = Rig.simulated(16 * GIB)) {
			assertThatExceptionOfType(InvalidSettingException.class)
				.isThrownBy(() -> rig.pool.setLimit(MemorySize.of("8MiB")))
				.withMessageContaining("at least 12 MiB");
		}
	}

	private static List<DeviceBuffer> chunks(Rig rig, int count) {
		return IntStream.range(0, count).mapToObj((i) -> rig.pool.allocate(32 * MIB)).toList();
	}

}
