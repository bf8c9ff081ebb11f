package io.cudapool.driver.jcuda;

import java.nio.charset.StandardCharsets;

import com.sun.jna.Memory;
import com.sun.jna.Pointer;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelLimits;
import io.cudapool.error.CudaDriverException;
import jcuda.driver.CUjit_option;

import static io.cudapool.driver.jcuda.Results.check;

/**
 * Loads and launches kernels.
 */
final class Kernels {

	private static final int LOG_BYTES = 8192;

	private static final int CONFIGURATION_BYTES = 56;

	private static final int MAX_THREADS = 0;

	private static final int STATIC_SHARED_BYTES = 1;

	private static final int MAX_DYNAMIC_SHARED_BYTES = 8;

	private static final int DEVICE_OPT_IN_SHARED_BYTES = 97;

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

	static KernelLimits limits(long function, int device) {
		int usual = attribute(function, MAX_DYNAMIC_SHARED_BYTES);
		int most = Devices.attribute(device, DEVICE_OPT_IN_SHARED_BYTES) - attribute(function, STATIC_SHARED_BYTES);
		return new KernelLimits(attribute(function, MAX_THREADS), usual, Math.max(usual, most), false);
	}

	private static int attribute(long function, int attribute) {
		int[] value = new int[1];
		check("cuFuncGetAttribute", LibCuda.cuFuncGetAttribute(value, attribute, function));
		return value[0];
	}

	static void allowSharedMemory(long function, int bytes) {
		check("cuFuncSetAttribute", LibCuda.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, bytes));
	}

	/**
	 * One piece of memory holds a {@code CUlaunchConfig}, the values, and a pointer to
	 * each. JNA charges by the argument, so this beats {@code cuLaunchKernel}'s eleven.
	 */
	static void launch(long function, Grid grid, long stream, long[] words, int[] sizes) {
		int pointers = CONFIGURATION_BYTES + words.length * Long.BYTES;
		try (Scratch scratch = Scratch.take(pointers + sizes.length * Long.BYTES)) {
			configure(scratch, grid, stream);
			for (int i = 0; i < words.length; i++) {
				scratch.putLong(CONFIGURATION_BYTES + i * Long.BYTES, words[i]);
			}
			long value = scratch.address + CONFIGURATION_BYTES;
			for (int i = 0; i < sizes.length; i++) {
				scratch.putLong(pointers + i * Long.BYTES, value);
				value += (long) DriverCalls.wordsFor(sizes[i]) * Long.BYTES;
			}
			HotCalls.launch(scratch.address, function, (sizes.length > 0) ? scratch.address + pointers : 0);
		}
	}

	private static void configure(Scratch scratch, Grid grid, long stream) {
		scratch.putInt(0, grid.blocksX());
		scratch.putInt(4, grid.blocksY());
		scratch.putInt(8, grid.blocksZ());
		scratch.putInt(12, grid.threadsX());
		scratch.putInt(16, grid.threadsY());
		scratch.putInt(20, grid.threadsZ());
		scratch.putLong(24, grid.sharedBytes());
		scratch.putLong(32, stream);
		// No attributes: their address and their number.
		scratch.putLong(40, 0);
		scratch.putLong(48, 0);
	}

	private static byte[] terminated(String text) {
		return (text + '\0').getBytes(StandardCharsets.UTF_8);
	}

}
