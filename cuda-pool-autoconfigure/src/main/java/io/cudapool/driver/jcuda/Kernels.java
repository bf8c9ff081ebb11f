package io.cudapool.driver.jcuda;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;

import com.sun.jna.Memory;
import com.sun.jna.Native;
import com.sun.jna.Pointer;
import io.cudapool.driver.Grid;
import io.cudapool.error.CudaDriverException;
import jcuda.driver.CUjit_option;

import static io.cudapool.driver.jcuda.Results.check;

/**
 * Loads and launches kernels.
 */
final class Kernels {

	private static final int LOG_BYTES = 8192;

	private Kernels() {
	}

	static long loadModule(String ptx) {
		try (Memory log = new Memory(LOG_BYTES + 1)) {
			log.clear();
			int[] options = { CUjit_option.CU_JIT_ERROR_LOG_BUFFER, CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES };
			long[] values = { Pointer.nativeValue(log), LOG_BYTES };
			long[] module = new long[1];
			int result = LibCuda.cuModuleLoadDataEx(module, terminated(ptx), options.length, options, values);
			if (result != 0) {
				throw new CudaDriverException("cuModuleLoadDataEx", result,
						(Results.describe(result) + "\n" + log.getString(0)).strip());
			}
			return module[0];
		}
	}

	static long function(long module, String name) {
		long[] function = new long[1];
		int result = LibCuda.cuModuleGetFunction(function, module, terminated(name));
		if (result != 0) {
			throw new CudaDriverException("cuModuleGetFunction", result,
					Results.describe(result) + " for kernel '" + name + "'");
		}
		return function[0];
	}

	static void launch(long function, Grid grid, long stream, long[] arguments) {
		int count = arguments.length;
		// The driver would follow whatever lies past the last pointer.
		if (Parameters.isDeclared(function, count)) {
			throw new IllegalArgumentException(
					"The kernel takes more than the " + count + " arguments given. Pass one for each parameter.");
		}
		// One block holds the values, a pointer to each, and a null pointer.
		long[] words = Arrays.copyOf(arguments, 2 * count + 1);
		long block = Native.malloc((long) words.length * Long.BYTES);
		if (block == 0) {
			throw new OutOfMemoryError("No native memory is left for a kernel's arguments.");
		}
		try {
			for (int i = 0; i < count; i++) {
				words[count + i] = block + (long) i * Long.BYTES;
			}
			new Pointer(block).write(0, words, 0, words.length);
			long pointers = (count > 0) ? block + (long) count * Long.BYTES : 0;
			check("cuLaunchKernel", LibCuda.cuLaunchKernel(function, grid.blocksX(), grid.blocksY(), grid.blocksZ(),
					grid.threadsX(), grid.threadsY(), grid.threadsZ(), grid.sharedBytes(), stream, pointers, 0));
		}
		finally {
			Native.free(block);
		}
	}

	private static byte[] terminated(String text) {
		return (text + '\0').getBytes(StandardCharsets.UTF_8);
	}

	/** Bound apart from {@link LibCuda}, because drivers before CUDA 12.4 lack it. */
	private static final class Parameters {

		private static final boolean BOUND = bind();

		/** Whether the kernel is known to have a parameter at this index. */
		static boolean isDeclared(long function, int index) {
			return BOUND && cuFuncGetParamInfo(function, index, new long[1], new long[1]) == 0;
		}

		private static boolean bind() {
			try {
				Native.register(Parameters.class, LocalMachine.openDriverLibrary());
				return true;
			}
			catch (UnsatisfiedLinkError ex) {
				return false;
			}
		}

		private static native int cuFuncGetParamInfo(long function, long index, long[] offset, long[] bytes);

	}

}
