package io.cudapool;

import java.util.List;
import java.util.stream.IntStream;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.memory.Lease;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

/**
 * Each pool here is just large enough that the memory under test must be reused.
 */
class OrderingTests {

	private static final long SLOW = 100;

	@OnBothDrivers
	void aDeclaredStreamReadsTheOldBytesAfterTheHomeStreamReusesTheBlock(CudaDriver driver, Allocator allocator,
			Home home) {
		try (Rig rig = Rig.of(driver, allocator, 32 * MIB).warmUp(); CudaStream b = rig.pool.createStream()) {
			CudaStream a = (home == Home.DEFAULT_STREAM) ? rig.pool.defaultStream() : rig.pool.createStream();
			DeviceBuffer copy = rig.pool.allocate(b, 4 * MIB);
			DeviceBuffer old = rig.pool.allocate(a, 20 * MIB);
			Rig.fill(a, old, 100);
			if (home == Home.ZEROING_QUEUED) {
				Rig.delay(a, SLOW);
				old.zero();
			}
			old.useOn(b);
			Rig.delay(b, SLOW);
			long from = old.address();
			rig.pool.withContext(() -> {
				driver.calls().copy(copy.address(), from, 4 * MIB, b.handle());
				return null;
			});
			old.close();
			Rig.fill(a, rig.pool.allocate(a, 20 * MIB), 900);
			a.synchronize();
			assertThat(Rig.word(copy)).isEqualTo((home == Home.ZEROING_QUEUED) ? 0 : 100);
		}
	}

