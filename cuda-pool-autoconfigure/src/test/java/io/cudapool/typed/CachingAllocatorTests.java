package io.cudapool.typed;

import java.lang.reflect.Array;
import java.util.List;

import io.cudapool.CudaStream;
import io.cudapool.DeviceState;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatIndexOutOfBoundsException;

class CachingAllocatorTests {

	@OnBothDrivers
	void theSameTypeAndCountAfterAReclaimIsAHit(CudaDriver driver, Kind kind) {
		try (Rig rig = Rig.of(driver, 256 * MIB)) {
			CachingAllocator caching = new CachingAllocator(rig.pools);
			DeviceArray<?, ?> first = kind.plain.allocate(caching, rig.pool.defaultStream(), 1000);
			long address = first.address();
			assertThat(first.type()).isSameAs(kind.type);
			assertThat(first.length()).isEqualTo(1000);
			assertThat(first.sizeBytes()).isEqualTo(1000L * kind.width);
			caching.reclaim(first);
			assertThat(kind.plain.allocate(caching, rig.pool.defaultStream(), 1000).address()).isEqualTo(address);
			CachingStats stats = caching.stats();
			assertThat(List.of(stats.hits(), stats.misses(), stats.hits(kind.type), stats.misses(kind.type)))
				.containsOnly(1L);
			caching.resetStats();
			assertThat(caching.stats().hits() + caching.stats().misses()).isZero();
			assertThat(stats.hits()).isOne();
		}
	}

	@OnBothDrivers
	void aZeroedBufferIsZeroEvenWhenReused(CudaDriver driver, Kind kind) {
		try (Rig rig = Rig.of(driver, 256 * MIB); CudaStream stream = rig.pool.createStream()) {
			CachingAllocator caching = new CachingAllocator(rig.pools);
			DeviceArray<?, ?> dirty = kind.plain.allocate(caching, stream, 1000);
			long address = dirty.address();
			Rig.fill(stream, dirty, 7);
			caching.reclaim(dirty);
			try (DeviceArray<?, ?> zeroed = kind.zeroed.allocate(caching, stream, 1000)) {
				assertThat(zeroed.address()).isEqualTo(address);
				assertThat(zeroed.asBuffer().toByteArray()).isEqualTo(new byte[1000 * kind.width]);
			}
		}
	}

