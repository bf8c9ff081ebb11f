package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.ByteBuffer;

import io.cudapool.DeviceBuffer;

/**
 * Unsigned bytes on a device, from the {@link CachingAllocator}.
 */
public final class DeviceBytes extends DeviceArray<byte[], DeviceBytes> {

	DeviceBytes(DeviceBuffer buffer) {
		super(ElementType.U8, buffer);
	}

	@Override
	DeviceBytes over(DeviceBuffer view) {
		return new DeviceBytes(view);
	}

	@Override
	byte[] newArray(int length) {
		return new byte[length];
	}

	@Override
	Buffer wrap(byte[] array) {
		return ByteBuffer.wrap(array);
	}

}
