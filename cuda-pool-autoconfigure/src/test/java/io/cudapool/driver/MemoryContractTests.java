package io.cudapool.driver;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

import io.cudapool.error.CudaDriverException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.TestKernels;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

/**
 * Plain, pinned and managed memory, and copies.
 */
class MemoryContractTests extends DriverContract {

	@OnBothDrivers
	void allocationsAreAlignedAndApart() {
		long first = newMemory(100);
		long second = newMemory(100);
		assertThat(first % 256).isZero();
		assertThat(second % 256).isZero();
		assertThat(first).isNotIn(0L, second);
	}

	@OnBothDrivers
	void refusesSizeZero() {
		assertFails(Cuda.ERROR_INVALID_VALUE, () -> this.calls.allocate(0));
		assertFails(Cuda.ERROR_INVALID_VALUE, () -> this.calls.allocateManaged(0, Cuda.ATTACH_GLOBAL));
	}

	@OnBothDrivers
	void carriesOnAfterRunningOutOfMemory() {
		assertThatExceptionOfType(CudaDriverException.class)
			.isThrownBy(() -> this.calls.allocate(2 * device().totalBytes()))
			.withMessageContaining("CUDA_ERROR_OUT_OF_MEMORY")
			.satisfies((ex) -> {
				assertThat(ex.code()).isEqualTo(Cuda.ERROR_OUT_OF_MEMORY);
				assertThat(ex.isSticky()).isFalse();
			});
		assertThat(newMemory(256)).isNotZero();
	}

	@OnBothDrivers
	void copiesOnlyTheRemainingBytesAndKeepsThePosition() {
		long memory = newMemory(8);
		ByteBuffer source = direct(4).putInt(4, 11).putInt(8, 22).position(4).limit(12);
		this.calls.copyToDevice(memory, source, this.stream);
		ByteBuffer target = direct(5).position(8).limit(16);
		this.calls.copyToHost(target, memory, this.stream);
		assertThat(source.position()).isEqualTo(4);
		assertThat(target.position()).isEqualTo(8);
		assertThat(target.clear()).isEqualTo(direct(5).putInt(8, 11).putInt(12, 22));
	}

	@OnBothDrivers
	void aSourceMayBeReusedOnceTheCopyIsQueued(Source kind) {
		long memory = newMemory(4);
		ByteBuffer source = (kind == Source.PINNED) ? this.calls.hostWindow(newPinned(4), 4) : direct(1);
		this.calls.launch(kernel("spin", TestKernels.SPIN), GRID, this.stream, new long[] { 20_000_000 });
		this.calls.copyToDevice(memory, source.putInt(0, 7), this.stream);
		source.putInt(0, 8);
		assertThat(read(memory, 1)).containsExactly(7);
	}

	@OnBothDrivers
	void refusesABufferOnTheJavaHeap() {
		long memory = newMemory(4);
		assertThatIllegalArgumentException()
			.isThrownBy(() -> this.calls.copyToDevice(memory, ByteBuffer.allocate(4), this.stream));
		assertThatIllegalArgumentException()
			.isThrownBy(() -> this.calls.copyToHost(ByteBuffer.allocate(4), memory, this.stream));
	}

	@OnBothDrivers
	void fillsJustTheRange() {
		long memory = newMemory(12);
		write(memory, 1, 2, 3);
		this.calls.fill(memory + 4, (byte) 0xAB, 4, this.stream);
		assertThat(read(memory, 3)).containsExactly(1, 0xABABABAB, 3);
	}

	@OnBothDrivers
	void copiesBetweenPinnedAndDeviceMemory() {
		long pinned = newPinned(8);
		long first = newMemory(4);
		long second = newMemory(4);
		ByteBuffer window = this.calls.hostWindow(pinned, 8);
		assertThat(window.order()).isEqualTo(ByteOrder.nativeOrder());
		window.putInt(0, 42).putInt(4, 0);
		this.calls.copy(first, pinned, 4, this.stream);
		this.calls.copy(second, first, 4, this.stream);
		this.calls.copy(pinned + 4, second, 4, this.stream);
		this.calls.synchronizeStream(this.stream);
		assertThat(window.getInt(4)).isEqualTo(42);
	}

	@OnGpu
	void pinsMoreThanTwoGibibytes() {
		long bytes = 2049L * MIB;
		long last = newPinned(bytes) + bytes - 4;
		this.calls.hostWindow(last, 4).putInt(0, 42);
		long memory = newMemory(4);
		this.calls.copy(memory, last, 4, this.stream);
		assertThat(read(memory, 1)).containsExactly(42);
	}

	@OnBothDrivers
	void hostAndDeviceShareManagedMemory() {
		assumeTrue(device().concurrentManagedAccess());
		long managed = own(this.calls.allocateManaged(4096, Cuda.ATTACH_GLOBAL), this.calls::free);
		ByteBuffer window = this.calls.hostWindow(managed, 4096).putInt(0, 41);
		this.calls.prefetch(managed, 4096, 0, this.stream);
		this.calls.launch(kernel("increment", TestKernels.INCREMENT), GRID, this.stream, new long[] { managed, 1 });
		this.calls.prefetch(managed, 4096, -1, this.stream);
		this.calls.synchronizeStream(this.stream);
		assertThat(window.getInt(0)).isEqualTo(42);
	}

	@OnBothDrivers
	void managedMemoryAttachesSinglyOnlyToARealStream() {
		assumeTrue(device().supportsManagedMemory());
		assertFails(Cuda.ERROR_INVALID_VALUE, () -> this.calls.allocateManaged(4096, Cuda.ATTACH_SINGLE));
		long managed = own(this.calls.allocateManaged(4096, Cuda.ATTACH_HOST), this.calls::free);
		assertFails(Cuda.ERROR_INVALID_VALUE,
				() -> this.calls.attach(Cuda.STREAM_DEFAULT, managed, Cuda.ATTACH_SINGLE));
		this.calls.attach(this.stream, managed, Cuda.ATTACH_SINGLE);
		this.calls.launch(kernel("fill", TestKernels.FILL), GRID, this.stream, new long[] { managed, 1, 5 });
		this.calls.synchronizeStream(this.stream);
		assertThat(this.calls.hostWindow(managed, 4).getInt(0)).isEqualTo(5);
	}

	enum Source {

		PAGEABLE, PINNED

	}

}
