package io.cudapool;

import java.util.List;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import io.cudapool.typed.DeviceArray;
import io.cudapool.typed.DeviceBytes;
import io.cudapool.typed.DeviceDoubles;
import io.cudapool.typed.DeviceFloats;
import io.cudapool.typed.DeviceInts;
import io.cudapool.typed.DeviceLongs;
import io.cudapool.typed.DeviceShorts;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

class ScopeBufferTests {

	@OnBothDrivers
	void readsABufferAsEachKindOfArray(CudaDriver driver) {
		try (Rig rig = new Rig(driver, Rig.limited(GIB))) {
			rig.pools.run((scope) -> {
				assertThat(scope.upload(new short[] { 1, -2 }).toShortArray()).containsExactly(1, -2);
				assertThat(scope.upload(new int[] { 3, -4 }).toIntArray()).containsExactly(3, -4);
				assertThat(scope.upload(new long[] { 5, -6 }).toLongArray()).containsExactly(5, -6);
				assertThat(scope.upload(new float[] { 0.5f, -7 }).toFloatArray()).containsExactly(0.5f, -7);
				assertThat(scope.upload(new double[] { 0.25, -8 }).toDoubleArray()).containsExactly(0.25, -8);
				assertThat(scope.allocate(0).toFloatArray()).isEmpty();
				assertThatIllegalArgumentException().isThrownBy(scope.allocate(6)::toFloatArray)
					.withMessageContaining("multiple of 4");
			});
		}
	}

	@OnBothDrivers
	void aScopeNeverSeesEarlierData(CudaDriver driver) {
		try (Rig rig = new Rig(driver, Rig.limited(GIB))) {
			for (long reserved : new long[] { 0, 256, 0, 256 }) {
				rig.pools.scope().device(0).reserve(reserved).run((scope) -> {
					try (DeviceBuffer first = scope.allocate(8)) {
						assertThat(first.toIntArray()).containsExactly(0, 0);
						first.copyFrom(new int[] { 1, 2 });
					}
					DeviceInts second = DeviceInts.allocate(scope, 2);
					assertThat(second.toArray()).containsExactly(0, 0);
					second.copyFrom(new int[] { 3, 4 });
				});
			}
		}
	}

