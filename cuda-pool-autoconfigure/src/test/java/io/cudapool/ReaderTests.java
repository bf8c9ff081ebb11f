package io.cudapool;

import io.cudapool.driver.CudaDriver;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

class ReaderTests {

	@OnBothDrivers
	void aCopyOutOfAReadOnlyViewDoesNotWaitForAnotherReader(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB).warmUp();
				CudaStream other = rig.pool.createStream();
				CudaStream home = rig.pool.createStream()) {
			DeviceBuffer weights = rig.pool.allocate(home, 4096).copyFrom(new int[] { 5 });
			DeviceBuffer errors = rig.pool.allocate(other, 4);
			if (rig.isSimulated()) {
				rig.hold(other);
			}
			Rig.delay(other, 1000);
			Rig.check(other, weights.asReadOnly(), 0, errors);
			assertThat(Rig.get(Rig.inThread(() -> Rig.word(weights.asReadOnly())))).isEqualTo(5);
			assertThat(other.state().timeline.isIdle()).isFalse();
		}
	}

	@OnBothDrivers
	void readersStillWaitForWritersAndWritersForReaders(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB).warmUp();
				CudaStream other = rig.pool.createStream();
				CudaStream home = rig.pool.createStream()) {
			DeviceBuffer written = rig.pool.allocate(home, 4096);
			Rig.delay(other, 30);
			Rig.fill(other, written, 9);
			assertThat(Rig.word(written.asReadOnly())).isEqualTo(9);
			DeviceBuffer read = rig.pool.allocate(home, 4096);
			DeviceBuffer errors = rig.pool.allocate(other, 4).zero();
			Rig.fill(home, read, 3);
			Rig.delay(other, 30);
			Rig.check(other, read.asReadOnly(), 3, errors);
			assertThat(Rig.word(read.zero())).isZero();
			assertThat(Rig.word(errors)).isZero();
		}
	}

}
