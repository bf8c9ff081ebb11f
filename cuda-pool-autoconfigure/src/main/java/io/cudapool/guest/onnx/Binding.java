package io.cudapool.guest.onnx;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.security.CodeSource;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.function.BiFunction;
import java.util.stream.Stream;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxTensorLike;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.Result;
import ai.onnxruntime.OrtSession.RunOptions;
import ai.onnxruntime.OrtSession.SessionOptions;
import ai.onnxruntime.TensorInfo;
import ai.onnxruntime.TensorInfo.OnnxTensorType;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.guest.OrtTable;

/**
 * What the pool needs of ONNX Runtime's Java binding beyond its public API. All
 * reflection is here, and is checked once at start-up.
 */
final class Binding {

	/** By ONNX's numbers, which are not the binding's. */
	static final List<OnnxTensorType> TYPES = Stream
		.of("UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "STRING", "BOOL", "FLOAT16",
				"DOUBLE", "UINT32", "UINT64", "COMPLEX64", "COMPLEX128", "BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ",
				"FLOAT8E5M2", "FLOAT8E5M2FNUZ")
		.map((name) -> OnnxTensorType.valueOf("ONNX_TENSOR_ELEMENT_DATA_TYPE_" + name))
		.toList();

	private final Constructor<TensorInfo> newInfo = open(
			() -> TensorInfo.class.getDeclaredConstructor(long[].class, OnnxJavaType.class, OnnxTensorType.class));

	private final Constructor<OnnxTensor> newTensor = open(() -> OnnxTensor.class.getDeclaredConstructor(long.class,
			long.class, TensorInfo.class, Buffer.class, boolean.class));

	private final Constructor<Result> newResult = open(
			() -> Result.class.getDeclaredConstructor(String[].class, OnnxValue[].class, boolean[].class));

	private final Method valueOver = open(() -> OnnxTensor.class.getDeclaredMethod("createTensorFromBuffer", long.class,
			long.class, Buffer.class, int.class, long.class, long[].class, int.class));

	private final Method tensorBytes = open(() -> OnnxTensor.class.getDeclaredMethod("getBuffer"));

	private final List<Field> resultCollections = List.of(field(Result.class, "list"), field(Result.class, "map"));

	private final Field environment = field(OrtEnvironment.class, "INSTANCE");

	private final Field defaultAllocator = field(OrtEnvironment.class, "defaultAllocator");

	private final Field allocator = field(this.defaultAllocator.getType(), "handle");

	private final Field value = field(OnnxTensorLike.class, "nativeHandle");

	private final Field session = field(OrtSession.class, "nativeHandle");

	private final Field runOptions = field(RunOptions.class, "nativeHandle");

	private final Field sessionOptions = field(SessionOptions.class, "nativeHandle");

	private final Field table = open(() -> loader().getDeclaredField("ortApiHandle"));

	private final Field extracted = open(() -> loader().getDeclaredField("extractedSharedProviders"));

	private static Field field(Class<?> owner, String name) {
		return open(() -> owner.getDeclaredField(name));
	}

	private static <T extends AccessibleObject> T open(Access<T> find) {
		try {
			T member = find.get();
			member.setAccessible(true);
			return member;
		}
		catch (ReflectiveOperationException | RuntimeException ex) {
			throw new CudaUnavailableException("This ONNX Runtime does not let the pool reach its native side.",
					"Put one of " + Versions.SUPPORTED + " on the class path, and not on the module path.", ex);
		}
	}

	private static Class<?> loader() throws ClassNotFoundException {
		return Class.forName("ai.onnxruntime.OnnxRuntime", true, OrtSession.class.getClassLoader());
	}

	/** Has the binding load its native libraries, and returns their version. */
	static String loadLibraries() {
		try {
			OrtEnvironment.getAvailableProviders();
			Method version = loader().getDeclaredMethod("version");
			version.trySetAccessible();
			return String.valueOf(version.invoke(null));
		}
		catch (ReflectiveOperationException ex) {
			return "of an unknown version";
		}
		catch (LinkageError ex) {
			throw new CudaUnavailableException("ONNX Runtime's native library did not load: " + ex + ".",
					"Use a jar of ONNX Runtime that has one for this platform.", ex);
		}
	}

