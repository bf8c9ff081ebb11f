package io.cudapool.driver;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.concurrent.CompletableFuture;
import java.util.function.LongConsumer;
import java.util.stream.IntStream;

import io.cudapool.error.CudaDriverException;
import io.cudapool.support.TestKernels;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * The base of the tests that both drivers must pass. Each test starts with a stream in
 * device 0's primary context, and what it owns is released after it.
 */
abstract class DriverContract {

	static final int MIB = 1 << 20;

	static final Grid GRID = Grid.of(4, 64);

	private final Deque<Runnable> cleanups = new ArrayDeque<>();

	DriverCalls calls;

	long context;

	long stream;

	private long module;

	@BeforeEach
	void enterContext(CudaDriver driver) {
		this.calls = driver.calls();
		own(this.calls.currentContext(), this.calls::setCurrentContext);
		this.context = own(this.calls.retainPrimaryContext(0), (context) -> this.calls.releasePrimaryContext(0));
		this.calls.setCurrentContext(this.context);
		this.stream = newStream();
	}

	@AfterEach
	void releaseAll() {
		if (this.context != 0) {
			this.calls.setCurrentContext(this.context);
			this.calls.synchronizeContext();
		}
		this.cleanups.forEach(Runnable::run);
	}

	long own(long handle, LongConsumer release) {
		this.cleanups.push(() -> release.accept(handle));
		return handle;
	}

	DeviceInfo device() {
		return this.calls.devices().get(0);
	}

	long newStream() {
		return own(this.calls.createStream(), this.calls::destroyStream);
	}

	long newEvent() {
		return own(this.calls.createEvent(), this.calls::destroyEvent);
	}

	long newMemory(long bytes) {
		return own(this.calls.allocate(bytes), this.calls::free);
	}

	long newPinned(long bytes) {
		return own(this.calls.allocatePinned(bytes), this.calls::freePinned);
	}

	long kernel(String name, KernelTwin twin) {
		if (this.module == 0) {
			this.module = own(this.calls.loadModule(TestKernels.PTX), this.calls::unloadModule);
		}
		return this.calls.function(this.module, name, twin);
	}

	void write(long address, int... words) {
		ByteBuffer buffer = direct(words.length);
		buffer.asIntBuffer().put(words);
		this.calls.copyToDevice(address, buffer, this.stream);
	}

	int[] read(long address, int count) {
		ByteBuffer buffer = direct(count);
		this.calls.copyToHost(buffer, address, this.stream);
		int[] words = new int[count];
		buffer.asIntBuffer().get(words);
		return words;
	}

	static ByteBuffer direct(int words) {
		return ByteBuffer.allocateDirect(4 * words).order(ByteOrder.LITTLE_ENDIAN);
	}

	static int[] counting(int first, int count) {
		return IntStream.range(first, first + count).toArray();
	}

	static void onAnotherThread(Runnable action) {
		CompletableFuture.runAsync(action, (task) -> new Thread(task).start()).join();
	}

	static void assertFails(int code, ThrowingCallable call) {
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(call)
			.satisfies((ex) -> assertThat(ex.code()).as(ex.getMessage()).isEqualTo(code));
	}

}
