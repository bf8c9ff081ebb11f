package io.cudapool.driver;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * Java code that stands in for a kernel on the simulated driver. It runs once for each
 * launch, when the stream reaches it, and does the work of the whole grid.
 */
@FunctionalInterface
public interface KernelTwin {

	void run(Launch launch);

	/** One launch: its arguments, by position, and the device's memory. */
	interface Launch {

		Grid grid();

		/** A {@code long} argument, or the address of a buffer argument. */
		long longArgument(int index);

		default int intArgument(int index) {
			return (int) longArgument(index);
		}

		default float floatArgument(int index) {
			return Float.intBitsToFloat(intArgument(index));
		}

		default double doubleArgument(int index) {
			return Double.longBitsToDouble(longArgument(index));
		}

		/** A little-endian copy of an argument's bytes, such as a structure's. */
		default ByteBuffer bytesArgument(int index) {
			return ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN).putLong(0, longArgument(index));
		}

		/** A little-endian copy of device memory. */
		ByteBuffer read(long address, int bytes);

		/** Stores a buffer's remaining bytes in device memory. */
		void write(long address, ByteBuffer bytes);

	}

}
