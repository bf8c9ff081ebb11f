package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.ShortBuffer;

import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;

/**
 * 16-bit values, such as F16 or BF16 floats, on a device, from the
 * {@link CachingAllocator} or a scope.
 */
public final class DeviceShorts extends DeviceArray<short[], DeviceShorts> {

	DeviceShorts(DeviceBuffer buffer) {
		super(ElementType.U16, buffer);
	}

	/** That many zeros, which close with the scope. */
	public static DeviceShorts allocate(CudaScope scope, long count) {
		return new DeviceShorts(scope.allocate(ElementType.U16.sizeBytes(count)));
	}

	/** A copy of an array, which closes with the scope. */
	public static DeviceShorts upload(CudaScope scope, short[] data) {
		return new DeviceShorts(scope.upload(data));
	}

	/** Queues a copy of floats, each rounded to 16 bits. */
	public DeviceShorts copyFrom(float[] source, HalfFormat format) {
		return copyFrom(format.fromFloats(source));
	}

	/** All the elements as floats. Waits for the work that is queued on this buffer. */
	public float[] toFloatArray(HalfFormat format) {
		return format.toFloats(toArray());
	}

	@Override
	DeviceShorts over(DeviceBuffer view) {
		return new DeviceShorts(view);
	}

	@Override
	short[] newArray(int length) {
		return new short[length];
	}

	@Override
	Buffer wrap(short[] array) {
		return ShortBuffer.wrap(array);
	}

}
