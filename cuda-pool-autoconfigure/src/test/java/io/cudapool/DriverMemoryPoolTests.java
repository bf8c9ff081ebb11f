package io.cudapool;

import java.time.Duration;
import java.util.List;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

class DriverMemoryPoolTests {

	@OnBothDrivers
	void allocatesOnAStreamAndFreesByClosing(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB).warmUp();
				CudaStream stream = rig.pool.createStream();
				DriverMemoryPool pool = DriverMemoryPool.create(rig.pool);
				DeviceBuffer copy = rig.pool.allocate(MIB)) {
			assertThat(pool.releaseThresholdBytes()).isZero();
			DeviceBuffer buffer = pool.allocate(stream, MIB);
			assertThat(List.of(pool.usedBytes(), pool.reservedBytes())).containsExactly(MIB, 32 * MIB);
			assertThat(pool.toString()).contains("device=0", "owned", "used=" + MemorySize.format(MIB));
			Rig.delay(stream, 30);
			Rig.fill(stream, buffer, 7);
			copy.copyFrom(buffer);
			buffer.close();
			assertThat(List.of(pool.usedBytes(), pool.reservedBytes())).containsOnly(0L);
			assertThat(Rig.word(copy)).isEqualTo(7);
		}
	}

	@OnBothDrivers
	void aFreeOnAStreamFollowsTheWorkOfEveryUser(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB).warmUp();
				CudaStream home = rig.pool.createStream();
				CudaStream reader = rig.pool.createStream();
				CudaStream freeing = rig.pool.createStream();
				DriverMemoryPool pool = DriverMemoryPool.create(rig.pool);
				DeviceBuffer errors = rig.pool.allocate(reader, 4).zero()) {
			DeviceBuffer buffer = pool.allocate(home, 32 * MIB);
			long address = buffer.address();
			Rig.fill(home, buffer, 1);
			Rig.delay(reader, 50);
			Rig.check(reader, buffer, 1, errors);
			pool.free(freeing, buffer);
			pool.free(freeing, buffer);
			assertThat(buffer.isClosed()).isTrue();
			if (rig.isSimulated()) {
				assertThat(rig.simulator().queuedWork()).as("work that nobody waited for").isPositive();
			}
			try (DeviceBuffer next = pool.allocate(freeing, 32 * MIB)) {
				assertThat(next.address()).isEqualTo(address);
				Rig.fill(freeing, next, 2);
				freeing.synchronize();
			}
			assertThat(Rig.word(errors)).isZero();
			assertThat(pool.usedBytes()).isZero();
		}
	}

	@OnBothDrivers
	void keepsMemoryBelowTheThresholdUntilTrimmed(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB); DriverMemoryPool pool = DriverMemoryPool.create(rig.pool)) {
			pool.setReleaseThreshold(Long.MAX_VALUE);
			assertThat(pool.releaseThresholdBytes()).isEqualTo(Long.MAX_VALUE);
			pool.allocate(rig.pool.defaultStream(), MIB).close();
			pool.trim(64 * MIB);
			assertThat(pool.reservedBytes()).isEqualTo(32 * MIB);
			pool.trim(0);
			assertThat(pool.reservedBytes()).isZero();
		}
	}

	@OnBothDrivers
	void anOwnedPoolLivesUntilItsLastOwnerAndBufferClose(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			DriverMemoryPool first = DriverMemoryPool.create(rig.pool);
			DriverMemoryPool second = first.retain();
			assertThat(second.handle()).isEqualTo(first.handle());
			first.close();
			first.close();
			assertThatIllegalStateException().isThrownBy(first::retain).withMessageContaining("closed");
			assertThat(first.toString()).contains("closed");
			DeviceBuffer buffer = second.allocate(rig.pool.defaultStream(), 4);
			second.close();
			assertThat(Rig.word(buffer.copyFrom(new int[] { 3 }))).isEqualTo(3);
			assertDestroyed(rig, 0);
			buffer.close();
			assertDestroyed(rig, 1);
		}
	}

	@OnBothDrivers
	void aDefaultOrBorrowedPoolIsNeverDestroyed(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB); DriverMemoryPool owner = DriverMemoryPool.create(rig.pool)) {
			for (int round = 0; round < 2; round++) {
				try (DriverMemoryPool standard = DriverMemoryPool.defaultPool(rig.pool);
						DriverMemoryPool borrowed = DriverMemoryPool.borrow(rig.pool, owner.handle());
						DeviceBuffer one = standard.allocate(rig.pool.defaultStream(), 512).zero();
						DeviceBuffer two = borrowed.allocate(rig.pool.defaultStream(), 1024).copyFrom(one)) {
					assertThat(standard.handle()).isNotIn(0L, owner.handle());
					assertThat(standard.usedBytes()).isGreaterThanOrEqualTo(512);
					assertThat(owner.usedBytes()).isEqualTo(1024);
					assertThat(Rig.word(two)).isZero();
				}
			}
			assertDestroyed(rig, 0);
		}
	}

	@OnBothDrivers
	void refusesBadInputByName(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.create(rig.pool);
				DeviceBuffer own = pool.allocate(rig.pool.defaultStream(), 8);
				DeviceBuffer foreign = rig.pool.allocate(8)) {
			CudaStream stream = own.stream();
			assertThatIllegalArgumentException().isThrownBy(() -> pool.allocate(stream, -1));
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> pool.allocate(stream, Long.MAX_VALUE));
			assertThat(pool.allocate(stream, 0).address()).isZero();
			assertThatIllegalArgumentException().isThrownBy(() -> pool.free(stream, foreign))
				.withMessageContaining("not from this pool");
			assertThatIllegalArgumentException().isThrownBy(() -> pool.free(stream, own.slice(0, 4)));
			assertThat(own.isClosed() || foreign.isClosed()).isFalse();
			assertThatIllegalArgumentException().isThrownBy(() -> pool.trim(-1));
			assertThatIllegalArgumentException().isThrownBy(() -> pool.setReleaseThreshold(-1));
			assertThatIllegalArgumentException().isThrownBy(() -> pool.access(99));
			assertThatIllegalArgumentException().isThrownBy(() -> pool.setAccess(0, PeerAccess.READ))
				.withMessageContaining("always has full access");
			assertThat(pool.access(0)).isEqualTo(PeerAccess.READ_WRITE);
			assertThatIllegalArgumentException().isThrownBy(() -> DriverMemoryPool.borrow(rig.pool, 0));
			assertThatIllegalArgumentException().isThrownBy(() -> DriverMemoryPool.behind(rig.pool))
				.withMessageContaining("cuda.pool.allocator");
			assertThatIllegalStateException().isThrownBy(pool::exportPool).withMessageContaining("createShareable");
		}
	}

	@OnBothDrivers
	void thePoolBehindADevicePoolKeepsItsLimitAndStats(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, Allocator.DRIVER, 64 * MIB)) {
			CudaStream stream = rig.pool.defaultStream();
			try (DriverMemoryPool pool = DriverMemoryPool.behind(rig.pool)) {
				DeviceBuffer buffer = pool.allocate(stream, MIB);
				assertThat(rig.pool.stats().usedBytes()).isEqualTo(pool.usedBytes()).isEqualTo(MIB);
				assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> pool.allocate(stream, GIB));
				pool.free(stream, buffer);
				pool.trim(0);
				assertThat(rig.pool.stats().reservedBytes()).isZero();
				pool.setReleaseThreshold(MIB);
				assertThat(rig.pool.stats().releaseThresholdBytes()).isEqualTo(pool.releaseThresholdBytes())
					.isEqualTo(MIB);
				assertThatIllegalStateException().isThrownBy(pool::exportPool)
					.withMessageContaining("cuda.pool.shareable");
			}
			assertThat(Rig.word(rig.pool.allocate(4).zero())).isZero();
		}
	}

	@OnBothDrivers
	void shutdownFreesOpenPoolsAndBuffers(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			DriverMemoryPool pool = DriverMemoryPool.create(rig.pool);
			DeviceBuffer buffer = pool.allocate(rig.pool.defaultStream(), MIB).zero();
			rig.pools.close();
			assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(pool::usedBytes);
			buffer.close();
			pool.close();
			assertDestroyed(rig, 1);
			if (rig.isSimulated()) {
				assertThat(rig.simulator().allocatedBytes(0)).isZero();
			}
		}
	}

	@Test
	void anotherDeviceHasTheAccessThatItIsGiven() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), 64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.create(rig.pool);
				DeviceBuffer buffer = pool.allocate(rig.pool.defaultStream(), 16);
				DeviceBuffer errors = rig.pools.allocate(1, 4).zero()) {
			CudaStream peer = errors.stream();
			Rig.fill(buffer.stream(), buffer, 1);
			assertThat(pool.access(1)).isEqualTo(PeerAccess.NONE);
			assertThatIllegalArgumentException().isThrownBy(() -> Rig.check(peer, buffer, 1, errors));
			assertThatIllegalArgumentException().isThrownBy(() -> pool.allocate(peer, 4));
			pool.setAccess(1, PeerAccess.READ);
			assertThat(pool.access(1)).isEqualTo(PeerAccess.READ);
			Rig.check(peer, buffer, 1, errors);
			assertThat(Rig.word(errors)).isZero();
			pool.setAccess(1, PeerAccess.READ_WRITE);
			Rig.fill(peer, buffer, 9);
			assertThat(Rig.word(buffer)).isEqualTo(9);
			pool.setAccess(1, PeerAccess.NONE);
			assertThat(pool.access(1)).isEqualTo(PeerAccess.NONE);
		}
	}

	@Test
	void anyWrapperOfAPoolFreesItsBuffers() {
		try (Rig rig = Rig.simulated(64 * MIB);
				DriverMemoryPool one = DriverMemoryPool.defaultPool(rig.pool);
				DriverMemoryPool another = DriverMemoryPool.defaultPool(rig.pool)) {
			CudaStream stream = rig.pool.defaultStream();
			another.free(stream, one.allocate(stream, MIB).zero());
			stream.synchronize();
			assertThat(one.usedBytes()).isZero();
		}
	}

	@Test
	void aFaultOnAPeerDoesNotKeepABufferFromBeingFreed() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), 64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.create(rig.pool)) {
			pool.setAccess(1, PeerAccess.READ_WRITE);
			DeviceBuffer buffer = pool.allocate(rig.pool.defaultStream(), MIB);
			CudaStream peer = rig.pools.require(1).defaultStream();
			rig.closeWhileAUserFails(buffer, peer);
			assertThat(peer.pool().state()).isEqualTo(DeviceState.FAILED);
			assertThat(pool.usedBytes()).isZero();
		}
	}

	@Test
	void failuresOfTheDriverLeakNothing() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			SimulatedDriver simulator = rig.simulator();
			simulator.failNext("createPool", 1);
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> DriverMemoryPool.create(rig.pool));
			try (DriverMemoryPool pool = DriverMemoryPool.create(rig.pool)) {
				DeviceBuffer buffer = pool.allocate(rig.pool.defaultStream(), MIB);
				assertThatExceptionOfType(CudaOutOfMemoryException.class)
					.isThrownBy(() -> pool.allocate(buffer.stream(), 16 * GIB))
					.withMessageContaining("is full");
				simulator.failNext("freeAsync", 1);
				assertThatExceptionOfType(CudaDriverException.class).isThrownBy(buffer::close);
			}
			rig.tick(Duration.ZERO);
			assertThat(simulator.allocatedBytes(0)).isZero();
			assertThat((long) simulator.liveStreams()).as("only the device's own")
				.isEqualTo(simulator.callCount("createBlockingStream"));
		}
	}

	@Test
	void aDeviceWithoutPoolsSaysSo() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().pools(false).build(), 64 * MIB)) {
			assertThatExceptionOfType(UnsupportedOperationException.class)
				.isThrownBy(() -> DriverMemoryPool.create(rig.pool))
				.withMessageContaining("no stream-ordered pools");
		}
	}

	/** Only the simulator can be asked about a destroyed pool. */
	private static void assertDestroyed(Rig rig, long pools) {
		if (rig.isSimulated()) {
			assertThat(rig.simulator().callCount("destroyPool")).isEqualTo(pools);
		}
	}

}
