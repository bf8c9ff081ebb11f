package io.cudapool.engine.sharing;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.UUID;
import java.util.zip.CRC32C;

import io.cudapool.driver.DeviceInfo;
import io.cudapool.error.Internal;
import io.cudapool.error.SharingException;

/**
 * Names an exported pool and its device to other processes, whose handles and ordinals
 * differ. It heads each message between them: a magic number, a version, the identity, a
 * body, and a CRC-32C of all that. The checksum catches accidents, not forgeries.
 */
@Internal
public record PoolIdentity(UUID pool, UUID device) {

	private static final int MAGIC = 0x4355_504c;

	private static final byte VERSION = 1;

	private static final int PREFIX_BYTES = Integer.BYTES + 1;

	/** The length of a message with no body. */
	static final int BYTES = PREFIX_BYTES + 4 * Long.BYTES + Integer.BYTES;

	static PoolIdentity fresh(DeviceInfo device) {
		return new PoolIdentity(UUID.randomUUID(), digestOf(device));
	}

	private static UUID digestOf(DeviceInfo device) {
		return UUID.nameUUIDFromBytes(device.uuid().getBytes(StandardCharsets.UTF_8));
	}

	/** Reads the identity off the start of what {@link #open} answered. */
	static PoolIdentity read(ByteBuffer message) {
		return new PoolIdentity(new UUID(message.getLong(), message.getLong()),
				new UUID(message.getLong(), message.getLong()));
	}

	/** Checks a message, and answers its identity and body. */
	static ByteBuffer open(byte[] message, int bodyBytes, String what) {
		ByteBuffer fields = ByteBuffer.wrap(message);
		if (message.length >= PREFIX_BYTES) {
			if (fields.getInt() != MAGIC) {
				throw new SharingException("This is not " + what + " of cuda-pool. Check where the bytes came from.");
			}
			byte version = fields.get();
			if (version != VERSION) {
				throw new SharingException("This is " + what + " in format " + version + ", but this process reads "
						+ VERSION + ". Use the same version of cuda-pool in both.");
			}
		}
		int expected = BYTES + bodyBytes;
		if (message.length != expected) {
			throw new SharingException(
					"The bytes are " + ((message.length < expected) ? "truncated" : "too many") + ": " + what + " has "
							+ expected + ", not " + message.length + ". Pass on exactly what was exported.");
		}
		if (fields.getInt(expected - Integer.BYTES) != checksum(message)) {
			throw new SharingException("The checksum shows that " + what + " was damaged. Pass it on as binary data.");
		}
		return fields;
	}

	private static int checksum(byte[] message) {
		CRC32C sum = new CRC32C();
		sum.update(message, 0, message.length - Integer.BYTES);
		return (int) sum.getValue();
	}

	byte[] seal(byte[] body) {
		ByteBuffer message = ByteBuffer.allocate(BYTES + body.length).putInt(MAGIC).put(VERSION);
		message.putLong(this.pool.getMostSignificantBits()).putLong(this.pool.getLeastSignificantBits());
		message.putLong(this.device.getMostSignificantBits()).putLong(this.device.getLeastSignificantBits());
		return message.put(body).putInt(checksum(message.array())).array();
	}

	void requireOn(DeviceInfo importer) {
		if (!this.device.equals(digestOf(importer))) {
			throw new SharingException("The memory was exported from another GPU than device " + importer.id() + " ("
					+ importer.uuid() + "). Ordinals can differ between processes; choose by UUID.");
		}
	}

}
