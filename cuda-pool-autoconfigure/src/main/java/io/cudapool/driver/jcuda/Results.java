package io.cudapool.driver.jcuda;

import com.sun.jna.Pointer;
import io.cudapool.error.CudaDriverException;

/**
 * Turns a {@code CUresult} into an exception.
 */
final class Results {

	private Results() {
	}

	static void check(String call, int result) {
		if (result != 0) {
			throw new CudaDriverException(call, result, describe(result));
		}
	}

	/**
	 * The code's name and meaning, from the driver, which knows more codes than JCuda.
	 */
	static String describe(int result) {
		long[] name = new long[1];
		long[] meaning = new long[1];
		if (LibCuda.cuGetErrorName(result, name) != 0 || LibCuda.cuGetErrorString(result, meaning) != 0) {
			return "a code that the driver does not know";
		}
		return new Pointer(name[0]).getString(0) + " (" + new Pointer(meaning[0]).getString(0) + ")";
	}

}
