package io.cudapool.driver;

import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.TestKernels;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

/**
 * Streams, events and the order that they give.
 */
class StreamContractTests extends DriverContract {

	@OnBothDrivers
	void aStreamIdIsNeverReused() {
		long first = this.calls.createStream();
		long id = this.calls.streamId(first);
		assertThat(this.calls.streamId(first)).isEqualTo(id);
		this.calls.destroyStream(first);
		assertThat(this.calls.streamId(newStream())).isNotIn(id, this.calls.streamId(this.stream));
	}

	@OnBothDrivers
	void streamZeroIsTheLegacyStream() {
		assertThat(this.calls.streamId(Cuda.STREAM_DEFAULT)).isEqualTo(this.calls.streamId(Cuda.STREAM_LEGACY));
		assertThat(this.calls.streamContext(Cuda.STREAM_DEFAULT)).isEqualTo(this.context);
	}

	@OnBothDrivers
	void thePerThreadHandleNamesAStreamForEachThread() {
		long id = this.calls.streamId(Cuda.STREAM_PER_THREAD);
		onAnotherThread(() -> {
			this.calls.setCurrentContext(this.context);
			assertThat(this.calls.streamId(Cuda.STREAM_PER_THREAD)).isNotEqualTo(id);
		});
	}

	@OnBothDrivers
	void anEventNeverRecordedIsComplete() {
		assertThat(this.calls.isEventComplete(newEvent())).isTrue();
	}

	@OnBothDrivers
	void queriesFollowTheWork() {
		long event = newEvent();
		keepBusy();
		this.calls.recordEvent(event, this.stream);
		assertThat(this.calls.isStreamIdle(this.stream)).isFalse();
		assertThat(this.calls.isEventComplete(event)).isFalse();
		assertThat(this.calls.isStreamIdle(Cuda.STREAM_LEGACY)).as("the legacy stream does not wait for ours").isTrue();
		this.calls.synchronizeEvent(event);
		assertThat(this.calls.isEventComplete(event)).isTrue();
		this.calls.synchronizeStream(this.stream);
		assertThat(this.calls.isStreamIdle(this.stream)).isTrue();
	}

	@OnBothDrivers
	void anEventOrdersTwoStreamsEvenIfDestroyedEarly() {
		long memory = newMemory(4);
		long other = newStream();
		long event = this.calls.createEvent();
		keepBusy();
		this.calls.fill(memory, (byte) 1, 4, this.stream);
		this.calls.recordEvent(event, this.stream);
		this.calls.waitForEvent(other, event);
		this.calls.destroyEvent(event);
		this.calls.fill(memory, (byte) 2, 4, other);
		this.calls.synchronizeContext();
		assertThat(read(memory, 1)).containsExactly(0x02020202);
	}

	@OnBothDrivers
	void aPlainFreeWaitsForRunningKernels() {
		long memory = this.calls.allocate(4 * MIB);
		keepBusy();
		this.calls.free(memory);
		assertThat(this.calls.isStreamIdle(this.stream)).isTrue();
	}

	@OnBothDrivers
	void pageCallsDoNotWaitForRunningKernels() {
		assumeTrue(device().supportsVirtualMemory());
		long bytes = device().pageGranularityBytes();
		long address = own(this.calls.reserveAddresses(bytes, 0), (range) -> this.calls.freeAddresses(range, bytes));
		keepBusy();
		long page = this.calls.createPage(0, bytes);
		this.calls.map(address, bytes, page);
		this.calls.unmap(address, bytes);
		this.calls.releasePage(page);
		assertThat(this.calls.isStreamIdle(this.stream)).isFalse();
	}

	/** A GPU stays busy for half a second; the simulated driver until something waits. */
	private void keepBusy() {
		this.calls.launch(kernel("spin", TestKernels.SPIN), GRID, this.stream, new long[] { 500_000_000 });
	}

}
