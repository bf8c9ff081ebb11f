package io.cudapool.driver;

import io.cudapool.order.Events;
import io.cudapool.order.Timeline;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.TestKernels;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Blocking streams, and how one of them can watch the legacy stream.
 */
class BlockingStreamContractTests extends DriverContract {

	private static final int ERROR_CAPTURE_INVALIDATED = 901;

	private static final int ERROR_CAPTURE_IMPLICIT = 906;

	@OnBothDrivers
	void anEventFollowsLegacyWorkThatIsOlderThanItsStream() {
		long event = newEvent();
		keepBusy(Cuda.STREAM_DEFAULT);
		long witness = newBlockingStream();
		assertThat(this.calls.isStreamIdle(witness)).as("a query does not look at the legacy stream").isTrue();
		this.calls.recordEvent(event, witness);
		assertThat(this.calls.isEventComplete(event)).isFalse();
		this.calls.synchronizeEvent(event);
		assertThat(this.calls.isStreamIdle(Cuda.STREAM_DEFAULT)).isTrue();
	}

	@OnBothDrivers
	void legacyWorkFollowsABlockingStream() {
		long memory = newMemory(4);
		long blocking = newBlockingStream();
		keepBusy(blocking);
		this.calls.fill(memory, (byte) 1, 4, blocking);
		this.calls.fill(memory, (byte) 2, 4, Cuda.STREAM_DEFAULT);
		this.calls.synchronizeStream(Cuda.STREAM_DEFAULT);
		assertThat(this.calls.isStreamIdle(blocking)).isTrue();
		assertThat(read(memory, 1)).containsExactly(0x02020202);
	}

	@OnBothDrivers
	void aQueryOfTheLegacyStreamRuinsABlockingStreamsCapture() {
		long capturing = beginCapture();
		assertFails(ERROR_CAPTURE_IMPLICIT, () -> this.calls.isStreamIdle(Cuda.STREAM_DEFAULT));
		assertFails(ERROR_CAPTURE_INVALIDATED, () -> this.calls.endCapture(capturing));
	}

	@OnBothDrivers
	void askingWhetherTheLegacyStreamCapturesFailsButRuinsNothing() {
		long capturing = beginCapture();
		assertFails(ERROR_CAPTURE_IMPLICIT, () -> this.calls.isCapturing(Cuda.STREAM_DEFAULT));
		assertSound(capturing);
	}

	@OnBothDrivers
	void theDefaultTimelineLeavesACaptureSound() {
		Events events = newEvents();
		Timeline legacy = new Timeline(events, Cuda.STREAM_DEFAULT, false);
		long capturing = beginCapture();
		onAnotherThread(() -> {
			legacy.poll(legacy.stamp());
			legacy.record();
			legacy.orderBefore(legacy.stamp(), new Timeline(events, this.stream, false));
			legacy.await(legacy.stamp());
			legacy.freeze();
		});
		assertSound(capturing);
	}

	@OnBothDrivers
	void oneLookAtTheDefaultTimelineTellsIdleFromBusy() {
		Timeline legacy = new Timeline(newEvents(), Cuda.STREAM_DEFAULT, false);
		legacy.await(legacy.stamp());
		assertThat(legacy.poll(legacy.stamp())).isTrue();
		keepBusy(Cuda.STREAM_DEFAULT);
		long stamp = legacy.stamp();
		assertThat(legacy.poll(stamp)).isFalse();
		this.calls.synchronizeContext();
		assertThat(legacy.poll(stamp)).isTrue();
	}

	@OnBothDrivers
	void pursuingAnEventEnds() {
		long event = newEvent();
		keepBusy(this.stream);
		this.calls.recordEvent(event, this.stream);
		while (!this.calls.pursueEvent(event)) {
			Thread.yield();
		}
		assertThat(this.calls.isStreamIdle(this.stream)).isTrue();
	}

	private Events newEvents() {
		Events events = new Events(new DeviceContext(this.calls, device(), this.context, (error) -> {
		}));
		own(0, (none) -> events.close());
		return events;
	}

	private long newBlockingStream() {
		return own(this.calls.createBlockingStream(), this.calls::destroyStream);
	}

	private long beginCapture() {
		long memory = newMemory(4);
		long capturing = newBlockingStream();
		this.calls.beginCapture(capturing, Cuda.CAPTURE_GLOBAL);
		this.calls.fill(memory, (byte) 1, 4, capturing);
		return capturing;
	}

	private void assertSound(long capturing) {
		assertThat(own(this.calls.endCapture(capturing), this.calls::destroyGraph)).isNotZero();
	}

	private void keepBusy(long busy) {
		this.calls.launch(kernel("spin", TestKernels.SPIN), GRID, busy, new long[] { 500_000_000 });
	}

}
