package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.DoubleBuffer;

import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;

/**
 * 64-bit floats on a device, from the {@link CachingAllocator} or a scope.
 */
public final class DeviceDoubles extends DeviceArray<double[], DeviceDoubles> {

	DeviceDoubles(DeviceBuffer buffer) {
		super(ElementType.F64, buffer);
	}

	/** That many zeros, which close with the scope. */
	public static DeviceDoubles allocate(CudaScope scope, long count) {
		return new DeviceDoubles(scope.allocate(ElementType.F64.sizeBytes(count)));
	}

	/** A copy of an array, which closes with the scope. */
	public static DeviceDoubles upload(CudaScope scope, double[] data) {
		return new DeviceDoubles(scope.upload(data));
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
