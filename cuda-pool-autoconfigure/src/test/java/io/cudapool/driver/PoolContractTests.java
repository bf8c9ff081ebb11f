package io.cudapool.driver;

import io.cudapool.error.CudaDriverException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.BeforeEach;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

/**
 * The driver's stream-ordered pools.
 */
class PoolContractTests extends DriverContract {

	private long pool;

	@BeforeEach
	void createPool() {
		assumeTrue(device().supportsPools());
		this.pool = own(this.calls.createPool(0, false), this.calls::destroyPool);
	}

	@OnBothDrivers
	void countsRequestedBytesAndReservesInChunks() {
		long address = this.calls.allocateFromPool(this.pool, 100, this.stream);
		write(address, 3);
		assertThat(read(address, 1)).containsExactly(3);
		assertThat(attribute(Cuda.POOL_USED_BYTES)).isEqualTo(100);
		assertThat(attribute(Cuda.POOL_RESERVED_BYTES)).isEqualTo(32 * MIB);
		this.calls.freeAsync(address, this.stream);
		this.calls.synchronizeContext();
		assertThat(attribute(Cuda.POOL_USED_BYTES)).isZero();
	}

	@OnBothDrivers
	void trimsAFreeThatWasSynchronisedButNotOneThatWasOnlyQueried() {
		this.calls.setPoolAttribute(this.pool, Cuda.POOL_RELEASE_THRESHOLD, -1);
		long event = own(this.calls.createEvent(), this.calls::destroyEvent);
		this.calls.freeAsync(this.calls.allocateFromPool(this.pool, 100, this.stream), this.stream);
		this.calls.recordEvent(event, this.stream);
		Rig.until(() -> this.calls.isEventComplete(event));
		this.calls.trimPool(this.pool, 0);
		assertThat(attribute(Cuda.POOL_RESERVED_BYTES)).isEqualTo(32 * MIB);
		this.calls.synchronizeEvent(event);
		this.calls.trimPool(this.pool, 0);
		assertThat(attribute(Cuda.POOL_RESERVED_BYTES)).isZero();
	}

	@OnBothDrivers
	void sizeZeroGivesANullAddress() {
		assertThat(this.calls.allocateFromPool(this.pool, 0, this.stream)).isZero();
	}

	@OnBothDrivers
	void emptiesAtSynchronisationByDefault() {
		assertThat(attribute(Cuda.POOL_RELEASE_THRESHOLD)).isZero();
		allocateAndFree(100);
		assertThat(attribute(Cuda.POOL_RESERVED_BYTES)).isZero();
		assertThat(attribute(Cuda.POOL_PEAK_RESERVED_BYTES)).isEqualTo(32 * MIB);
		this.calls.setPoolAttribute(this.pool, Cuda.POOL_PEAK_RESERVED_BYTES, 0);
		assertThat(attribute(Cuda.POOL_PEAK_RESERVED_BYTES)).isZero();
	}

	@OnBothDrivers
	void keepsMemoryBelowTheThresholdUntilTrimmed() {
		this.calls.setPoolAttribute(this.pool, Cuda.POOL_RELEASE_THRESHOLD, 1L << 40);
		assertThat(attribute(Cuda.POOL_RELEASE_THRESHOLD)).isEqualTo(1L << 40);
		allocateAndFree(100);
		this.calls.trimPool(this.pool, 64 * MIB);
		assertThat(attribute(Cuda.POOL_RESERVED_BYTES)).isEqualTo(32 * MIB);
		this.calls.trimPool(this.pool, 0);
		assertThat(attribute(Cuda.POOL_RESERVED_BYTES)).isZero();
	}

	@OnBothDrivers
	void theThresholdIsNotACap() {
		this.calls.setPoolAttribute(this.pool, Cuda.POOL_RELEASE_THRESHOLD, MIB);
		allocateAndFree(64 * MIB);
		assertThat(attribute(Cuda.POOL_PEAK_RESERVED_BYTES)).isGreaterThanOrEqualTo(64 * MIB);
	}

	@OnBothDrivers
	void allocatesWithNoCurrentContext() {
		onAnotherThread(() -> own(this.calls.allocateFromPool(this.pool, 100, this.stream), this.calls::free));
		assertThat(attribute(Cuda.POOL_USED_BYTES)).isEqualTo(100);
	}

	@OnBothDrivers
	void theDefaultPoolCannotBeDestroyed() {
		long defaultPool = this.calls.defaultPool(0);
		assertThat(defaultPool).isNotIn(0L, this.pool).isEqualTo(this.calls.defaultPool(0));
		assertFails(Cuda.ERROR_INVALID_VALUE, () -> this.calls.destroyPool(defaultPool));
	}

	@OnBothDrivers
	void theOwnerKeepsItsAccess() {
		assertFails(Cuda.ERROR_INVALID_DEVICE, () -> this.calls.setPoolAccess(this.pool, 0, Cuda.ACCESS_NONE));
		assertThat(this.calls.poolAccess(this.pool, 0)).isEqualTo(Cuda.ACCESS_READ_WRITE);
	}

	@OnBothDrivers
	void onlyAShareablePoolExports() {
		assertFails(Cuda.ERROR_INVALID_VALUE, () -> this.calls.exportPool(this.pool));
	}

	@OnBothDrivers
	void anImportedPoolShowsTheExportersBytesAndCannotAllocate() {
		long shared = own(this.calls.createPool(0, true), this.calls::destroyPool);
		long address = own(this.calls.allocateFromPool(shared, 8, this.stream), this.calls::free);
		write(address, 7, 8);
		this.calls.synchronizeStream(this.stream);
		int descriptor = this.calls.exportPool(shared);
		long imported = own(this.calls.importPool(descriptor), this.calls::destroyPool);
		this.calls.closeDescriptor(descriptor);
		this.calls.setPoolAccess(imported, 0, Cuda.ACCESS_READ_WRITE);
		byte[] data = this.calls.exportPointer(address);
		assertThat(data).hasSize(64);
		assertThat(read(own(this.calls.importPointer(imported, data), this.calls::free), 2)).containsExactly(7, 8);
		assertThatExceptionOfType(CudaDriverException.class)
			.isThrownBy(() -> this.calls.allocateFromPool(imported, 8, this.stream));
	}

	private long attribute(int attribute) {
		return this.calls.poolAttribute(this.pool, attribute);
	}

	private void allocateAndFree(long bytes) {
		this.calls.freeAsync(this.calls.allocateFromPool(this.pool, bytes, this.stream), this.stream);
		this.calls.synchronizeStream(this.stream);
	}

}
