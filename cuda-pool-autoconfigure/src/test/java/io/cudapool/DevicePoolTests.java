package io.cudapool;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.support.Allocator;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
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

class DevicePoolTests {

	@OnBothDrivers
	void countsUsedAndReservedBytes(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 256 * MIB)) {
			DeviceBuffer buffer = rig.pool.allocate(3 * MIB + 1);
			DeviceStats during = rig.pool.stats();
			buffer.close();
			rig.pool.allocate(3 * MIB + 1).close();
			assertThat(during.usedBytes()).isEqualTo(3 * MIB + 256);
			assertThat(during.cachedBytes()).isEqualTo(during.reservedBytes() - during.usedBytes());
			assertThat(during.allocator()).isEqualTo(allocator.type());
			DeviceStats after = rig.pool.stats();
			assertThat(List.of(after.usedBytes(), after.peakUsedBytes(), after.hits(), after.misses()))
				.containsExactly(0L, 3 * MIB + 256, 1L, 1L);
			assertThat(rig.pool.emptyCache()).isEqualTo(after.reservedBytes());
			rig.pool.resetStats();
			DeviceStats reset = rig.pool.stats();
			assertThat(List.of(reset.reservedBytes(), reset.peakReservedBytes(), reset.peakUsedBytes(), reset.hits(),
					reset.misses()))
				.containsOnly(0L);
		}
	}

	@Test
	void aHitMakesNoDriverCall() {
		try (Rig rig = Rig.simulated(GIB); CudaStream own = rig.pool.createStream()) {
			for (CudaStream stream : List.of(own, rig.pool.defaultStream())) {
				for (long size : new long[] { 100, MIB, 100 * MIB }) {
					rig.pool.allocate(stream, size).close();
					long calls = rig.simulator().callCount();
					for (int i = 0; i < 1000; i++) {
						rig.pool.allocate(stream, size).close();
					}
					assertThat(rig.simulator().callCount()).isEqualTo(calls);
				}
			}
		}
	}

	@OnBothDrivers
	void refusesWhatDoesNotFitAndStaysUsable(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB)) {
			DeviceBuffer held = rig.pool.allocate(40 * MIB).label("weights");
			assertThat(rig.pool.tryAllocate(40 * MIB)).isEmpty();
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> rig.pool.allocate(40 * MIB))
				.matches((ex) -> ex.reason() == Reason.LIMIT)
				.withMessageContainingAll("40 MiB", "limit 64 MiB", "'weights' 40 MiB", "cuda.pool.limit");
			held.close();
			assertThat(rig.pool.tryAllocate(64 * MIB)).isPresent();
			assertThat(rig.pool.stats().failures()).isEqualTo(2);
		}
	}

	@OnBothDrivers
	void reachesTheLimitThroughCachedAndPendingBlocks(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB).warmUp()) {
			List<DeviceBuffer> buffers = new ArrayList<>();
			for (int i = 0; i < 4; i++) {
				CudaStream stream = rig.pool.createStream();
				Rig.delay(stream, 50);
				for (int j = 0; j < 8; j++) {
					buffers.add(rig.pool.allocate(stream, (j == 0) ? 1000 : MIB).zero());
				}
			}
			buffers.forEach(DeviceBuffer::close);
			assertThat(Rig.word(rig.pool.allocate(64 * MIB).zero())).isZero();
			assertThat(rig.pool.stats().peakReservedBytes()).isEqualTo(64 * MIB);
		}
	}

	@ParameterizedTest
	@EnumSource
	void reclaimsItsOwnFreeMemoryWhenAnotherProcessFillsTheDevice(Allocator allocator) {
		try (Rig rig = Rig.of(SimulatedDriver.builder().memory(GIB).build(), allocator, 900 * MIB)) {
			List<DeviceBuffer> buffers = List.of(rig.pool.allocate(128 * MIB), rig.pool.allocate(128 * MIB));
			buffers.forEach((buffer) -> buffer.zero().close());
			rig.simulator().occupy(0, 704 * MIB);
			rig.pool.allocate(288 * MIB);
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> rig.pool.allocate(128 * MIB))
				.matches((ex) -> ex.reason() == Reason.OTHER_PROCESS)
				.withMessageContainingAll("another process", "32 MiB is free");
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo(288 * MIB);
		}
	}

	@OnBothDrivers
	void aSmallBlockPinsAtMostOnePage(CudaDriver driver) {
		try (Rig rig = new Rig(driver, Rig.limited(16 * GIB))) {
			rig.pool.allocate(GIB).close();
			rig.pool.allocate(2 * MIB);
			rig.pool.emptyCache();
			assertThat(rig.pool.stats().reservedBytes()).as("one page").isEqualTo(12 * MIB);
		}
	}

	@OnGpu
	void emptyingTheCacheGivesTheMemoryBackToTheDevice(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 4 * GIB).warmUp()) {
			DriverCalls calls = driver.calls();
			long before = rig.pool.withContext(calls::freeMemory);
			rig.pool.allocate(2 * GIB).zero().close();
			assertThat(rig.pool.withContext(calls::freeMemory)).isLessThanOrEqualTo(before - 2 * GIB);
			rig.pool.emptyCache();
			assertThat(rig.pool.withContext(calls::freeMemory)).isGreaterThanOrEqualTo(before - 4 * MIB);
		}
	}

	@OnBothDrivers
	void racingThreadsNeverPassTheLimit(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB)) {
			// Leaves less than the largest request, so that some are sure to be refused.
			DeviceBuffer ballast = rig.pool.allocate(48 * MIB);
			Rig.inThreads(16, (thread) -> {
				Random random = new Random(thread);
				try (CudaStream stream = rig.pool.createStream()) {
					for (int i = 0; i < 100; i++) {
						Optional<DeviceBuffer> buffer = rig.pool.tryAllocate(stream, 1 + random.nextInt(18 << 20));
						assertThat(rig.pool.stats().reservedBytes()).isLessThanOrEqualTo(64 * MIB);
						buffer.ifPresent(DeviceBuffer::close);
					}
				}
			});
			ballast.close();
			rig.pool.emptyCache();
			DeviceStats stats = rig.pool.stats();
			assertThat(stats.hits() + stats.misses() + stats.failures()).isEqualTo(1601);
			assertThat(stats.failures()).isPositive();
			assertThat(stats.peakReservedBytes()).isLessThanOrEqualTo(64 * MIB);
			assertThat(stats.usedBytes() + stats.reservedBytes()).isZero();
		}
	}

	@OnBothDrivers
	void refusesAbsurdSizesAtOnceWithoutFlushing(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB)) {
			rig.pool.allocate(MIB).close();
			long reserved = rig.pool.stats().reservedBytes();
			for (long size : new long[] { Long.MAX_VALUE, Long.MAX_VALUE - 100, 1L << 61, 64 * MIB + 1 }) {
				assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> rig.pool.acquire(size))
					.matches((ex) -> ex.reason() == Reason.TOO_LARGE && ex.requestedBytes() == size);
				assertThat(rig.pool.tryAllocate(size)).isEmpty();
			}
			assertThatIllegalArgumentException().isThrownBy(() -> rig.pool.allocate(-1));
			assertThatIllegalArgumentException().isThrownBy(() -> rig.pool.tryAllocate(Long.MIN_VALUE));
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo(reserved);
			assertThat(rig.pool.engine().waiters.waits()).isZero();
		}
	}

	@OnBothDrivers
	void anEmptyBufferNeedsNoDriver(CudaDriver driver) {
		AtomicLong count = new AtomicLong();
		try (Rig rig = Rig.of(DriverProxy.filtering(driver, (call) -> count.incrementAndGet() > 0), GIB)) {
			long calls = count.get();
			try (DeviceBuffer empty = rig.pool.allocate(0); DeviceBuffer other = rig.pool.acquire(0)) {
				assertThat(empty.zero().copyFrom(new byte[0]).copyFrom(other).toByteArray()).isEmpty();
				assertThat(empty.slice(0, 0).address()).isZero();
			}
			assertThat(count.get()).isEqualTo(calls);
			assertThat(rig.pool.state()).isEqualTo(DeviceState.IDLE);
		}
	}

	@OnBothDrivers
	void everyAddressIsAMultipleOf256(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, GIB)) {
			Random random = new Random(17);
			List<DeviceBuffer> live = new ArrayList<>();
			for (int i = 0; i < 1000; i++) {
				live.add(rig.pool.allocate(1 + random.nextInt(1 << (1 + random.nextInt(22)))));
				assertThat(live.get(live.size() - 1).address() % 256).isZero();
				if (random.nextBoolean()) {
					live.remove(random.nextInt(live.size())).close();
				}
			}
		}
	}

	@OnBothDrivers
	void freesByAddressOnlyWhatIsLive(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB)) {
			for (int round = 0; round < 2; round++) {
				DeviceBuffer buffer = rig.pool.allocate(4096);
				long address = buffer.address();
				assertThat(rig.pool.free(address + 256)).isFalse();
				assertThat(rig.pool.free(address)).isTrue();
				assertThat(rig.pool.free(address)).isFalse();
				assertThat(buffer.isClosed()).isTrue();
			}
			assertThat(rig.pool.free(0)).isFalse();
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@Test
	void listsUsedFreeAndPendingBlocks() {
		try (Rig rig = Rig.simulated(64 * MIB); CudaStream busy = rig.pool.createStream()) {
			DeviceBuffer first = rig.pool.allocate(busy, 512 << 10).zero();
			rig.pool.allocate((512 << 10) - 1).label("kept");
			first.close();
			assertThat(rig.pool.blocks()).map((block) -> block.state() + " " + block.sizeBytes() + " " + block.label())
				.containsExactly("pending 524288 null", "used 524288 kept", "free 1048576 null");
			busy.synchronize();
			assertThat(rig.pool.blocks().get(0).state()).isEqualTo(BlockInfo.State.FREE);
			assertThat(rig.pool.stats().fragmentation()).isEqualTo(0.75);
		}
	}

	@OnBothDrivers
	void closingTwiceFreesOnce(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB)) {
			List<DeviceBuffer> stale = new ArrayList<>();
			for (int i = 0; i < 200; i++) {
				stale.add(rig.pool.allocate(4096));
			}
			CyclicBarrier start = new CyclicBarrier(2);
			AtomicInteger freed = new AtomicInteger();
			List<Long> addresses = stale.stream().map(DeviceBuffer::address).toList();
			Rig.inThreads(2, (thread) -> {
				Rig.get(Rig.inThread(start::await));
				addresses.forEach((address) -> freed.addAndGet(rig.pool.free(address) ? 1 : 0));
				stale.forEach(DeviceBuffer::close);
			});
			assertThat(freed).hasValue(200);
			DeviceBuffer next = rig.pool.allocate(4096).copyFrom(new int[] { 7 });
			assertThat(addresses).contains(next.address());
			Collections.reverse(stale);
			for (DeviceBuffer buffer : stale) {
				buffer.close();
				assertThatIllegalStateException().isThrownBy(buffer::zero).withMessageContaining("closed");
			}
			assertThat(Rig.word(next)).isEqualTo(7);
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(4096);
		}
	}

	@OnBothDrivers
	void buffersAndStreamsOutliveTheirPoolHarmlessly(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB)) {
			CudaStream stream = rig.pool.createStream();
			DeviceBuffer buffer = rig.pool.allocate(MIB).useOn(stream);
			PinnedBuffer pinned = rig.pools.pinned().allocate(MIB);
			CudaScope scope = rig.pools.scope().reserve(MIB).open();
			Rig.fill(scope.stream(), scope.allocate(MIB), 1);
			rig.pools.close();
			long calls = rig.isSimulated() ? rig.simulator().callCount() : 0;
			assertThatIllegalStateException().isThrownBy(buffer::toByteArray).withMessageContaining("its pool");
			assertThatIllegalStateException().isThrownBy(pinned::toByteArray);
			assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> rig.pool.allocate(MIB));
			buffer.close();
			pinned.close();
			scope.close();
			stream.close();
			assertThat(rig.pool.emptyCache() + rig.pool.stats().reservedBytes()).isZero();
			if (rig.isSimulated()) {
				assertThat(rig.simulator().callCount()).isEqualTo(calls);
				assertThat(rig.simulator().allocatedBytes(0) + rig.simulator().liveStreams()).isZero();
				assertThat(rig.simulator().hasContext(0)).isFalse();
			}
		}
	}

	@OnBothDrivers
	void leavesTheCallersContextAsItWas(CudaDriver driver, Allocator allocator) {
		DriverCalls calls = driver.calls();
		long foreign = calls.createContext(0);
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB)) {
			for (long context : new long[] { 0, foreign }) {
				assertThat(Rig.get(Rig.inThread(() -> {
					calls.setCurrentContext(context);
					try (DeviceBuffer buffer = rig.pool.allocate(MIB)) {
						assertThat(Rig.word(buffer.copyFrom(new int[] { 5 }))).isEqualTo(5);
					}
					assertThat(rig.pool.emptyCache()).isPositive();
					return calls.currentContext();
				}))).isEqualTo(context);
			}
		}
		finally {
			calls.destroyContext(foreign);
		}
	}

	@Test
	void describesItself() {
		try (Rig rig = Rig.simulated(GIB)) {
			DeviceBuffer buffer = rig.pool.allocate(1536);
			assertThat(rig.pool.toString()).contains("device=0", "paged", "used=1.5 KiB", "limit=1 GiB");
			buffer.close();
			assertThat(buffer.toString()).contains("device=0", "size=1.5 KiB", "closed");
		}
	}

}
