package io.cudapool.guest.onnx;

import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.TensorInfo;
import ai.onnxruntime.TensorInfo.OnnxTensorType;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.guest.OrtBridge;

/**
 * Makes an {@code OnnxTensor} over an address, which ONNX Runtime's Java API cannot.
 * Reading one that is on a device would crash the JVM, so no user ever sees one open.
 */
final class TensorFactory {

	private final OrtBridge bridge;

	private final Constructor<TensorInfo> newInfo;

	private final Constructor<OnnxTensor> newTensor;

	TensorFactory(OrtBridge bridge) {
		this.bridge = bridge;
		try {
			this.newInfo = TensorInfo.class.getDeclaredConstructor(long[].class, OnnxJavaType.class,
					OnnxTensorType.class);
			this.newTensor = OnnxTensor.class.getDeclaredConstructor(long.class, long.class, TensorInfo.class);
			this.newInfo.setAccessible(true);
			this.newTensor.setAccessible(true);
		}
		catch (ReflectiveOperationException | RuntimeException ex) {
			throw new CudaUnavailableException(
					"ONNX Runtime " + bridge.version() + " does not let the pool make tensors.",
					"Put one of " + Versions.SUPPORTED + " on the class path, and not on the module path.", ex);
		}
	}

	OnnxTensor create(String memory, int device, long address, DeviceTensor like) {
		long handle = this.bridge.createTensor(memory, device, address, like.buffer.sizeBytes(), like.shape,
				like.elementType);
		try {
			return this.newTensor.newInstance(handle, 0L,
					this.newInfo.newInstance(like.shape, like.type, OnnxTensorType.mapFromJavaType(like.type)));
		}
		catch (ReflectiveOperationException ex) {
			this.bridge.releaseTensor(handle);
			throw new IllegalStateException("Cannot make a tensor for " + like + ".", ex);
		}
	}

	/** The bytes of a numeric tensor on the host. Its own getters give only copies. */
	static ByteBuffer memoryOf(OnnxTensor tensor) {
		if (tensor.getInfo().getNumElements() == 0) {
			return ByteBuffer.allocate(0);
		}
		try {
			Method view = OnnxTensor.class.getDeclaredMethod("getBuffer");
			view.setAccessible(true);
			return (ByteBuffer) view.invoke(tensor);
		}
		catch (ReflectiveOperationException ex) {
			throw new IllegalStateException("Cannot reach the memory of " + tensor + ".", ex);
		}
	}

	/** The session's {@code OrtSession*}. */
	static long handleOf(OrtSession session) {
		try {
			Field handle = OrtSession.class.getDeclaredField("nativeHandle");
			handle.setAccessible(true);
			return handle.getLong(session);
		}
		catch (ReflectiveOperationException ex) {
			throw new IllegalStateException("Cannot reach the native side of " + session + ".", ex);
		}
	}

}
