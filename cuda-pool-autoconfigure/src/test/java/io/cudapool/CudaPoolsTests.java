package io.cudapool;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicReference;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.InvalidSettingException;
import io.cudapool.support.Allocator;
import io.cudapool.support.LogCapture;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

class CudaPoolsTests {

	private final SimulatedDriver two = SimulatedDriver.builder().devices(2).memory(GIB).build();

	@Test
	void eachDeviceHasItsOwnLimitAndTheTotalsAddUp() {
		try (CudaPools pools = CudaPools.builder(this.two).build()) {
			pools.addDevice(1, Rig.limited(128 * MIB));
			assertThat(pools.pool(0)).isEmpty();
			assertThatIllegalArgumentException().isThrownBy(() -> pools.allocate(0, 1)).withMessageContaining("[1]");
			pools.addDevice(0, PoolSettings.defaults().withLimit(MemorySize.of("25%")));
			pools.allocate(0, MIB);
			pools.allocate(1, 2 * MIB);
			assertThat(pools.stats().devices()).map(DeviceStats::limitBytes).containsExactly(256 * MIB, 128 * MIB);
			assertThat(pools.stats().total().usedBytes()).isEqualTo(3 * MIB);
			assertThat(pools.pool(7)).isEmpty();
			for (int id : new int[] { 1, 2, -1 }) {
				assertThatExceptionOfType(InvalidSettingException.class)
					.isThrownBy(() -> pools.addDevice(id, PoolSettings.defaults()));
			}
		}
	}

	@Test
	void anUnusedDeviceNeverGetsAContext() {
		try (Rig rig = Rig.of(this.two, 256 * MIB)) {
			rig.pools.scope().device(1).run((scope) -> scope.upload(new byte[1 << 20]).toByteArray());
			rig.pools.pinned().allocate(MIB).close();
			rig.pools.stats();
			rig.pools.emptyCache();
			rig.pools.resetStats();
			rig.pool.blocks();
			rig.pool.drain();
			rig.tick(Duration.ofSeconds(1));
		}
		assertThat(this.two.everHadContext(0)).isFalse();
		assertThat(this.two.everHadContext(1)).isTrue();
	}

	@Test
	void worksFromAThreadThatHasAnotherDevicesContext() {
		try (Rig rig = Rig.of(this.two, 256 * MIB)) {
			rig.pool.withContext(() -> {
				rig.pools.allocate(1, MIB).zero().close();
				assertThat(rig.pools.emptyCache()).isPositive();
				assertThat(this.two.calls().currentDevice()).isZero();
				return null;
			});
		}
	}

	@Test
	void aScopeGoesToTheLeastLoadedDevice() {
		try (Rig rig = Rig.of(this.two, 256 * MIB)) {
			try (CudaScope first = rig.pools.scope().open(); CudaScope second = rig.pools.scope().open()) {
				assertThat(second.pool()).isNotSameAs(first.pool());
			}
			rig.pools.allocate(0, 100 * MIB);
			assertThat(rig.pools.<Integer>call((scope) -> scope.pool().id())).isOne();
			rig.pools.allocate(1, 200 * MIB);
			assertThat(rig.pools.<Integer>call((scope) -> scope.pool().id())).isZero();
		}
	}

	@OnBothDrivers
	void aScopeFreesItsBuffersAlsoOnAnException(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB)) {
			AtomicReference<CudaScope> escaped = new AtomicReference<>();
			assertThatIllegalArgumentException().isThrownBy(() -> rig.pools.run((scope) -> {
				escaped.set(scope);
				Rig.fill(scope.stream(), scope.allocate(MIB), 1);
				scope.allocate(-1);
			}));
			assertThat(rig.pool.stats().usedBytes()).isZero();
			assertThatIllegalStateException().isThrownBy(() -> escaped.get().allocate(1));
		}
	}

	@OnBothDrivers
	void usesAContextThatTheCallerSupplies(CudaDriver driver, Allocator allocator) {
		DriverCalls calls = driver.calls();
		long context = calls.createContext(0);
		try (CudaPools pools = CudaPools.builder(driver).build()) {
			DevicePool pool = pools.addDevice(0, Rig.limited(64 * MIB).withAllocator(allocator.type()), context);
			assertThat(pool.withContext(calls::currentContext)).isEqualTo(context);
			pools.run((scope) -> {
				DeviceBuffer buffer = scope.allocate(MIB);
				Rig.fill(scope.stream(), buffer, 11);
				assertThat(Rig.word(buffer)).isEqualTo(11);
			});
		}
		finally {
			calls.destroyContext(context);
		}
	}

	@Test
	void fallsBackToSegmentsAndSaysSo() {
		SimulatedDriver plain = SimulatedDriver.builder().virtualMemory(false).pools(false).build();
		try (LogCapture log = new LogCapture(); CudaPools pools = CudaPools.builder(plain).build()) {
			for (AllocatorType type : new AllocatorType[] { AllocatorType.PAGED, AllocatorType.DRIVER }) {
				assertThatExceptionOfType(InvalidSettingException.class)
					.isThrownBy(() -> pools.addDevice(0, PoolSettings.defaults().withAllocator(type)))
					.withMessageContaining("allocator '" + type + "'");
			}
			assertThat(pools.addDevice(0, PoolSettings.defaults()).stats().allocator())
				.isEqualTo(AllocatorType.SEGMENTED);
			assertThat(log.text()).contains("segmented allocator, as it has no virtual-memory support");
		}
	}

	@ParameterizedTest
	@EnumSource(names = { "PAGED", "DRIVER" })
	void aPeerReachesThePoolsMemoryAlsoAfterItWasMoved(Allocator allocator) {
		PoolSettings settings = Rig.limited(64 * MIB).withAllocator(allocator.type());
		try (Rig rig = new Rig(this.two, settings.withPeerAccess(1, PeerAccess.READ_WRITE))) {
			CudaStream peer = rig.pools.pool(1).orElseThrow().createStream();
			for (long size : new long[] { 20 * MIB, 30 * MIB }) {
				try (DeviceBuffer buffer = rig.pool.allocate(size)) {
					rig.pool.allocate(MIB);
					Rig.fill(peer, buffer.slice(size - 4, 4), 6);
					assertThat(Rig.word(buffer.slice(size - 4, 4))).isEqualTo(6);
				}
			}
		}
	}

	@Test
	void theSegmentedAllocatorRefusesPeerAccess() {
		try (CudaPools pools = CudaPools.builder(this.two).build()) {
			assertThatExceptionOfType(InvalidSettingException.class).isThrownBy(() -> pools.addDevice(0,
					PoolSettings.defaults().withAllocator(AllocatorType.SEGMENTED).withPeerAccess(1, PeerAccess.READ)))
				.withMessageContaining("peer-access.1");
		}
	}

}