	@OnBothDrivers
	void aMergedBlockWaitsForBothHalves(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 32 * MIB).warmUp()) {
			DeviceBuffer errors = rig.pool.allocate(4).zero();
			List<CudaStream> streams = IntStream.range(0, 3).mapToObj((i) -> rig.pool.createStream()).toList();
			List<DeviceBuffer> halves = List.of(rig.pool.allocate(streams.get(0), 14 * MIB),
					rig.pool.allocate(streams.get(1), 14 * MIB));
			for (int i = 0; i < 2; i++) {
				Rig.fill(streams.get(i), halves.get(i), i);
				Rig.delay(streams.get(i), SLOW * (i + 1));
				Rig.check(streams.get(i), halves.get(i), i, errors);
			}
			halves.forEach(DeviceBuffer::close);
			Rig.fill(streams.get(2), rig.pool.allocate(streams.get(2), 28 * MIB), 77);
			streams.get(2).synchronize();
			assertThat(Rig.word(errors)).isZero();
		}
	}

	@OnBothDrivers
	void aNewStreamInheritsNothingFromADestroyedOne(CudaDriver driver, Allocator allocator, Ending ending) {
		DriverCalls calls = driver.calls();
		try (Rig rig = Rig.of(driver, allocator, 32 * MIB).warmUp()) {
			DeviceBuffer errors = rig.pool.allocate(4).zero();
			CudaStream first = (ending == Ending.CLOSED) ? rig.pool.createStream() : borrowNew(rig);
			long handle = first.handle();
			DeviceBuffer big = rig.pool.allocate(first, 20 * MIB);
			try (big; DeviceBuffer small = rig.pool.allocate(first, 4096); DeviceBuffer own = rig.pool.allocate(4)) {
				Rig.fill(first, small, 1);
				Rig.fill(first, big, 2);
				Rig.delay(first, SLOW);
				Rig.check(first, small, 1, own.zero());
				Rig.check(first, big, 2, own);
				errors.copyFrom(own);
			}
			if (ending != Ending.BEHIND_THE_POOLS_BACK) {
				first.close();
			}
			if (ending != Ending.CLOSED) {
				destroy(rig, handle);
			}
			try (CudaStream second = borrowNew(rig)) {
				Rig.fill(second, rig.pool.allocate(second, 4096), 8);
				Rig.fill(second, rig.pool.allocate(second, 20 * MIB), 9);
				second.synchronize();
				if (rig.isSimulated()) {
					assertThat(second.handle()).isEqualTo(handle);
					assertThatIllegalStateException().isThrownBy(() -> rig.pool.allocate(first, 4096));
					assertThat(calls.isStreamIdle(handle)).isTrue();
				}
			}
			assertThat(Rig.word(errors)).isZero();
		}
	}

	@OnBothDrivers
	void thePerThreadDefaultStreamIsRefusedByName(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 32 * MIB)) {
			assertThatIllegalArgumentException().isThrownBy(() -> rig.pool.borrowStream(Cuda.STREAM_PER_THREAD))
				.withMessageContaining("per-thread default stream");
			assertThat(rig.pool.borrowStream(Cuda.STREAM_LEGACY)).isSameAs(rig.pool.defaultStream());
		}
	}

	@OnBothDrivers
	void aBufferOutlivesItsStreamAndKeepsItsOrder(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 32 * MIB).warmUp()) {
			CudaStream stream = rig.pool.createStream();
			DeviceBuffer buffer = rig.pool.allocate(stream, MIB);
			Rig.delay(stream, SLOW);
			Rig.fill(stream, buffer, 5);
			stream.close();
			assertThat(Rig.word(buffer)).isEqualTo(5);
			assertThatIllegalStateException().isThrownBy(() -> rig.pool.allocate(stream, MIB));
			buffer.close();
			assertThat(rig.pool.emptyCache()).isPositive();
		}
	}

	@OnBothDrivers
	void aCopyWaitsForAKernelOnAnotherStream(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 32 * MIB).warmUp(); CudaStream other = rig.pool.createStream()) {
			DeviceBuffer buffer = rig.pool.allocate(4).copyFrom(new int[] { 1 });
			Rig.delay(other, SLOW);
			other.launch(Rig.INCREMENT, Rig.GRID, buffer, 1L);
			assertThat(Rig.word(buffer)).isEqualTo(2);
		}
	}

	@OnBothDrivers
	void twoStreamsAwayFromHomeAreOrderedIfEitherWrites(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 32 * MIB).warmUp();
				CudaStream a = rig.pool.createStream();
				CudaStream b = rig.pool.createStream()) {
			DeviceBuffer buffer = rig.pool.allocate(4096);
			DeviceBuffer errors = rig.pool.allocate(b, 4).zero();
			Rig.delay(a, SLOW);
			Rig.fill(a, buffer, 1);
			Rig.fill(b, buffer, 2);
			Rig.delay(b, SLOW);
			Rig.check(b, buffer.asReadOnly(), 2, errors);
			Rig.fill(a, buffer, 3);
			Rig.check(b, buffer.asReadOnly(), 3, errors);
			assertThat(Rig.word(errors)).isZero();
			assertThat(Rig.word(buffer)).isEqualTo(3);
		}
	}

	@OnBothDrivers
	void threadsThatLaunchOnOneBufferAtOnceLoseNoUpdate(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 32 * MIB).warmUp()) {
			List<CudaStream> streams = IntStream.range(0, 4).mapToObj((i) -> rig.pool.createStream()).toList();
			DeviceBuffer counter = rig.pool.allocate(streams.get(0), 4).zero();
			Rig.inThreads(4, (thread) -> {
				for (int i = 0; i < 200; i++) {
					streams.get(thread).launch(Rig.INCREMENT, Rig.GRID, counter, 1L);
				}
			});
			assertThat(Rig.word(counter)).isEqualTo(800);
		}
	}

	@Test
	void anIdleStreamDoesNotQueueBehindABusyOneWhileThereIsRoom() {
		try (Rig rig = Rig.simulated(GIB)) {
			CudaStream busy = rig.pool.createStream();
			CudaStream idle = rig.pool.createStream();
			rig.hold(busy);
			for (int round = 0; round < 200; round++) {
				for (long size : new long[] { 4096, 2 * MIB, 30 * MIB }) {
					rig.pool.allocate(busy, size + 256 * round).zero().close();
					rig.pool.allocate(idle, size / 2 + 256 * round).zero().close();
				}
				assertThat(rig.simulator().callCount("waitForEvent")).isZero();
				idle.synchronize();
			}
			assertThat(rig.pool.stats().reservedBytes()).as("within twice what the two streams need")
				.isLessThanOrEqualTo(2 * 48 * MIB);
		}
	}

	@Test
	void aMovedPageComesBackWithNoDriverCall() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			Runnable cycle = () -> {
				DeviceBuffer low = rig.pool.allocate(20 * MIB);
				DeviceBuffer pin = rig.pool.allocate(4 * MIB);
				low.zero().close();
				rig.pool.allocate(40 * MIB).zero().close();
				pin.close();
			};
			cycle.run();
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo(44 * MIB);
			for (int i = 0; i < 20; i++) {
				cycle.run();
			}
			long maps = rig.simulator().callCount("map");
			for (int i = 0; i < 20; i++) {
				cycle.run();
			}
			assertThat(rig.simulator().callCount("map")).isEqualTo(maps);
			assertThat(rig.pool.stats().reservedBytes()).isEqualTo(44 * MIB);
		}
	}

	@Test
	void shortLivedStreamsDoNotPileUpEvents() {
		try (Rig rig = Rig.simulated(GIB); DeviceBuffer shared = rig.pool.allocate(4096).zero()) {
			for (int i = 0; i < 2000; i++) {
				try (CudaStream stream = rig.pool.createStream()) {
					rig.pool.allocate(stream, 4096).copyFrom(shared).close();
				}
				rig.simulator().runAll();
			}
			assertThat(rig.simulator().liveEvents()).isLessThan(150);
			assertThat(Lease.of(shared.span().block()).users()).hasSizeLessThan(150);
		}
	}

	@Test
	void aBorrowedStreamMustBelongToThePoolsContext() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), GIB)) {
			long handle = rig.pool.withContext(rig.driver.calls()::createStream);
			assertThatIllegalArgumentException().isThrownBy(() -> rig.pools.pool(1).orElseThrow().borrowStream(handle))
				.withMessageContaining("another context");
		}
	}

	@Test
	void closingOneWrapperOfAStreamDoesNotHideTheWorkOfAnother() {
		try (Rig rig = Rig.simulated(2 * MIB)) {
			CudaStream first = borrowNew(rig);
			DeviceBuffer buffer = rig.pool.allocate(2 * MIB).useOn(first);
			try (CudaStream second = rig.pool.borrowStream(first.handle())) {
				buffer.useOn(second);
			}
			rig.pool.engine().lifecycle.context
				.run((driver) -> driver.fill(buffer.address(), (byte) 1, 4, first.handle()));
			buffer.close();
			assertThat(Rig.word(rig.pool.allocate(2 * MIB).zero())).isZero();
			rig.simulator().runAll();
		}
	}

	@Test
	void wrappedMemoryCannotBeClosedWhileAGraphHoldsIt() {
		try (Rig rig = Rig.simulated(2 * MIB); CudaStream stream = rig.pool.createStream()) {
			DeviceBuffer wrapped = rig.pool.wrap(stream, rig.pool.allocate(stream, MIB).address(), MIB);
			try (CudaGraph graph = stream.capture(wrapped::zero)) {
				graph.launch();
				assertThatIllegalStateException().isThrownBy(wrapped::close).withMessageContaining("graph");
			}
			wrapped.close();
			assertThat(rig.simulator().queuedWork()).isZero();
		}
	}

	private static CudaStream borrowNew(Rig rig) {
		return rig.pool.borrowStream(rig.pool.withContext(rig.driver.calls()::createStream));
	}

	private static void destroy(Rig rig, long handle) {
		rig.pool.withContext(() -> {
			rig.driver.calls().destroyStream(handle);
			return null;
		});
	}

	enum Home {

		OWN_STREAM, DEFAULT_STREAM, ZEROING_QUEUED

	}

	enum Ending {

		CLOSED, BORROWED_AND_RETURNED, BEHIND_THE_POOLS_BACK

	}

}
