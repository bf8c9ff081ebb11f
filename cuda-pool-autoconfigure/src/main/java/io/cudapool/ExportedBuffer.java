package io.cudapool;

import java.io.InvalidObjectException;
import java.io.ObjectStreamException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.Arrays;

import io.cudapool.error.SharingException;

/**
 * An opaque, immutable name for a buffer, by which another process imports it. Send it by
 * any means, as {@link #toBytes} or serialised. It is of no use without the pool, and it
 * does not keep the buffer open.
 *
 * @see DriverMemoryPool#exportBuffer
 */
public final class ExportedBuffer implements Serializable {

	static final int DRIVER_BYTES = 64;

	private static final long serialVersionUID = 1L;

	private static final int BODY_BYTES = 3 * Long.BYTES + 1 + DRIVER_BYTES;

	private final byte[] bytes;

	private ExportedBuffer(byte[] bytes) {
		this.bytes = bytes;
	}

	static ExportedBuffer of(Fields fields) {
		ByteBuffer body = ByteBuffer.allocate(BODY_BYTES)
			.putLong(fields.allocation())
			.putLong(fields.offset())
			.putLong(fields.size())
			.put((byte) (fields.readOnly() ? 1 : 0))
			.put(fields.driverData().duplicate());
		return new ExportedBuffer(fields.identity().seal(body.array()));
	}

	/**
	 * Reads what {@link #toBytes} wrote.
	 * @throws SharingException if the bytes are truncated, damaged or something else
	 */
	public static ExportedBuffer fromBytes(byte[] bytes) {
		ExportedBuffer buffer = new ExportedBuffer(bytes.clone());
		Fields fields = buffer.fields();
		if (fields.offset() < 0 || fields.size() < 0 || fields.offset() + fields.size() < 0) {
			throw new SharingException("The exported buffer's range is impossible. Export it again.");
		}
		return buffer;
	}

	public byte[] toBytes() {
		return this.bytes.clone();
	}

	/** The size of the buffer that it names. */
	public long sizeBytes() {
		return fields().size();
	}

	Fields fields() {
		ByteBuffer in = PoolIdentity.open(this.bytes, BODY_BYTES, "an exported buffer");
		return new Fields(PoolIdentity.read(in), in.getLong(), in.getLong(), in.getLong(), in.get() != 0,
				in.slice(in.position(), DRIVER_BYTES));
	}

	private Object readResolve() throws ObjectStreamException {
		try {
			return fromBytes(this.bytes);
		}
		catch (RuntimeException ex) {
			InvalidObjectException invalid = new InvalidObjectException(String.valueOf(ex.getMessage()));
			invalid.initCause(ex);
			throw invalid;
		}
	}

	@Override
	public boolean equals(Object other) {
		return other instanceof ExportedBuffer that && Arrays.equals(this.bytes, that.bytes);
	}

	@Override
	public int hashCode() {
		return Arrays.hashCode(this.bytes);
	}

	@Override
	public String toString() {
		return "ExportedBuffer[size=" + MemorySize.format(sizeBytes()) + "]";
	}

	/** {@code allocation} is the exporter's address of what the buffer is a part of. */
	record Fields(PoolIdentity identity, long allocation, long offset, long size, boolean readOnly,
			ByteBuffer driverData) {
	}

}
