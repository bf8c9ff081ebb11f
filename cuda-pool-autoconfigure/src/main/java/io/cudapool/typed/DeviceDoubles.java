package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.DoubleBuffer;

import io.cudapool.DeviceBuffer;

/**
 * 64-bit floats on a device, from the {@link CachingAllocator}.
 */
public final class DeviceDoubles extends DeviceArray<double[], DeviceDoubles> {

	DeviceDoubles(DeviceBuffer buffer) {
		super(ElementType.F64, buffer);
	}

	@Override
	DeviceDoubles over(DeviceBuffer view) {
		return new DeviceDoubles(view);
	}

	@Override
	double[] newArray(int length) {
		return new double[length];
	}

	@Override
	Buffer wrap(double[] array) {
		return DoubleBuffer.wrap(array);
	}

}
