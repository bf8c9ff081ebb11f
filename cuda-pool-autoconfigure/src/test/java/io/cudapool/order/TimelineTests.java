package io.cudapool.order;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.support.BareDevice;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * Timelines of the legacy stream and of streams that may be gone, and their events.
 */
class TimelineTests {

	private final SimulatedDriver driver = SimulatedDriver.create();

	private final BareDevice device = new BareDevice(this.driver);

	private final Timeline legacy = new Timeline(this.device.events, Cuda.STREAM_DEFAULT, false);

	@AfterEach
	void nothingWasMisused() {
		assertThat(this.driver.violations()).isEmpty();
	}

	@Test
	void aBusyDefaultStreamCostsOneQueryAPoll() {
		long stamp = this.device.work(this.legacy);
		assertThat(this.legacy.poll(stamp)).isFalse();
		long queries = this.driver.callCount("isEventComplete");
		for (int i = 0; i < 20; i++) {
			assertThat(this.legacy.poll(this.legacy.stamp())).isFalse();
		}
		assertThat(this.driver.callCount("isEventComplete") - queries).isEqualTo(20);
		this.driver.runAll();
		assertThat(this.legacy.poll(this.legacy.stamp())).isTrue();
	}

	@Test
	void lettingGoKeepsTheRecordedWorkAndNeverTouchesTheStream() {
		long handle = this.device.context.call(DriverCalls::createStream);
		Timeline borrowed = new Timeline(this.device.events, handle, true);
		assertThat(borrowed.recorded()).isZero();
		this.device.work(borrowed);
		long stamp = borrowed.record();
		long unrecorded = borrowed.stamp();
		this.device.context.run((calls) -> calls.destroyStream(handle));
		long before = this.driver.callCount();
		assertThat(borrowed.recorded()).isEqualTo(stamp);
		borrowed.letGo();
		assertThat(borrowed.stamp()).isEqualTo(stamp);
		assertThat(borrowed.record()).isEqualTo(stamp);
		assertThat(this.driver.callCount()).isEqualTo(before);
		assertThat(borrowed.poll(stamp)).isFalse();
		borrowed.await(unrecorded);
		assertThat(this.driver.queuedWork()).isZero();
		assertThat(borrowed.poll(unrecorded)).isTrue();
		assertThat(borrowed.recorded()).isEqualTo(stamp);
	}

	@Test
	void closingDestroysEverythingElseWhenOneEventWillNotGo() {
		assertThat(this.driver.liveStreams()).isZero();
		this.device.work(this.legacy);
		for (int i = 0; i < 3; i++) {
			this.legacy.record();
		}
		assertThat(this.driver.liveStreams()).isOne();
		this.driver.failNext("destroyEvent", 999);
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(this.device.events::close);
		assertThat(this.driver.liveEvents()).isOne();
		assertThat(this.driver.liveStreams()).isZero();
	}

}
