package io.cudapool.driver;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.support.BareDevice;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

/**
 * ECC and NVLink errors, which only sometimes ruin a context.
 */
class UncorrectableErrorTests {

	private final SimulatedDriver driver = SimulatedDriver.create();

	private final BareDevice device = new BareDevice(this.driver);

	private final long stream = this.device.newStream().stream();

	@ParameterizedTest
	@ValueSource(ints = { 214, 220 })
	void aRuinedContextIsReported(int code) {
		this.driver.injectStickyError(0, code);
		CudaDriverException error = query();
		assertThat(error.code()).isEqualTo(code);
		assertThat(error.isSticky()).isTrue();
		assertThat(this.device.context.hasFailed()).isTrue();
		assertThat(this.device.stickyErrors).containsExactly(error);
	}

	@ParameterizedTest
	@ValueSource(ints = { 214, 220 })
	void anErrorThatPassesLeavesTheDeviceSound(int code) {
		this.driver.failNext("isStreamIdle", code);
		assertThat(query().isSticky()).isFalse();
		assertThat(this.device.context.hasFailed()).isFalse();
		assertThat(this.device.stickyErrors).isEmpty();
	}

	/** On a thread that has no context bound. */
	private CudaDriverException query() {
		return catchThrowableOfType(CudaDriverException.class,
				() -> this.device.context.callOn(this.stream, (calls) -> calls.isStreamIdle(this.stream)));
	}

}
