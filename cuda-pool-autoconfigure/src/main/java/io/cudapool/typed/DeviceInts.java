package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.IntBuffer;

import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;

/**
 * Unsigned 32-bit integers on a device, from the {@link CachingAllocator} or a scope.
 */
public final class DeviceInts extends DeviceArray<int[], DeviceInts> {

	DeviceInts(DeviceBuffer buffer) {
		super(ElementType.U32, buffer);
	}

	/** That many zeros, which close with the scope. */
	public static DeviceInts allocate(CudaScope scope, long count) {
		return new DeviceInts(scope.allocate(ElementType.U32.sizeBytes(count)));
	}

	/** A copy of an array, which closes with the scope. */
	public static DeviceInts upload(CudaScope scope, int[] data) {
		return new DeviceInts(scope.upload(data));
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