	@OnBothDrivers
	void copiesEachTypeBothWaysAndReclaimsThemTogether(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 256 * MIB)) {
			CachingAllocator caching = new CachingAllocator(rig.pools);
			DeviceFloats floats = caching.allocateFloats(0, 2).copyFrom(new float[] { 1.5f, -2 });
			DeviceDoubles doubles = caching.allocateDoubles(0, 2).copyFrom(new double[] { 1e300, -2 });
			DeviceShorts shorts = caching.allocateShorts(0, 2).copyFrom(new short[] { 1, -2 });
			DeviceBytes bytes = caching.allocateBytes(0, 2).copyFrom(new byte[] { 1, -2 });
			DeviceInts ints = caching.allocateInts(0, 2).copyFrom(new int[] { 1, -2 });
			DeviceLongs longs = caching.allocateLongs(0, 2).copyFrom(new long[] { 1L << 40, -2 });
			assertThat(floats.toArray()).containsExactly(1.5f, -2);
			assertThat(doubles.toArray()).containsExactly(1e300, -2);
			assertThat(shorts.toArray()).containsExactly(1, -2);
			assertThat(bytes.toArray()).containsExactly(1, -2);
			assertThat(ints.toArray()).containsExactly(1, -2);
			assertThat(longs.toArray()).containsExactly(1L << 40, -2);
			assertThat(shorts.copyFrom(new float[] { 0.1f, 1e5f }, HalfFormat.F16).toFloatArray(HalfFormat.F16))
				.containsExactly(0.099975586f, Float.POSITIVE_INFINITY);
			assertThat(shorts.copyFrom(new float[] { 257, 1e5f }, HalfFormat.BF16).toFloatArray(HalfFormat.BF16))
				.containsExactly(256, 99840);
			caching.reclaim(List.of(floats, doubles, shorts, bytes, ints, longs));
			assertThat(rig.pool.stats().usedBytes()).isZero();
			assertThatIllegalStateException().isThrownBy(floats::toArray).withMessageContaining("closed");
		}
	}

	@OnBothDrivers
	void slicesCountInElementsAndOwnNothing(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 256 * MIB)) {
			CachingAllocator caching = new CachingAllocator(rig.pools);
			DeviceInts ints = caching.allocateZeroedInts(0, 6);
			ints.slice(0, 2).copyFrom(new int[] { 4, 5 }).copyTo(ints.slice(2, 2));
			ints.slice(5, 1).copyFrom(ints.slice(1, 1)).close();
			ints.asBuffer().close();
			ints.stream().launch(Rig.INCREMENT, Rig.GRID, ints.slice(3, 3), 3L);
			assertThat(ints.toArray()).containsExactly(4, 5, 4, 6, 1, 6);
			assertThat(ints.toString()).contains("DeviceInts", "6 x u32");
			assertThatIndexOutOfBoundsException().isThrownBy(() -> ints.slice(5, 2));
			assertThatIndexOutOfBoundsException().isThrownBy(() -> ints.slice(1L << 62, 1));
			assertThatIndexOutOfBoundsException().isThrownBy(() -> ints.copyFrom(new int[7]));
			assertThatExceptionOfType(UnsupportedOperationException.class).isThrownBy(ints.asReadOnly()::zero);
		}
	}

	@OnBothDrivers
	void sharesThePoolsCacheAndLimit(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			CachingAllocator caching = new CachingAllocator(rig.pools);
			rig.pool.allocate(48 * MIB).close();
			DeviceFloats floats = caching.allocateFloats(0, 12 * MIB);
			assertThat(caching.stats().hits(ElementType.F32)).isOne();
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> caching.allocateBytes(0, 32 * MIB));
			floats.close();
			CachingStats stats = caching.stats();
			assertThat(stats.cachedBytes()).isEqualTo(rig.pool.stats().reservedBytes()).isPositive();
			assertThat(stats.cachedBuffers()).isEqualTo(rig.pool.stats().freeBlocks()).isPositive();
			assertThat(caching.emptyCache()).isEqualTo(stats.cachedBytes());
			assertThat(caching.stats().cachedBytes() + caching.stats().cachedBuffers()).isZero();
		}
	}

	@OnBothDrivers
	void countsEveryRequestOfManyThreads(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 256 * MIB)) {
			CachingAllocator caching = new CachingAllocator(rig.pools);
			Rig.inThreads(6, (thread) -> {
				for (int i = 0; i < 500; i++) {
					Kind.values()[thread].plain.allocate(caching, rig.pool.defaultStream(), 1 + i).close();
				}
			});
			CachingStats stats = caching.stats();
			assertThat(ElementType.NUMERIC).allMatch((type) -> stats.hits(type) + stats.misses(type) == 500);
			assertThat(stats.misses()).isEqualTo(rig.pool.stats().misses());
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@Test
	void impossibleAndEmptyCountsNeverReachTheDriver() {
		try (Rig rig = Rig.simulated(256 * MIB)) {
			CachingAllocator caching = new CachingAllocator(rig.pools);
			long calls = rig.simulator().callCount();
			for (long count : new long[] { -1, 1L << 60, 1L << 61, (1L << 61) + 1, Long.MAX_VALUE }) {
				assertThatIllegalArgumentException().isThrownBy(() -> caching.allocateDoubles(0, count))
					.withMessageContainingAll(count + " elements of f64", "overflow");
			}
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> caching.allocateBytes(0, Long.MAX_VALUE));
			assertThatIllegalArgumentException().isThrownBy(() -> caching.allocateFloats(3, 1))
				.withMessageContaining("Device 3 has no pool");
			for (Kind kind : Kind.values()) {
				try (DeviceArray<?, ?> empty = kind.zeroed.allocate(caching, rig.pool.defaultStream(), 0)) {
					assertThat(empty.isEmpty()).isTrue();
					assertThat(empty.address()).isZero();
					assertThat(Array.getLength(empty.toArray())).isZero();
				}
			}
			assertThat(rig.simulator().callCount()).isEqualTo(calls);
			assertThat(caching.stats().hits() + caching.stats().misses()).isZero();
		}
	}

	@Test
	void aFailedZeroingLeaksNothing() {
		try (Rig rig = Rig.simulated(256 * MIB)) {
			rig.simulator().failNext("fill", 1);
			assertThatExceptionOfType(CudaDriverException.class)
				.isThrownBy(() -> new CachingAllocator(rig.pools).allocateZeroedLongs(0, 10));
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@Test
	void closesOnlyThePoolsThatItMade() {
		SimulatedDriver driver = SimulatedDriver.builder().devices(2).build();
		try (CachingAllocator owner = CachingAllocator.create(driver)) {
			DeviceFloats floats = owner.allocateFloats(1, 10);
			new CachingAllocator(owner.pools()).close();
			assertThat(floats.isClosed()).isFalse();
			assertThat(driver.allocatedBytes(1)).isPositive();
		}
		assertThat(driver.allocatedBytes(1)).isZero();
	}

	@OnGpu
	void worksWithNoSettingsAtAll() {
		CachingAllocator caching = CachingAllocator.create();
		try (caching; DeviceFloats floats = caching.allocateZeroedFloats(0, 3)) {
			assertThat(floats.toArray()).containsExactly(0, 0, 0);
		}
		assertThat(caching.pools().pools().get(0).state()).isEqualTo(DeviceState.CLOSED);
	}

	enum Kind {

		FLOATS(ElementType.F32, 4, CachingAllocator::allocateFloats, CachingAllocator::allocateZeroedFloats),

		DOUBLES(ElementType.F64, 8, CachingAllocator::allocateDoubles, CachingAllocator::allocateZeroedDoubles),

		SHORTS(ElementType.U16, 2, CachingAllocator::allocateShorts, CachingAllocator::allocateZeroedShorts),

		BYTES(ElementType.U8, 1, CachingAllocator::allocateBytes, CachingAllocator::allocateZeroedBytes),

		INTS(ElementType.U32, 4, CachingAllocator::allocateInts, CachingAllocator::allocateZeroedInts),

		LONGS(ElementType.I64, 8, CachingAllocator::allocateLongs, CachingAllocator::allocateZeroedLongs);

		final ElementType<?> type;

		final int width;

		final Method plain;

		final Method zeroed;

		Kind(ElementType<?> type, int width, Method plain, Method zeroed) {
			this.type = type;
			this.width = width;
			this.plain = plain;
			this.zeroed = zeroed;
		}

	}

	interface Method {

		DeviceArray<?, ?> allocate(CachingAllocator caching, CudaStream stream, long count);

	}

}
