package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.logging.Handler;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import java.util.logging.StreamHandler;
import java.util.stream.Stream;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.support.Allocator;
import io.cudapool.support.MemoryKind;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatRuntimeException;

/**
 * Closing the pools frees everything and nothing early, whatever happens meanwhile.
 */
class ClosingPoolsTests {

	private final SimulatedDriver simulator = SimulatedDriver.create();

	@BeforeEach
	void keepTheContext() {
		// As another library would. Its end would free what the pools had missed.
		this.simulator.calls().retainPrimaryContext(0);
	}

	@AfterEach
	void nothingWasFreedEarly() {
		this.simulator.runAll();
		assertThat(this.simulator.violations()).isEmpty();
	}

	@ParameterizedTest
	@MethodSource("buffers")
	void aBufferMayBeClosedWhileWhatIsOpenIsLogged(Allocator allocator, MemoryKind kind) {
		Rig rig = rig(allocator);
		AutoCloseable buffer = kind.allocate(rig.pools, rig.pool.createStream(), 1 << 20);
		SimulatedDriver.Hold kernel = useOnAStalledStream(rig, buffer);
		CompletableFuture<Boolean> logging = new CompletableFuture<>();
		CompletableFuture<Boolean> closed = new CompletableFuture<>();
		CompletableFuture<?> shutdown = Rig.inThread(() -> closeWithAppender(rig.pools, () -> {
			logging.complete(true);
			Rig.get(closed);
		}));
		Rig.get(logging);
		closeAndLetTheWorkEnd(buffer, () -> closed.complete(true), kernel, shutdown);
	}

	@ParameterizedTest
	@MethodSource("buffers")
	void aBufferMayBeClosedWhileQueuedWorkIsAwaited(Allocator allocator, MemoryKind kind) {
		Rig rig = rig(allocator);
		AutoCloseable buffer = kind.allocate(rig.pools, rig.pool.createStream(), 1 << 20);
		SimulatedDriver.Hold kernel = useOnAStalledStream(rig, buffer);
		CompletableFuture<?> shutdown = Rig.inThread(() -> close(rig.pools));
		Rig.until(() -> this.simulator.callCount("synchronizeContext") > 0);
		closeAndLetTheWorkEnd(buffer, () -> {
		}, kernel, shutdown);
	}

	private void closeAndLetTheWorkEnd(AutoCloseable buffer, Runnable then, SimulatedDriver.Hold kernel,
			CompletableFuture<?> shutdown) {
		Rig.get(Rig.inThread(() -> close(buffer)));
		then.run();
		Rig.until(() -> this.simulator.callCount("synchronizeContext") > 0);
		assertThat(shutdown).isNotDone();
		kernel.close();
		Rig.get(shutdown);
		assertThatAllIsFreed();
	}

	@ParameterizedTest
	@EnumSource
	void aLogThatThrowsDoesNotStopIt(Allocator allocator) {
		Rig rig = rig(allocator);
		CudaStream stream = rig.pool.createStream();
		for (MemoryKind kind : MemoryKind.values()) {
			MemoryKind.use(kind.allocate(rig.pools, stream, 4096), stream);
		}
		AtomicInteger thrown = new AtomicInteger();
		closeWithAppender(rig.pools, () -> {
			thrown.incrementAndGet();
			throw new IllegalStateException("The disk is full.");
		});
		assertThat(thrown).hasPositiveValue();
		assertThatAllIsFreed();
	}

	@ParameterizedTest
	@CsvSource({ "PAGED, true", "PAGED, false", "SEGMENTED, true", "SEGMENTED, false", "DRIVER, true",
			"DRIVER, false" })
	void duringThePoolsOwnCaptureItFreesEverything(Allocator allocator, boolean byTheCapturingThread) {
		Rig rig = Rig.of(this.simulator, allocator, 64 * MIB);
		CudaStream stream = rig.pool.createStream();
		DeviceBuffer kept = rig.pool.allocate(stream, MIB);
		DeviceBuffer dropped = rig.pool.allocate(stream, MIB);
		assertThatRuntimeException().isThrownBy(() -> stream.capture(() -> {
			Rig.fill(stream, kept, 1);
			Rig.fill(stream, dropped, 1);
			dropped.close();
			if (byTheCapturingThread) {
				rig.pools.close();
			}
			else {
				Rig.inThreads(1, (thread) -> rig.pools.close());
			}
		})).withMessageContaining("closed");
		kept.close();
		assertThatAllIsFreed();
	}

