package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.FloatBuffer;

import io.cudapool.DeviceBuffer;

/**
 * 32-bit floats on a device, from the {@link CachingAllocator}.
 */
public final class DeviceFloats extends DeviceArray<float[], DeviceFloats> {

	DeviceFloats(DeviceBuffer buffer) {
		super(ElementType.F32, buffer);
	}

	@Override
	DeviceFloats over(DeviceBuffer view) {
		return new DeviceFloats(view);
	}

	@Override
	float[] newArray(int length) {
		return new float[length];
	}

	@Override
	Buffer wrap(float[] array) {
		return FloatBuffer.wrap(array);
	}

}
