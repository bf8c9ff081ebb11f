package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.util.concurrent.FutureTask;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelTwin;
import io.cudapool.error.CudaDriverException;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

/** Two devices of 80 GiB with the first one current, and two streams on it. */
abstract class SimulatedFixture {

	static final long MIB = 1L << 20;

	static final long GIB = 1L << 30;

	static final String PTX = "// probe\n.version 7.0\n.target sm_52\n.visible .entry probe() { ret; }";

	SimulatedDriver driver;

	DriverCalls calls;

	long first;

	long second;

	private int expectedViolations;

	@BeforeEach
	void start() {
		start(SimulatedDriver.builder().devices(2).memory(80 * GIB));
	}

	void start(SimulatedDriver.Builder builder) {
		this.driver = builder.build();
		this.calls = this.driver.calls();
		this.calls.setCurrentContext(this.calls.retainPrimaryContext(0));
		this.first = this.calls.createStream();
		this.second = this.calls.createStream();
	}

	@AfterEach
	void onlyExpectedViolationsWereLogged() {
		assertThat(this.driver.violations()).hasSize(this.expectedViolations);
	}

	void assertViolation(String text, Runnable action) {
		assertThatIllegalStateException().isThrownBy(action::run).withMessageContaining(text);
		assertThat(this.driver.violations().get(this.expectedViolations++)).contains(text);
	}

	static void assertCode(int code, Runnable action) {
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(action::run)
			.satisfies((ex) -> assertThat(ex.code()).isEqualTo(code));
	}

	void fill(long address, int value, long stream) {
		this.calls.fill(address, (byte) value, 16, stream);
	}

	byte read(long address, long stream) {
		ByteBuffer target = ByteBuffer.allocateDirect(1);
		this.calls.copyToHost(target, address, stream);
		return target.get(0);
	}

	long record(long stream) {
		long event = this.calls.createEvent();
		this.calls.recordEvent(event, stream);
		return event;
	}

	void launch(KernelTwin twin, long stream, long... arguments) {
		this.calls.launch(this.calls.function(this.calls.loadModule(PTX), "probe", twin), Grid.of(1, 1), stream,
				arguments);
	}

	long map(long page) {
		long address = this.calls.reserveAddresses(2 * MIB, 0);
		this.calls.map(address, 2 * MIB, page);
		this.calls.setAccess(address, 2 * MIB, 0, Cuda.ACCESS_READ_WRITE);
		return address;
	}

	/** Starts the action on another thread, and returns once that is parked. */
	static FutureTask<Void> blocked(Runnable action) {
		FutureTask<Void> task = new FutureTask<>(action, null);
		Thread thread = new Thread(task);
		thread.setDaemon(true);
		thread.start();
		while (thread.isAlive() && thread.getState() != Thread.State.WAITING) {
			Thread.yield();
		}
		assertThat(task).isNotDone();
		return task;
	}

}
