package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.FloatBuffer;

import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;

/**
 * 32-bit floats on a device, from the {@link CachingAllocator} or a scope.
 */
public final class DeviceFloats extends DeviceArray<float[], DeviceFloats> {

	DeviceFloats(DeviceBuffer buffer) {
		super(ElementType.F32, buffer);
	}

	/** That many zeros, which close with the scope. */
	public static DeviceFloats allocate(CudaScope scope, long count) {
		return new DeviceFloats(scope.allocate(ElementType.F32.sizeBytes(count)));
	}

	/** A copy of an array, which closes with the scope. */
	public static DeviceFloats upload(CudaScope scope, float[] data) {
		return new DeviceFloats(scope.upload(data));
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
