package io.cudapool.engine.transfer;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.CharBuffer;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The remaining elements of an NIO buffer of any type, moved piece by piece to or from
 * bytes in the device's order.
 */
@Internal
public final class HostData {

	private static final int LONGEST_ARRAY = Integer.MAX_VALUE - 8;

	private final Buffer buffer;

	private final int width;

	public HostData(Buffer buffer) {
		this.buffer = buffer;
		this.width = widthOf(buffer);
	}

	private static int widthOf(Buffer buffer) {
		if (buffer instanceof ByteBuffer) {
			return 1;
		}
		if (buffer instanceof ShortBuffer || buffer instanceof CharBuffer) {
			return 2;
		}
		return (buffer instanceof IntBuffer || buffer instanceof FloatBuffer) ? 4 : 8;
	}

	/** A count of elements as an array's length. */
	public static int arrayLength(long count) {
		if (count > LONGEST_ARRAY) {
			throw new IllegalArgumentException(
					count + " elements do not fit in a Java array. Copy the buffer in slices.");
		}
		return (int) count;
	}

	public long remainingBytes() {
		return (long) this.buffer.remaining() * this.width;
	}

	public void requireWritable() {
		if (this.buffer.isReadOnly()) {
			throw new IllegalArgumentException("The NIO buffer to copy into is read-only.");
		}
	}

	/** The buffer itself, if the driver can use it as it is. */
	@Nullable ByteBuffer direct() {
		return (this.buffer instanceof ByteBuffer bytes && bytes.isDirect()) ? bytes : null;
	}

	/** Moves the next elements into a window, filling it. */
	public void readInto(ByteBuffer window) {
		copy(view(window), this.buffer, window.remaining() / this.width);
	}

	/** Sets the next elements from all of a window. */
	public void writeFrom(ByteBuffer window) {
		copy(this.buffer, view(window), window.remaining() / this.width);
	}

	private Buffer view(ByteBuffer window) {
		ByteBuffer bytes = window.slice().order(ByteOrder.LITTLE_ENDIAN);
		return switch (this.width) {
			case 1 -> bytes;
			case 2 -> (this.buffer instanceof CharBuffer) ? bytes.asCharBuffer() : bytes.asShortBuffer();
			case 4 -> (this.buffer instanceof IntBuffer) ? bytes.asIntBuffer() : bytes.asFloatBuffer();
			default -> (this.buffer instanceof LongBuffer) ? bytes.asLongBuffer() : bytes.asDoubleBuffer();
		};
	}

	private static void copy(Buffer target, Buffer source, int count) {
		Buffer part = source.slice(source.position(), count);
		if (target instanceof ByteBuffer bytes) {
			bytes.put((ByteBuffer) part);
		}
		else if (target instanceof ShortBuffer shorts) {
			shorts.put((ShortBuffer) part);
		}
		else if (target instanceof CharBuffer chars) {
			chars.put((CharBuffer) part);
		}
		else if (target instanceof IntBuffer ints) {
			ints.put((IntBuffer) part);
		}
		else if (target instanceof FloatBuffer floats) {
			floats.put((FloatBuffer) part);
		}
		else if (target instanceof LongBuffer longs) {
			longs.put((LongBuffer) part);
		}
		else {
			((DoubleBuffer) target).put((DoubleBuffer) part);
		}
		source.position(source.position() + count);
	}

}
