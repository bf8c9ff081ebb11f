package io.cudapool.driver.jcuda;

import java.nio.ByteBuffer;

import com.sun.jna.Native;
import com.sun.jna.Pointer;
import io.cudapool.error.Internal;

/**
 * The C library's heap, for a native library that runs on the CPU beside the simulator.
 *
 * @hidden
 */
@Internal
public final class HostMemory {

	private static final long ALIGNMENT = 64;

	private HostMemory() {
	}

	/** Returns an address that is aligned to 64 bytes. */
	public static long allocate(long bytes) {
		long start = Native.malloc(Math.addExact(bytes, ALIGNMENT));
		if (start == 0) {
			throw new OutOfMemoryError("The host cannot allocate " + bytes + " bytes.");
		}
		// malloc aligns to at least 8, so there is room before it to note the start.
		long address = (start + ALIGNMENT) & -ALIGNMENT;
		new Pointer(address).setLong(-Long.BYTES, start);
		return address;
	}

	public static void free(long address) {
		Native.free(new Pointer(address).getLong(-Long.BYTES));
	}

	public static void fill(long address, long bytes, byte value) {
		new Pointer(address).setMemory(0, bytes, value);
	}

	public static ByteBuffer view(long address, int bytes) {
		return new Pointer(address).getByteBuffer(0, bytes);
	}

	public static long addressOf(ByteBuffer direct) {
		return Pointer.nativeValue(Native.getDirectBufferPointer(direct));
	}

}
