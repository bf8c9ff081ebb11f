package io.cudapool.heap;

import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver.Hold;
import io.cudapool.error.CudaDriverException;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * Giving memory back without waiting for the GPU under the heap's lock.
 */
class ReleaseTests extends HeapFixture {

	@Test
	void aFreeThatWaitsForAKernelHoldsUpNobodyElse() throws Exception {
		start("segmented", 16 * MIB);
		Block kept = take(2 * MIB);
		give(take(8 * MIB));
		Hold kernel = this.driver.hold(this.device.newStream().stream());
		assertThat(attempt(10 * MIB).kind()).isEqualTo(Kind.RELEASING);
		assertThat(this.driver.callCount("free")).isZero();
		CompletableFuture<Long> freed = CompletableFuture.supplyAsync(this.heap::finishReleases,
				(task) -> new Thread(task).start());
		while (this.driver.callCount("free") == 0) {
			Thread.sleep(1);
		}
		assertThat(this.heap.reserved()).isEqualTo(10 * MIB);
		assertThat(attempt(4 * MIB).kind()).as("though there is room").isEqualTo(Kind.RELEASING);
		assertThat(this.driver.callCount("allocate")).isEqualTo(2);
		give(kept);
		assertThat(attempt(2 * MIB).kind()).isEqualTo(Kind.HIT);
		kernel.close();
		assertThat(freed.get()).isEqualTo(8 * MIB);
		assertThat(attempt(10 * MIB).kind()).isEqualTo(Kind.MISS);
	}

	@Test
	void aFailedFreeIsKeptForALaterTry() {
		start("segmented", 16 * MIB);
		Block first = take(8 * MIB);
		give(take(8 * MIB));
		give(first);
		this.driver.failNext("free", 999);
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> this.heap.trim(0, false));
		assertThat(this.heap.reserved()).isEqualTo(8 * MIB).isEqualTo(this.driver.allocatedBytes(0));
		assertThat(attempt(16 * MIB).kind()).isEqualTo(Kind.RELEASING);
		assertThat(this.heap.finishReleases()).isEqualTo(8 * MIB);
		assertThat(this.driver.allocatedBytes(0)).isZero();
	}

	@Test
	void anOvershootOnABusyStreamIsTrimmedLater() {
		start("driver", 64 * MIB);
		take(20 * MIB);
		Block freed = take(20 * MIB);
		Hold kernel = this.driver.hold(this.stream.stream());
		give(freed);
		// Another stream takes what this one had freed.
		assertThat(attempt(this.device.newStream(), 20 * MIB).block()).isNotNull();
		Outcome outcome = attempt(20 * MIB);
		assertThat(outcome.kind()).isEqualTo(Kind.PENDING);
		assertThat(this.heap.reserved()).isEqualTo(64 * MIB);
		assertThat(attempt(20 * MIB).kind()).isEqualTo(Kind.PENDING);
		assertThat(this.driver.allocatedBytes(0)).isEqualTo(96 * MIB);
		kernel.close();
		Fence.await(outcome.pending());
		this.heap.trim(Long.MAX_VALUE, false);
		assertThat(this.driver.allocatedBytes(0)).isEqualTo(64 * MIB);
		assertThat(attempt(20 * MIB).kind()).isEqualTo(Kind.FRAGMENTED);
		assertThat(this.driver.allocatedBytes(0)).isEqualTo(64 * MIB);
	}

	@ParameterizedTest
	@ValueSource(strings = { "paged", "segmented", "driver" })
	void trimmingAndClosingLeaveABlockingStreamsCaptureSound(String allocator) {
		start(allocator, 64 * MIB);
		Timeline legacy = new Timeline(this.device.events, Cuda.STREAM_DEFAULT, false);
		attempt(legacy, 32 * MIB);
		give(attempt(legacy, 32 * MIB).block());
		long capturing = this.device.context.call(DriverCalls::createBlockingStream);
		this.device.context.run((calls) -> calls.beginCapture(capturing, Cuda.CAPTURE_GLOBAL));
		assertThat(this.heap.trim(0, true)).isEqualTo(32 * MIB);
		this.heap.close();
		assertThat(this.driver.allocatedBytes(0)).isZero();
		this.device.context.run((calls) -> calls.destroyGraph(calls.endCapture(capturing)));
	}

	@ParameterizedTest
	@CsvSource({ "paged, unmap, 0", "paged, releasePage, 0", "segmented, free, 32", "driver, free, 32" })
	void closingFreesTheRestWhenOneCallFails(String allocator, String call, long mebibytesLeft) {
		start(allocator, 96 * MIB);
		for (int i = 0; i < 3; i++) {
			take(32 * MIB);
		}
		this.driver.failNext(call, 999);
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(this.heap::close).withMessageContaining(call);
		assertThat(this.driver.allocatedBytes(0)).isEqualTo(mebibytesLeft * MIB);
	}

}
