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
		read(0, window);
		skip(window.remaining());
	}

	/** Sets the next elements from all of a window. */
	public void writeFrom(ByteBuffer window) {
		write(0, window);
		skip(window.remaining());
	}

	/**
	 * Fills a window from some bytes on. Like {@link #write}, it may run on several
	 * threads at once.
	 */
	void read(long offset, ByteBuffer window) {
		copy(view(window), 0, this.buffer, indexOf(offset), window.remaining() / this.width);
	}

	void write(long offset, ByteBuffer window) {
		copy(this.buffer, indexOf(offset), view(window), 0, window.remaining() / this.width);
	}

	void skip(long bytes) {
		this.buffer.position(this.buffer.position() + (int) (bytes / this.width));
	}

	private int indexOf(long offset) {
		return this.buffer.position() + (int) (offset / this.width);
	}

	private static void copy(Buffer target, int to, Buffer source, int from, int count) {
		if (target instanceof ByteBuffer bytes) {
			bytes.put(to, (ByteBuffer) source, from, count);
		}
		else if (target instanceof ShortBuffer shorts) {
			shorts.put(to, (ShortBuffer) source, from, count);
		}
		else if (target instanceof CharBuffer chars) {
			chars.put(to, (CharBuffer) source, from, count);
		}
		else if (target instanceof IntBuffer ints) {
			ints.put(to, (IntBuffer) source, from, count);
		}
		else if (target instanceof FloatBuffer floats) {
			floats.put(to, (FloatBuffer) source, from, count);
		}
		else if (target instanceof LongBuffer longs) {
			longs.put(to, (LongBuffer) source, from, count);
		}
		else {
			((DoubleBuffer) target).put(to, (DoubleBuffer) source, from, count);
		}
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

}
