package io.cudapool.driver.jcuda;

import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ReadOnlyBufferException;

import com.sun.jna.Native;
import com.sun.jna.Pointer;
import org.jspecify.annotations.Nullable;

import static io.cudapool.driver.jcuda.Results.check;

/**
 * Where the driver meets {@link ByteBuffer}. Only direct buffers are copied: a Java array
 * would have to stay pinned while the copy waits, which stalls the garbage collector.
 */
final class HostBuffers {

	private static final int POINTER_MEMORY_TYPE = 2;

	private static final int VIEW_BITS = 30;

	/**
	 * Views of the address space, which own nothing. Slicing one is far cheaper than
	 * having JNI make a buffer. Threads may race to fill a place, since a view is
	 * immutable.
	 */
	private static final @Nullable View[] VIEWS = new View[64];

	private HostBuffers() {
	}

	static ByteBuffer window(long address, int bytes) {
		if (address == 0 || bytes < 0) {
			throw new IllegalArgumentException("There is no window of " + bytes + " bytes at address " + address + ".");
		}
		long number = address >>> VIEW_BITS;
		if (number == 0 || bytes > 1 << VIEW_BITS) {
			return new Pointer(address).getByteBuffer(0, bytes).order(ByteOrder.nativeOrder());
		}
		int place = (int) (number % VIEWS.length);
		long start = number << VIEW_BITS;
		View view = VIEWS[place];
		if (view == null || view.start != start) {
			view = new View(start, new Pointer(start).getByteBuffer(0, Integer.MAX_VALUE));
			VIEWS[place] = view;
		}
		return view.bytes.slice((int) (address - start), bytes).order(ByteOrder.nativeOrder());
	}

	static void copyToDevice(long target, ByteBuffer source, long stream) {
		long address = addressOf(source);
		if (!source.hasRemaining()) {
			return;
		}
		try {
			check("cuMemcpyAsync", LibCuda.cuMemcpyAsync(target, address, source.remaining(), stream));
			// The driver has staged pageable memory by now, but reads its own in place.
			if (isKnownToDriver(address)) {
				check("cuStreamSynchronize", LibCuda.cuStreamSynchronize(stream));
			}
		}
		finally {
			Reference.reachabilityFence(source);
		}
	}

	static void copyToHost(ByteBuffer target, long source, long stream) {
		long address = addressOf(target);
		if (target.isReadOnly()) {
			throw new ReadOnlyBufferException();
		}
		if (!target.hasRemaining()) {
			return;
		}
		try {
			check("cuMemcpyAsync", LibCuda.cuMemcpyAsync(address, source, target.remaining(), stream));
			check("cuStreamSynchronize", LibCuda.cuStreamSynchronize(stream));
		}
		finally {
			Reference.reachabilityFence(target);
		}
	}

	private static boolean isKnownToDriver(long address) {
		long[] type = new long[1];
		return LibCuda.cuPointerGetAttribute(type, POINTER_MEMORY_TYPE, address) == 0 && type[0] != 0;
	}

	private static long addressOf(ByteBuffer buffer) {
		if (!buffer.isDirect()) {
			throw new IllegalArgumentException("The driver copies only direct buffers. Use ByteBuffer.allocateDirect.");
		}
		return buffer.hasRemaining() ? Pointer.nativeValue(Native.getDirectBufferPointer(buffer)) + buffer.position()
				: 0;
	}

	private record View(long start, ByteBuffer bytes) {
	}

}
