package io.cudapool;

import java.io.InvalidObjectException;
import java.io.ObjectStreamException;
import java.io.Serializable;
import java.util.Arrays;

import io.cudapool.engine.sharing.BufferName;
import io.cudapool.error.SharingException;

/**
 * An opaque, immutable name for a buffer, by which another process imports it. Send it by
 * any means, as {@link #toBytes} or serialised. It is of no use without the pool, and it
 * does not keep the buffer open.
 *
 * @see DriverMemoryPool#exportBuffer
 */
public final class ExportedBuffer implements Serializable {

	private static final long serialVersionUID = 1L;

	private final byte[] bytes;

	ExportedBuffer(byte[] bytes) {
		this.bytes = bytes;
	}

	/**
	 * Reads what {@link #toBytes} wrote.
	 * @throws SharingException if the bytes are truncated, damaged or something else
	 */
	public static ExportedBuffer fromBytes(byte[] bytes) {
		ExportedBuffer buffer = new ExportedBuffer(bytes.clone());
		buffer.name();
		return buffer;
	}

	public byte[] toBytes() {
		return this.bytes.clone();
	}

	/** The size of the buffer that it names. */
	public long sizeBytes() {
		return name().size();
	}

	BufferName name() {
		return BufferName.read(this.bytes);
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

}
