package io.cudapool.guest.onnx;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.security.CodeSource;
import java.util.AbstractList;
import java.util.AbstractMap;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxTensorLike;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtSession;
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
				"DOUBLE", "UINT32", "UINT64", "COMPLEX64", "COMPLEX128", "BFLOAT16")
		.map((name) -> OnnxTensorType.valueOf("ONNX_TENSOR_ELEMENT_DATA_TYPE_" + name))
		.toList();

	private final Constructor<TensorInfo> newInfo;

	private final Constructor<OnnxTensor> newTensor;

	private final Constructor<OrtSession.Result> newResult;

	private final Constructor<OnnxTensor> newTensorOver;

	private final Method valueOver;

	private final Method tensorBytes;

	private final Field resultList;

	private final Field resultMap;

	private final Field defaultAllocator;

	private final Field allocator;

	private final Field value;

	private final Field session;

	private final Field runOptions;

	private final Field sessionOptions;

	private final Field table;

	private final Field environment;

	private final Field extracted;

	Binding() {
		try {
			this.newInfo = open(
					TensorInfo.class.getDeclaredConstructor(long[].class, OnnxJavaType.class, OnnxTensorType.class));
			this.newResult = open(
					OrtSession.Result.class.getDeclaredConstructor(String[].class, OnnxValue[].class, boolean[].class));
			this.newTensor = open(OnnxTensor.class.getDeclaredConstructor(long.class, long.class, TensorInfo.class));
			this.newTensorOver = open(OnnxTensor.class.getDeclaredConstructor(long.class, long.class, TensorInfo.class,
					Buffer.class, boolean.class));
			this.valueOver = open(OnnxTensor.class.getDeclaredMethod("createTensorFromBuffer", long.class, long.class,
					Buffer.class, int.class, long.class, long[].class, int.class));
			this.resultList = open(OrtSession.Result.class.getDeclaredField("list"));
			this.resultMap = open(OrtSession.Result.class.getDeclaredField("map"));
			this.defaultAllocator = open(OrtEnvironment.class.getDeclaredField("defaultAllocator"));
			this.allocator = open(this.defaultAllocator.getType().getDeclaredField("handle"));
			this.tensorBytes = open(OnnxTensor.class.getDeclaredMethod("getBuffer"));
			this.value = open(OnnxTensorLike.class.getDeclaredField("nativeHandle"));
			this.session = open(OrtSession.class.getDeclaredField("nativeHandle"));
			this.runOptions = open(RunOptions.class.getDeclaredField("nativeHandle"));
			this.sessionOptions = open(SessionOptions.class.getDeclaredField("nativeHandle"));
			this.table = open(loader().getDeclaredField("ortApiHandle"));
			this.environment = open(OrtEnvironment.class.getDeclaredField("INSTANCE"));
			this.extracted = open(loader().getDeclaredField("extractedSharedProviders"));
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

	private static Class<?> loader() throws ClassNotFoundException {
		return Class.forName("ai.onnxruntime.OnnxRuntime", true, OrtSession.class.getClassLoader());
	}

	/** Has the binding load its native libraries, and returns their version. */
	static String loadLibraries() {
		try {
			OrtEnvironment.getAvailableProviders();
			return String.valueOf(open(loader().getDeclaredMethod("version")).invoke(null));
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
		return reflect(() -> this.newTensor.newInstance(value, 0L, infoOf(elementType, shape)));
	}

	/**
	 * A tensor over all of a direct buffer. The binding's own factories cannot make an
	 * unsigned one of 16 bits or more.
	 */
	OnnxTensor tensorOver(OrtEnvironment environment, ByteBuffer bytes, int elementType, long[] shape) {
		return reflect(() -> {
			TensorInfo info = infoOf(elementType, shape);
			long memory = this.allocator.getLong(this.defaultAllocator.get(environment));
			Object value = this.valueOver.invoke(null, this.table.getLong(null), memory, bytes, 0,
					(long) bytes.capacity(), shape, info.onnxType.value);
			return this.newTensorOver.newInstance(value, memory, info, bytes, false);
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
	OrtSession.Result resultOf(Collection<String> names, List<? extends OnnxValue> values) {
		boolean[] owned = new boolean[values.size()];
		Arrays.fill(owned, true);
		return reflect(() -> this.newResult.newInstance(names.toArray(String[]::new), values.toArray(OnnxValue[]::new),
				owned));
	}

	/**
	 * Has an action come before whatever reaches a result's values: its getters, its
	 * iterator and its closing.
	 */
	@SuppressWarnings("unchecked")
	void beforeEachRead(OrtSession.Result result, Runnable action) {
		reflect(() -> {
			this.resultList.set(result, new WatchedList((List<OnnxValue>) this.resultList.get(result), action));
			this.resultMap.set(result, new WatchedMap((Map<String, OnnxValue>) this.resultMap.get(result), action));
			return true;
		});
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

	private static final class WatchedList extends AbstractList<OnnxValue> {

		private final List<OnnxValue> values;

		private final Runnable beforeRead;

		WatchedList(List<OnnxValue> values, Runnable beforeRead) {
			this.values = values;
			this.beforeRead = beforeRead;
		}

		@Override
		public OnnxValue get(int index) {
			this.beforeRead.run();
			return this.values.get(index);
		}

		@Override
		public int size() {
			return this.values.size();
		}

	}

	private static final class WatchedMap extends AbstractMap<String, OnnxValue> {

		private final Map<String, OnnxValue> values;

		private final Runnable beforeRead;

		WatchedMap(Map<String, OnnxValue> values, Runnable beforeRead) {
			this.values = values;
			this.beforeRead = beforeRead;
		}

		@Override
		public Set<Map.Entry<String, OnnxValue>> entrySet() {
			this.beforeRead.run();
			return this.values.entrySet();
		}

		@Override
		public int size() {
			return this.values.size();
		}

	}

	private interface Access<T> {

		T get() throws ReflectiveOperationException;

	}

}
