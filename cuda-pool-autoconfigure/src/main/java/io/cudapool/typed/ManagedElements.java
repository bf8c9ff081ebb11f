package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.BufferOverflowException;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Objects;

import io.cudapool.engine.transfer.HostData;
import io.cudapool.engine.transfer.HostWindows;

/**
 * The host's checked reads and writes of managed elements. A record's reader and writer
 * see only a copy on the Java heap, so they can neither outlive the memory nor reach a
 * neighbour.
 */
final class ManagedElements<E> {

	private static final int PIECE_BYTES = 1 << 20;

	private final ManagedAllocation allocation;

	private final ElementType<E> type;

	private final long length;

	private final int width;

	ManagedElements(ManagedAllocation allocation, ElementType<E> type, long length) {
		this.allocation = allocation;
		this.type = type;
		this.length = length;
		this.width = type.sizeBytes();
	}

	List<E> read(long index, int count) {
		long offset = offsetOf(index, count);
		List<E> values = new ArrayList<>(count);
		do {
			int size = Math.min(count - values.size(), perPiece());
			ByteBuffer piece = ByteBuffer.allocate(size * this.width);
			this.allocation.access(offset + this.type.sizeBytes(values.size()), piece.capacity(), piece::put);
			for (int i = 0; i < size; i++) {
				values.add(decode(element(piece, i)));
			}
		}
		while (values.size() < count);
		return values;
	}

	void write(long index, List<? extends E> values) {
		int count = values.size();
		long offset = offsetOf(index, count);
		Iterator<? extends E> next = values.iterator();
		int done = 0;
		do {
			int size = Math.min(count - done, perPiece());
			ByteBuffer piece = ByteBuffer.allocate(size * this.width);
			for (int i = 0; i < size; i++) {
				encode(element(piece, i), next.next());
			}
			this.allocation.access(offset + this.type.sizeBytes(done), piece.capacity(), new HostData(piece)::readInto);
			done += size;
		}
		while (done < count);
	}

	void read(long index, Buffer target) {
		HostData data = new HostData(target);
		data.requireWritable();
		this.allocation.access(offsetOf(index, countOf(target)), data.remainingBytes(), data::writeFrom);
	}

	void write(long index, Buffer source) {
		HostData data = new HostData(source);
		this.allocation.access(offsetOf(index, countOf(source)), data.remainingBytes(), data::readInto);
	}

	void zero() {
		this.allocation.access(0, this.type.sizeBytes(this.length), HostWindows::zero);
	}

	ByteBuffer window(long index, int count) {
		long offset = offsetOf(index, count);
		long bytes = this.type.sizeBytes(count);
		if (bytes > Integer.MAX_VALUE) {
			throw new IllegalArgumentException(
					"A window of " + bytes + " bytes is more than NIO allows. Take several.");
		}
		return this.allocation.window(offset, (int) bytes);
	}

	private long offsetOf(long index, long count) {
		return this.type.sizeBytes(Objects.checkFromIndexSize(index, count, this.length));
	}

	private int perPiece() {
		return Math.max(1, PIECE_BYTES / Math.max(1, this.width));
	}

	private ByteBuffer element(ByteBuffer piece, int index) {
		return piece.slice(index * this.width, this.width).order(ByteOrder.LITTLE_ENDIAN);
	}

	private E decode(ByteBuffer element) {
		try {
			return this.type.reader.apply(element);
		}
		catch (BufferUnderflowException ex) {
			throw overrun("reader", ex);
		}
	}

	private void encode(ByteBuffer element, E value) {
		try {
			this.type.writer.accept(element, value);
		}
		catch (BufferOverflowException ex) {
			throw overrun("writer", ex);
		}
	}

	private IllegalArgumentException overrun(String role, RuntimeException cause) {
		return new IllegalArgumentException("The " + role + " of " + this.type + " goes past the record's " + this.width
				+ " bytes. Give ElementType.ofRecord the structure's whole sizeof.", cause);
	}

	/** Plain bytes suit any type, as long as they make whole elements. */
	private int countOf(Buffer data) {
		if (!(data instanceof ByteBuffer)) {
			if (!this.type.equals(typeOf(data))) {
				throw new IllegalArgumentException("The array or buffer does not hold elements of " + this.type
						+ ". Pass one of that type, or plain bytes.");
			}
			return data.remaining();
		}
		if (data.hasRemaining() && (this.width == 0 || data.remaining() % this.width != 0)) {
			throw new IllegalArgumentException(data.remaining() + " bytes are not a whole number of " + this.type
					+ " elements. Pass a multiple of " + this.width + ".");
		}
		return data.hasRemaining() ? data.remaining() / this.width : 0;
	}

	private static ElementType<?> typeOf(Buffer data) {
		if (data instanceof FloatBuffer) {
			return ElementType.F32;
		}
		if (data instanceof DoubleBuffer) {
			return ElementType.F64;
		}
		if (data instanceof IntBuffer) {
			return ElementType.U32;
		}
		return (data instanceof LongBuffer) ? ElementType.I64 : ElementType.U16;
	}

}
