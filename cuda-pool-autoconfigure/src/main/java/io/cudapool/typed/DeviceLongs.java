package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.LongBuffer;

import io.cudapool.DeviceBuffer;

/**
 * Signed 64-bit integers on a device, from the {@link CachingAllocator}.
 */
public final class DeviceLongs extends DeviceArray<long[], DeviceLongs> {

	DeviceLongs(DeviceBuffer buffer) {
		super(ElementType.I64, buffer);
	}

	@Override
	DeviceLongs over(DeviceBuffer view) {
		return new DeviceLongs(view);
	}

	@Override
	long[] newArray(int length) {
		return new long[length];
	}

	@Override
	Buffer wrap(long[] array) {
		return LongBuffer.wrap(array);
	}

}
