package io.cudapool.guest;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Moves tensors between {@code OrtValue*}s and a <i>block</i>, in which they follow each
 * other at multiples of 256 bytes. A block's <i>layout</i> is its size, and then for each
 * tensor the element type, the bytes, the rank and the dimensions.
 * <p>
 * The {@link OrtBridge} must be open. A call that ONNX Runtime refuses throws
 * {@link IllegalStateException} with its message.
 *
 * @hidden
 */
@Internal
public final class OrtTensors {

	private OrtTensors() {
	}

	/** Null unless each value is a dense tensor of numbers on the host, and not empty. */
	public static native long @Nullable [] describe(long[] values);

	public static native void pack(long[] values, long block);

	/** Whether a block has the very bits of the values. */
	public static native boolean areIn(long[] values, long block);

	/** Copies a block's tensors into new values, which the caller releases. */
	public static native long[] unpack(long[] layout, long block);

	public static native void release(long value);

	/**
	 * Runs a session from one block into another.
	 * @param device where the blocks are, or -1 for the host
	 * @param waits false to return once the work is queued
	 */
	public static native void run(long session, int device, boolean waits, String[] inputNames, long[] inputLayout,
			long inputBlock, String[] outputNames, long[] outputLayout, long outputBlock);

}