	/** Where the binding's classes come from. */
	static String jar() {
		CodeSource source = OrtSession.class.getProtectionDomain().getCodeSource();
		return (source != null) ? String.valueOf(source.getLocation()) : "an unknown jar";
	}

	void standIn(OrtTable.Listener listener) {
		reflect(() -> {
			OrtTable.standIn(this.table, SessionOptions.class, listener);
			return true;
		});
	}

	boolean hasEnvironment() {
		return reflect(() -> this.environment.get(null) != null);
	}

	/**
	 * Lets {@code addCUDA(int)} reach the bridge in a build for the CPU, which has no
	 * CUDA provider to unpack.
	 */
	@SuppressWarnings("unchecked")
	void skipUnpackingCuda() {
		reflect(() -> {
			synchronized (loader()) {
				return ((Set<String>) this.extracted.get(null)).add("onnxruntime_providers_cuda");
			}
		});
	}

	/** Makes new options a copy of an {@code OrtSessionOptions*}. */
	void copyInto(SessionOptions fresh, long original) {
		reflect(() -> {
			long unused = this.sessionOptions.getLong(fresh);
			this.sessionOptions.setLong(fresh, OrtTable.cloneOptions(original));
			OrtTable.releaseOptions(unused);
			return true;
		});
	}

	/**
	 * Takes an {@code OrtValue*} over. Reading one that is on a device would crash the
	 * JVM, so no user ever sees such a tensor open.
	 */
	OnnxTensor tensorOf(long value, int elementType, long[] shape) {
		return reflect(() -> this.newTensor.newInstance(value, 0L, infoOf(elementType, shape), null, false));
	}

	/**
	 * A tensor over all of a direct buffer. The binding's own factories cannot make an
	 * unsigned one of 16 bits or more.
	 */
	OnnxTensor tensorOver(ByteBuffer bytes, int elementType, long[] shape) {
		return reflect(() -> {
			TensorInfo info = infoOf(elementType, shape);
			long memory = this.allocator.getLong(this.defaultAllocator.get(this.environment.get(null)));
			Object value = this.valueOver.invoke(null, this.table.getLong(null), memory, bytes, 0,
					(long) bytes.capacity(), shape, info.onnxType.value);
			return this.newTensor.newInstance(value, memory, info, bytes, false);
		});
	}

	private TensorInfo infoOf(int elementType, long[] shape) throws ReflectiveOperationException {
		OnnxTensorType type = TYPES.get(elementType);
		return this.newInfo.newInstance(shape, OnnxJavaType.mapFromOnnxTensorType(type), type);
	}

	/** A tensor's type, as ONNX numbers it. */
	static int elementTypeOf(OnnxTensorLike tensor) {
		return TYPES.indexOf(tensor.getInfo().onnxType);
	}

	/** A result that owns its values, as a run's does. */
	Result resultOf(Collection<String> names, List<? extends OnnxValue> values) {
		boolean[] owned = new boolean[values.size()];
		Arrays.fill(owned, true);
		return reflect(() -> this.newResult.newInstance(names.toArray(String[]::new), values.toArray(OnnxValue[]::new),
				owned));
	}

	/**
	 * Exchanges the two collections through which a result reaches its values.
	 * @param standIn is given each, after its interface
	 */
	void replaceCollections(Result result, BiFunction<Class<?>, Object, Object> standIn) {
		for (Field field : this.resultCollections) {
			reflect(() -> {
				field.set(result, standIn.apply(field.getType(), field.get(result)));
				return true;
			});
		}
	}

	/** The bytes of a numeric tensor on the host. Its own getters give only copies. */
	ByteBuffer memoryOf(OnnxTensor tensor) {
		return (tensor.getInfo().getNumElements() == 0) ? ByteBuffer.allocateDirect(0)
				: reflect(() -> (ByteBuffer) this.tensorBytes.invoke(tensor));
	}

	long handleOf(OrtSession owner) {
		return reflect(() -> this.session.getLong(owner));
	}

	long handleOf(OnnxTensor owner) {
		return reflect(() -> this.value.getLong(owner));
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
