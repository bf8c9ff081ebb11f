package io.cudapool.engine.sharing;

import java.nio.ByteBuffer;

import io.cudapool.error.Internal;
import io.cudapool.error.SharingException;

/**
 * What names a buffer to another process.
 *
 * @param allocation the exporter's address of what the buffer is a part of
 */
@Internal
public record BufferName(PoolIdentity identity, long allocation, long offset, long size, boolean readOnly,
		ByteBuffer driverData) {

	static final int DRIVER_BYTES = 64;

	private static final int BODY_BYTES = 3 * Long.BYTES + 1 + DRIVER_BYTES;

	/** Reads what {@link #toBytes} wrote, and refuses anything else. */
	public static BufferName read(byte[] bytes) {
		ByteBuffer in = PoolIdentity.open(bytes, BODY_BYTES, "an exported buffer");
		BufferName name = new BufferName(PoolIdentity.read(in), in.getLong(), in.getLong(), in.getLong(), in.get() != 0,
				in.slice(in.position(), DRIVER_BYTES));
		if (name.offset < 0 || name.size < 0 || name.offset + name.size < 0) {
			throw new SharingException("The exported buffer's range is impossible. Export it again.");
		}
		return name;
	}

	public byte[] toBytes() {
		return this.identity.seal(ByteBuffer.allocate(BODY_BYTES)
			.putLong(this.allocation)
			.putLong(this.offset)
			.putLong(this.size)
			.put((byte) (this.readOnly ? 1 : 0))
			.put(this.driverData.duplicate())
			.array());
	}

}
