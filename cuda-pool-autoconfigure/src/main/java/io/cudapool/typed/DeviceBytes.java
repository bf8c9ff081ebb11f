package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.ByteBuffer;

import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;

/**
 * Unsigned bytes on a device, from the {@link CachingAllocator} or a scope.
 */
public final class DeviceBytes extends DeviceArray<byte[], DeviceBytes> {

	DeviceBytes(DeviceBuffer buffer) {
		super(ElementType.U8, buffer);
	}

	/** That many zeros, which close with the scope. */
	public static DeviceBytes allocate(CudaScope scope, long count) {
		return new DeviceBytes(scope.allocate(ElementType.U8.sizeBytes(count)));
	}

	/** A copy of an array, which closes with the scope. */
	public static DeviceBytes upload(CudaScope scope, byte[] data) {
		return new DeviceBytes(scope.upload(data));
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
