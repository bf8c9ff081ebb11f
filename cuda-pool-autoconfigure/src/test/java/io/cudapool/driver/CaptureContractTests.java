package io.cudapool.driver;

import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.TestKernels;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

/**
 * Graph capture, and what other threads may do during one.
 */
class CaptureContractTests extends DriverContract {

	private static final int ERROR_CAPTURE_UNSUPPORTED = 900;

	private static final int ERROR_CAPTURE_INVALIDATED = 901;

	@OnBothDrivers
	void capturedWorkRunsOnlyWhenTheGraphIsLaunched() {
		long counter = beginCountingCapture();
		assertThat(this.calls.isCapturing(this.stream)).isTrue();
		long graph = own(this.calls.endCapture(this.stream), this.calls::destroyGraph);
		assertThat(this.calls.isCapturing(this.stream)).isFalse();
		assertThat(read(counter, 1)).containsExactly(0);
		this.calls.launchGraph(graph, this.stream);
		this.calls.launchGraph(graph, this.stream);
		assertThat(read(counter, 1)).containsExactly(2);
	}

	@OnBothDrivers
	void theCaptureModeBelongsToTheThread() {
		onAnotherThread(() -> {
			assertThat(this.calls.exchangeCaptureMode(Cuda.CAPTURE_RELAXED)).isEqualTo(Cuda.CAPTURE_GLOBAL);
			onAnotherThread(() -> assertThat(this.calls.exchangeCaptureMode(Cuda.CAPTURE_GLOBAL))
				.isEqualTo(Cuda.CAPTURE_GLOBAL));
			assertThat(this.calls.exchangeCaptureMode(Cuda.CAPTURE_GLOBAL)).isEqualTo(Cuda.CAPTURE_RELAXED);
		});
	}

	@OnBothDrivers
	void aRelaxedThreadLeavesAGlobalCaptureSound(Call call) {
		assertCaptureSurvives(Cuda.CAPTURE_RELAXED, prepare(call));
	}

	@OnBothDrivers
	void readingFreeMemoryAndCreatingPagesAreSafeInAnyMode() {
		assumeTrue(device().supportsVirtualMemory());
		long bytes = device().pageGranularityBytes();
		assertCaptureSurvives(Cuda.CAPTURE_GLOBAL, () -> {
			this.calls.freeMemory();
			own(this.calls.createPage(0, bytes), this.calls::releasePage);
		});
	}

	@OnBothDrivers
	void anotherThreadsAllocationRuinsAGlobalCapture() {
		assertCaptureIsRuined(prepare(Call.ALLOCATE));
	}

	@OnBothDrivers
	void anotherThreadsEventQueryRuinsAGlobalCapture() {
		assertCaptureIsRuined(prepare(Call.QUERY_EVENT));
	}

	@OnBothDrivers
	void anotherThreadsTrimRuinsAGlobalCapture() {
		assertCaptureIsRuined(prepare(Call.TRIM_POOL));
	}

	private void assertCaptureSurvives(int mode, Runnable call) {
		long counter = beginCountingCapture();
		long graph;
		try {
			onAnotherThread(() -> {
				this.calls.setCurrentContext(this.context);
				this.calls.exchangeCaptureMode(mode);
				call.run();
			});
		}
		finally {
			graph = own(this.calls.endCapture(this.stream), this.calls::destroyGraph);
		}
		this.calls.launchGraph(graph, this.stream);
		assertThat(read(counter, 1)).containsExactly(1);
	}

	private void assertCaptureIsRuined(Runnable call) {
		beginCountingCapture();
		try {
			onAnotherThread(() -> {
				this.calls.setCurrentContext(this.context);
				assertFails(ERROR_CAPTURE_UNSUPPORTED, call::run);
			});
			assertThat(this.calls.isCapturing(this.stream)).isTrue();
		}
		finally {
			assertFails(ERROR_CAPTURE_INVALIDATED, () -> this.calls.endCapture(this.stream));
		}
		assertThat(this.calls.isCapturing(this.stream)).isFalse();
	}

	/** Captures one increment of a new counter, and leaves the capture open. */
	private long beginCountingCapture() {
		long counter = newMemory(4);
		long increment = kernel("increment", TestKernels.INCREMENT);
		write(counter, 0);
		this.calls.synchronizeContext();
		this.calls.beginCapture(this.stream, Cuda.CAPTURE_GLOBAL);
		this.calls.launch(increment, GRID, this.stream, new long[] { counter, 1 });
		return counter;
	}

	private Runnable prepare(Call call) {
		long other = newStream();
		return switch (call) {
			case QUERY_STREAM -> () -> assertThat(this.calls.isStreamIdle(other)).isTrue();
			case QUERY_EVENT -> {
				long event = newEvent();
				this.calls.recordEvent(event, other);
				yield () -> assertThat(this.calls.isEventComplete(event)).isTrue();
			}
			case ALLOCATE -> () -> newMemory(4 * MIB);
			case FREE -> {
				long memory = this.calls.allocate(4 * MIB);
				yield () -> this.calls.free(memory);
			}
			case MAP_AND_UNMAP -> prepareMapping();
			case TRIM_POOL -> prepareTrim(other);
		};
	}

	private Runnable prepareMapping() {
		assumeTrue(device().supportsVirtualMemory());
		long bytes = device().pageGranularityBytes();
		long address = own(this.calls.reserveAddresses(bytes, 0), (range) -> this.calls.freeAddresses(range, bytes));
		return () -> {
			long page = this.calls.createPage(0, bytes);
			this.calls.map(address, bytes, page);
			this.calls.setAccess(address, bytes, 0, Cuda.ACCESS_READ_WRITE);
			this.calls.unmap(address, bytes);
			this.calls.releasePage(page);
		};
	}

	private Runnable prepareTrim(long other) {
		assumeTrue(device().supportsPools());
		long pool = own(this.calls.createPool(0, false), this.calls::destroyPool);
		this.calls.setPoolAttribute(pool, Cuda.POOL_RELEASE_THRESHOLD, Long.MAX_VALUE);
		this.calls.freeAsync(this.calls.allocateFromPool(pool, 100, other), other);
		return () -> this.calls.trimPool(pool, 0);
	}

	enum Call {

		QUERY_STREAM, QUERY_EVENT, ALLOCATE, FREE, MAP_AND_UNMAP, TRIM_POOL

	}

}
