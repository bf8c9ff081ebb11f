package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.LongBuffer;

import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;

/**
 * Signed 64-bit integers on a device, from the {@link CachingAllocator} or a scope.
 */
public final class DeviceLongs extends DeviceArray<long[], DeviceLongs> {

	DeviceLongs(DeviceBuffer buffer) {
		super(ElementType.I64, buffer);
	}

	/** That many zeros, which close with the scope. */
	public static DeviceLongs allocate(CudaScope scope, long count) {
		return new DeviceLongs(scope.allocate(ElementType.I64.sizeBytes(count)));
	}

	/** A copy of an array, which closes with the scope. */
	public static DeviceLongs upload(CudaScope scope, long[] data) {
		return new DeviceLongs(scope.upload(data));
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
