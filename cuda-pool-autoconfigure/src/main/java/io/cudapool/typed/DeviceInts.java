package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.IntBuffer;

import io.cudapool.DeviceBuffer;

/**
 * Unsigned 32-bit integers on a device, from the {@link CachingAllocator}.
 */
public final class DeviceInts extends DeviceArray<int[], DeviceInts> {

	DeviceInts(DeviceBuffer buffer) {
		super(ElementType.U32, buffer);
	}

	@Override
	DeviceInts over(DeviceBuffer view) {
		return new DeviceInts(view);
	}

	@Override
	int[] newArray(int length) {
		return new int[length];
	}

	@Override
	Buffer wrap(int[] array) {
		return IntBuffer.wrap(array);
	}

}
