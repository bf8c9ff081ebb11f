package io.cudapool.driver;

import io.cudapool.error.CudaDriverException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.TestKernels;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * Modules and launches, and that the test kernels agree with their twins.
 */
class KernelContractTests extends DriverContract {

	private static final int ERROR_INVALID_PTX = 218;

	private static final int ERROR_NOT_FOUND = 500;

	@OnBothDrivers
	void aGridOfAnyShapeDoesTheWholeJob() {
		int words = 300_001;
		long memory = newMemory(4L * (words + 1));
		write(memory + 4L * words, 99);
		Grid grid = new Grid(3, 2, 2, 8, 3, 2, 128);
		this.calls.launch(kernel("fill", TestKernels.FILL), grid, this.stream, new long[] { memory, words, -5 });
		this.calls.launch(kernel("increment", TestKernels.INCREMENT), grid, this.stream, new long[] { memory, words });
		assertThat(read(memory, words)).isEqualTo(counting(-4, words));
		assertThat(read(memory + 4L * words, 1)).containsExactly(99);
	}

	@OnBothDrivers
	void checkAddsUpTheMismatches() {
		long memory = newMemory(16);
		long errors = newMemory(4);
		write(memory, 10, 0, 12, 0);
		write(errors, 100);
		this.calls.launch(kernel("check", TestKernels.CHECK), GRID, this.stream, new long[] { memory, 4, 10, errors });
		assertThat(read(errors, 1)).containsExactly(102);
	}

	@OnBothDrivers
	void argumentsAreCopiedAtLaunch() {
		long memory = newMemory(4);
		long[] arguments = { memory, 1, 7 };
		this.calls.launch(kernel("fill", TestKernels.FILL), GRID, this.stream, arguments);
		arguments[2] = 8;
		assertThat(read(memory, 1)).containsExactly(7);
	}

	@OnBothDrivers
	void refusesAnUnknownKernel() {
		assertFails(ERROR_NOT_FOUND, () -> kernel("absent", TestKernels.SPIN));
	}

	@OnBothDrivers
	void refusesTooManyThreadsInABlock() {
		long spin = kernel("spin", TestKernels.SPIN);
		assertFails(Cuda.ERROR_INVALID_VALUE,
				() -> this.calls.launch(spin, Grid.of(1, 2048), this.stream, new long[] { 0 }));
	}

	@OnBothDrivers
	void muchSharedMemoryMustBeAllowedFirst() {
		long spin = kernel("spin", TestKernels.SPIN);
		KernelLimits limits = this.calls.kernelLimits(spin);
		assertThat(limits.usualSharedBytes()).isEqualTo(48 * 1024).isLessThan(limits.mostSharedBytes());
		Grid grid = Grid.of(1, 1).withSharedBytes(limits.mostSharedBytes());
		assertFails(Cuda.ERROR_INVALID_VALUE, () -> this.calls.launch(spin, grid, this.stream, new long[1]));
		assertFails(Cuda.ERROR_INVALID_VALUE, () -> this.calls.allowSharedMemory(spin, limits.mostSharedBytes() + 1));
		this.calls.allowSharedMemory(spin, limits.mostSharedBytes());
		this.calls.launch(spin, grid, this.stream, new long[1]);
		this.calls.synchronizeStream(this.stream);
	}

	@OnGpu
	void refusedPtxComesWithTheCompilersLog() {
		assertThatExceptionOfType(CudaDriverException.class)
			.isThrownBy(() -> this.calls.loadModule(TestKernels.PTX.replace("ret;", "nonsense;")))
			.withMessageContaining("nonsense")
			.satisfies((ex) -> assertThat(ex.code()).isEqualTo(ERROR_INVALID_PTX));
	}

}