	@Test
	void pinnedMemoryThatCannotBeFreedDoesNotKeepTheRest() {
		Rig rig = rig(Allocator.PAGED);
		rig.pool.allocate(MIB);
		for (int i = 0; i < 3; i++) {
			rig.pools.pinned().allocate(32 * MIB);
		}
		this.simulator.failNext("freePinned", Cuda.ERROR_INVALID_VALUE);
		rig.pools.close();
		assertThat(this.simulator.pinnedBytes()).isLessThanOrEqualTo(32 * MIB);
		assertThat(this.simulator.allocatedBytes(0)).isZero();
	}

	@Test
	void aGraphLetsGoOfItsOtherBuffersWhenOneCannotBeFreed() {
		Rig rig = rig(Allocator.PAGED);
		CudaStream stream = rig.pool.createStream();
		DriverMemoryPool own = DriverMemoryPool.create(rig.pool);
		List<DeviceBuffer> buffers = List.of(own.allocate(stream, MIB), rig.pool.allocate(stream, MIB),
				own.allocate(stream, MIB), rig.pool.allocate(stream, MIB));
		CudaGraph graph = stream.capture(() -> buffers.forEach((buffer) -> Rig.fill(stream, buffer, 1)));
		buffers.forEach(DeviceBuffer::close);
		// Twice, since the pool may try again.
		this.simulator.failNext("freeAsync", Cuda.ERROR_INVALID_VALUE);
		this.simulator.failNext("freeAsync", Cuda.ERROR_INVALID_VALUE);
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(graph::close);
		this.simulator.clearFaults();
		assertThat(rig.pool.stats().usedBytes()).isZero();
		assertThat(this.simulator.callCount("destroyGraph")).isOne();
		rig.pools.close();
		assertThatAllIsFreed();
	}

	static Stream<Arguments> buffers() {
		return Stream.concat(
				Stream.of(Allocator.values()).map((allocator) -> Arguments.of(allocator, MemoryKind.DEVICE)),
				Stream.of(MemoryKind.PINNED, MemoryKind.MANAGED, MemoryKind.DRIVER_POOL)
					.map((kind) -> Arguments.of(Allocator.PAGED, kind)));
	}

	private Rig rig(Allocator allocator) {
		return new Rig(this.simulator, Rig.limited(64 * MIB).withAllocator(allocator.type()),
				(pools) -> pools.shutdownTimeout(Duration.ofMinutes(5)));
	}

	private static SimulatedDriver.Hold useOnAStalledStream(Rig rig, AutoCloseable buffer) {
		CudaStream user = rig.pool.createStream();
		SimulatedDriver.Hold kernel = rig.hold(user);
		MemoryKind.use(buffer, user);
		return kernel;
	}

	private void assertThatAllIsFreed() {
		assertThat(Map.of("device", this.simulator.allocatedBytes(0), "pinned", this.simulator.pinnedBytes(), "managed",
				this.simulator.managedBytes(), "events", this.simulator.liveEvents(), "streams",
				this.simulator.liveStreams()))
			.allSatisfy((what, left) -> assertThat(left.longValue()).as(what).isZero());
	}

	private static boolean close(AutoCloseable closeable) throws Exception {
		closeable.close();
		return true;
	}

	/** Closes the pools, and runs something for each message that they log meanwhile. */
	private static boolean closeWithAppender(CudaPools pools, Runnable onMessage) {
		Logger logger = Logger.getLogger(CudaPools.class.getName());
		Handler appender = new StreamHandler() {

			@Override
			public void publish(LogRecord record) {
				onMessage.run();
			}

		};
		logger.addHandler(appender);
		try {
			pools.close();
			return true;
		}
		finally {
			logger.removeHandler(appender);
		}
	}

}
