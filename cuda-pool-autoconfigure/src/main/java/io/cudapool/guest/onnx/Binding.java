package io.cudapool.guest.onnx;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.RunOptions;
import ai.onnxruntime.TensorInfo;
import ai.onnxruntime.TensorInfo.OnnxTensorType;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.guest.OrtBridge;

/**
 * What the pool needs of ONNX Runtime's Java binding beyond its public API. All
 * reflection is here, and is checked once at start-up.
 */
final class Binding {

	private final Constructor<TensorInfo> newInfo;

	private final Constructor<OnnxTensor> newTensor;

	private final Method tensorBytes;

	private final Field session;

	private final Field runOptions;

	private final Field table;

	Binding() {
		try {
			this.newInfo = open(
					TensorInfo.class.getDeclaredConstructor(long[].class, OnnxJavaType.class, OnnxTensorType.class));
			this.newTensor = open(OnnxTensor.class.getDeclaredConstructor(long.class, long.class, TensorInfo.class));
			this.tensorBytes = open(OnnxTensor.class.getDeclaredMethod("getBuffer"));
			this.session = open(OrtSession.class.getDeclaredField("nativeHandle"));
			this.runOptions = open(RunOptions.class.getDeclaredField("nativeHandle"));
			this.table = open(Class.forName("ai.onnxruntime.OnnxRuntime", true, OrtSession.class.getClassLoader())
				.getDeclaredField("ortApiHandle"));
		}
		catch (ReflectiveOperationException | RuntimeException ex) {
			throw new CudaUnavailableException("This ONNX Runtime does not let the pool reach its native side.",
					"Put one of " + Versions.SUPPORTED + " on the class path, and not on the module path.", ex);
		}
	}

	private static <T extends AccessibleObject> T open(T member) {
		member.setAccessible(true);
		return member;
	}

	void standIn(OrtBridge bridge) {
		reflect(() -> {
			bridge.standIn(this.table);
			return true;
		});
	}

	/**
	 * Takes an {@code OrtValue*} over. Reading one that is on a device would crash the
	 * JVM, so no user ever sees such a tensor open.
	 */
	OnnxTensor tensorOf(long value, OnnxJavaType type, long[] shape) {
		return reflect(() -> this.newTensor.newInstance(value, 0L,
				this.newInfo.newInstance(shape, type, OnnxTensorType.mapFromJavaType(type))));
	}

	/** The bytes of a numeric tensor on the host. Its own getters give only copies. */
	ByteBuffer memoryOf(OnnxTensor tensor) {
		return (tensor.getInfo().getNumElements() == 0) ? ByteBuffer.allocateDirect(0)
				: reflect(() -> (ByteBuffer) this.tensorBytes.invoke(tensor));
	}

	long handleOf(OrtSession owner) {
		return reflect(() -> this.session.getLong(owner));
	}

	long handleOf(RunOptions owner) {
		return reflect(() -> this.runOptions.getLong(owner));
	}

	private static <T> T reflect(Access<T> access) {
		try {
			return access.get();
		}
		catch (ReflectiveOperationException ex) {
			throw new IllegalStateException("Cannot reach the native side of ONNX Runtime.", ex);
		}
	}

	private interface Access<T> {

		T get() throws ReflectiveOperationException;

	}

}
