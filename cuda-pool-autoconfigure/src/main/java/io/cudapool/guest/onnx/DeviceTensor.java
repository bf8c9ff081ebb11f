package io.cudapool.guest.onnx;

import java.util.Arrays;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.TensorInfo.OnnxTensorType;
import io.cudapool.DeviceBuffer;
import io.cudapool.DeviceMemory;

/**
 * A buffer on the device as a model's input or output, with no copy. A run comes after
 * the work that is queued on the buffer, and later work on the buffer comes after the
 * run.
 * <p>
 * One from {@link OnnxModel#runOnDevice} owns its buffer, and must be closed. One from
 * {@link #of} does not, and needs no closing.
 */
public final class DeviceTensor implements AutoCloseable {

	/** ONNX Runtime's kernels read and write vectors of this many bytes, unchecked. */
	private static final int ALIGNMENT = 16;

	final DeviceBuffer buffer;

	final long[] shape;

	/** As ONNX numbers it, which is not as {@code OnnxTensorType} does. */
	final int elementType;

	/** A tensor over all of a buffer, which it closes. */
	DeviceTensor(DeviceBuffer buffer, int elementType, long[] shape) {
		this.buffer = buffer;
		this.shape = shape;
		this.elementType = elementType;
	}

	/**
	 * A tensor over the start of some memory.
	 * @throws IllegalArgumentException if the memory is too small for the shape, or does
	 * not start at a multiple of 16 bytes
	 */
	public static DeviceTensor of(DeviceMemory memory, OnnxJavaType type, long... shape) {
		if (type == OnnxJavaType.STRING || type == OnnxJavaType.UNKNOWN) {
			throw new IllegalArgumentException("A " + type + " tensor cannot be on a device. Use an OnnxTensor.");
		}
		long[] own = shape.clone();
		long bytes = type.size;
		for (long length : own) {
			if (length < 0) {
				throw new IllegalArgumentException(
						"The shape " + Arrays.toString(own) + " has a negative length. Give each its real one.");
			}
			bytes = (length > 0 && bytes > Long.MAX_VALUE / length) ? Long.MAX_VALUE : bytes * length;
		}
		if (bytes > memory.sizeBytes()) {
			throw new IllegalArgumentException("A " + type + " tensor of shape " + Arrays.toString(own) + " needs "
					+ bytes + " bytes, but the buffer has " + memory.sizeBytes() + ".");
		}
		if (memory.address() % ALIGNMENT != 0) {
			throw new IllegalArgumentException("A tensor must start at a multiple of " + ALIGNMENT
					+ " bytes, or ONNX Runtime's kernels may fault. Slice the buffer there, or copy the slice.");
		}
		return new DeviceTensor(memory.asBuffer().slice(0, bytes),
				Binding.TYPES.indexOf(OnnxTensorType.mapFromJavaType(type)), own);
	}

	/** Its elements, in row-major order, and no other bytes. */
	public DeviceBuffer buffer() {
		return this.buffer;
	}

	/**
	 * The Java type of its elements. A run's output of unsigned numbers, of 16 bits or
	 * more, has the signed type of that width here, and is still unsigned to a model.
	 */
	public OnnxJavaType type() {
		return OnnxJavaType.mapFromOnnxTensorType(Binding.TYPES.get(this.elementType));
	}

	/** A copy of its dimensions. */
	public long[] shape() {
		return this.shape.clone();
	}

	/** Gives the memory back, if it owns that. Closing again does nothing. */
	@Override
	public void close() {
		this.buffer.close();
	}

	@Override
	public String toString() {
		return "DeviceTensor[" + type() + " " + Arrays.toString(this.shape) + ", " + this.buffer + "]";
	}

}