	@Test
	void aScopeZeroesOnlyWhatNeedsItAndOnlyOnce() {
		try (Rig rig = Rig.simulated(GIB)) {
			rig.pools.run((scope) -> {
				scope.upload(new byte[64]);
				scope.allocateUninitialized(64);
			});
			assertThat(rig.simulator().callCount("fill")).isZero();
		}
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(GIB).withZeroOnReuse(true))) {
			rig.pools.run((scope) -> scope.allocate(64));
			assertThat(rig.simulator().callCount("fill")).isOne();
			rig.pools.scope().reserve(64, 64).run((scope) -> {
				scope.allocate(64);
				scope.allocate(64);
			});
			assertThat(rig.simulator().callCount("fill")).isEqualTo(2);
		}
	}

	@OnBothDrivers
	void typedBuffersCloseWithTheirScope(CudaDriver driver) {
		try (Rig rig = new Rig(driver, Rig.limited(GIB))) {
			List<DeviceArray<?, ?>> arrays = rig.pools.call((scope) -> {
				assertThat(DeviceFloats.upload(scope, new float[] { 1, 2, 3 }).slice(1, 2).toArray()).containsExactly(2,
						3);
				assertThatIllegalArgumentException().isThrownBy(() -> DeviceLongs.allocate(scope, Long.MAX_VALUE));
				return List.of(DeviceBytes.allocate(scope, 3), DeviceShorts.allocate(scope, 3),
						DeviceInts.allocate(scope, 3), DeviceFloats.allocate(scope, 3), DeviceLongs.allocate(scope, 3),
						DeviceDoubles.allocate(scope, 3));
			});
			assertThat(arrays).extracting(DeviceArray::sizeBytes).containsExactly(3L, 6L, 12L, 12L, 24L, 24L);
			assertThat(arrays).allMatch(DeviceArray::isClosed);
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@OnBothDrivers
	void aKeptBufferOutlivesItsScope(CudaDriver driver) {
		try (Rig rig = new Rig(driver, Rig.limited(GIB))) {
			for (long reserved : new long[] { 0, MIB }) {
				ScopeSpec spec = rig.pools.scope().device(0).reserve(reserved);
				try (DeviceInts kept = spec.call((scope) -> {
					scope.allocate(4096);
					return scope.keep(DeviceInts.upload(scope, new int[] { 7, 8 }));
				})) {
					spec.run((scope) -> scope.allocateZeroed(MIB));
					assertThat(kept.toArray()).containsExactly(7, 8);
					assertThat(rig.pool.stats().usedBytes()).isEqualTo(256);
				}
				assertThat(rig.pool.stats().usedBytes()).isZero();
			}
		}
	}

	@OnBothDrivers
	void theRestOfAReservationServesOthersWhileKeptBuffersStayInPlace(CudaDriver driver) {
		for (Allocator allocator : List.of(Allocator.PAGED, Allocator.SEGMENTED)) {
			try (Rig rig = Rig.of(driver, allocator, 32 * MIB); CudaStream other = rig.pool.createStream()) {
				List<DeviceBuffer> kept = rig.pools.scope().device(0).label("job").reserve(32 * MIB).call((scope) -> {
					DeviceBuffer low = scope.upload(new int[] { 1 });
					Rig.fill(other, scope.allocate(20 * MIB), 5);
					DeviceBuffer high = scope.allocate(MIB);
					Rig.fill(other, high, 2);
					return List.of(scope.keep(low), scope.keep(high));
				});
				assertThat(rig.pool.stats().usedBytes()).isEqualTo(MIB + 256);
				Rig.assertConsistent(rig.pool);
				rig.pool.allocate(20 * MIB).zero().close();
				assertThat(kept).extracting(Rig::word).containsExactly(1, 2);
				kept.get(1).close();
				assertThat(rig.pool.stats().usedBytes()).isEqualTo(256);
				kept.get(0).close();
				rig.pool.allocate(32 * MIB).zero().close();
				rig.pool.emptyCache();
				assertThat(rig.pool.stats().reservedBytes()).isZero();
			}
		}
	}

	@Test
	void aBufferKeptFromAVeryLargeReservationHoldsOnlyItsOwnPage() {
		try (Rig rig = Rig.simulated(2 * GIB)) {
			try (DeviceBuffer kept = rig.pools.scope().reserve(GIB).call((scope) -> {
				scope.allocateUninitialized(300 * MIB);
				return scope.keep(scope.upload(new int[] { 7 }));
			})) {
				rig.pool.emptyCache();
				assertThat(rig.pool.stats().reservedBytes()).isLessThanOrEqualTo(128 * MIB);
				assertThat(Rig.word(kept)).isEqualTo(7);
			}
			rig.pool.emptyCache();
			assertThat(rig.pool.stats().reservedBytes()).isZero();
		}
	}

	@Test
	void aKeptBufferThatSharesAPageWithAnotherKeepsAllItsBytes() {
		try (Rig rig = Rig.simulated(2 * GIB)) {
			List<DeviceBuffer> kept = rig.pools.scope()
				.reserve(GIB)
				.call((scope) -> List.of(scope.keep(scope.allocate(256)),
						scope.keep(scope.allocateUninitialized(300 * MIB))));
			kept.get(0).close();
			assertThat(rig.pool.stats().usedBytes()).isBetween(300 * MIB, 512 * MIB);
			kept.get(1).close();
			assertThat(rig.pool.stats().usedBytes()).isZero();
			Rig.assertConsistent(rig.pool);
		}
	}

	@Test
	void theLabelOfASplitReservationCountsOnlyWhatIsKept() {
		try (Rig rig = Rig.simulated(GIB)) {
			DeviceBuffer kept = rig.pools.scope().label("job").reserve(MIB).call((scope) -> {
				scope.allocate(4096);
				return scope.keep(scope.allocate(256));
			});
			assertThat(rig.pool.engine().labels.totals()).containsEntry("job", 256L);
			kept.close();
			assertThat(rig.pool.engine().labels.totals()).doesNotContainKey("job");
		}
	}

	@Test
	void memoryThatIsZeroedBetweenTenantsIsNotZeroedAgain() {
		try (Rig rig = Rig.simulated(GIB)) {
			rig.pool.setTenant("acme", MemorySize.of("0"), MemorySize.of("1GiB"));
			rig.pools.scope().tenant("acme").run((scope) -> scope.allocate(64));
			assertThat(rig.simulator().callCount("fill")).isOne();
		}
	}

	@Test
	void keepsOnlyWhatTheScopeWouldClose() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(GIB));
				DeviceBuffer foreign = rig.pool.allocate(64)) {
			CudaScope ended = rig.pools.call((scope) -> {
				DeviceBuffer own = scope.allocate(64);
				DeviceFloats floats = DeviceFloats.allocate(scope, 8);
				DeviceBuffer closed = scope.allocate(64);
				closed.close();
				for (DeviceMemory wrong : List.of(foreign, own.slice(0, 64), own.asReadOnly(), floats.slice(0, 4),
						floats.slice(0, 8), floats.asReadOnly(), closed)) {
					assertThatIllegalArgumentException().isThrownBy(() -> scope.keep(wrong))
						.withMessageContaining("Cannot keep");
				}
				scope.keep(scope.allocate(0)).close();
				return scope;
			});
			assertThatIllegalStateException().isThrownBy(() -> ended.keep(foreign));
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(256);
		}
	}

}
