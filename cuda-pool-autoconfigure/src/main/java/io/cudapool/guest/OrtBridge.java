package io.cudapool.guest;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

import io.cudapool.error.CudaUnavailableException;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The calls of ONNX Runtime's C API that its Java API lacks. A call that ONNX Runtime
 * refuses throws {@link IllegalStateException} with its message. All but
 * {@link #requireNoShutdown} need it to be {@linkplain #open open}.
 *
 * @hidden
 */
@Internal
public final class OrtBridge {

	/**
	 * By their numbers. None is removed, since sessions and tensors may free at any time.
	 */
	private static final List<NativeAllocator> allocators = new CopyOnWriteArrayList<>();

	private OrtBridge() {
	}

	/**
	 * Loads the bridge and finds the {@code libonnxruntime} that Java has loaded.
	 * @throws CudaUnavailableException if the bridge cannot load on this host
	 * @throws IllegalStateException if ONNX Runtime is not loaded
	 */
	public static void open() {
		Bridge.load();
		find();
	}

	/**
	 * Has Java's environment, which must exist, live as long as the process, even through
	 * ONNX Runtime's own shutdown hook.
	 */
	public static void keepEnvironment() {
		requireNoShutdown();
		retainEnvironment();
	}

	/**
	 * Says whether this thread's calls are the pool's own, which no session's adoption
	 * concerns. It then has no front cache.
	 */
	public static void setOwnCalls(boolean own) {
		setLane(own, 0, 0, 0, 0);
	}

	/** Throws once ONNX Runtime's shutdown hook may have released Java's environment. */
	public static void requireNoShutdown() {
		try {
			Runtime.getRuntime().removeShutdownHook(new Thread());
		}
		catch (IllegalStateException ex) {
			throw new IllegalStateException("The JVM is shutting down, and ONNX Runtime with it, so no model can be"
					+ " loaded. Create the OnnxModels earlier.", ex);
		}
	}

	/**
	 * Gives an allocator the number by which the library calls it, for the life of the
	 * process.
	 */
	public static synchronized int enlist(NativeAllocator allocator) {
		allocators.add(allocator);
		return allocators.size() - 1;
	}

	/**
	 * Has an allocator serve the sessions that are created from now on with
	 * {@code session.use_env_allocators=1}. The process has one environment, which takes
	 * one allocator for the host and one for each device.
	 * @param cuda false for the host, whose addresses must be aligned to 64 bytes
	 * @param device the device's number, or 0 for the host
	 * @return the handle for {@link #unregisterAllocator}
	 */
	public static native long registerAllocator(boolean cuda, int device, long allocator);

	/** Sessions and tensors that have the allocator go on calling it. */
	public static native void unregisterAllocator(long handle);

	/**
	 * Puts a front cache before this thread's own calls, for the requests to an allocator
	 * that name a stream.
	 * @param largestRounded requests up to this size are rounded up by at most an eighth
	 */
	public static void useFront(FrontCache front, int allocator, long stream, long largestRounded) {
		setLane(true, front.handle, allocator, stream, largestRounded);
	}

	/**
	 * Makes a tensor over memory that it does not own.
	 * @param elementType a value of {@code ONNXTensorElementDataType}
	 * @return an {@code OrtValue*}, which an {@code OnnxTensor} must release
	 */
	public static native long newTensor(boolean cuda, int device, long address, long bytes, long[] shape,
			int elementType);

	/**
	 * For each of a session's outputs, whether it is computed into device memory; or for
	 * each input, whether it is read there.
	 */
	public static native void findOnDevice(long session, boolean outputs, boolean[] answers);

	/**
	 * Has this thread's runs go through an {@code OrtIoBinding}, until it is called with
	 * null. None of their outputs may be pinned.
	 * @param onDevice for each output of the run, whether it is left on that device
	 */
	public static native void setBinding(int device, boolean @Nullable [] onDevice);

	/** Where a tensor's bytes are on its device, or 0 if the host can read them. */
	public static native long findDeviceAddress(long value);

	/** Called by the library. */
	static long allocate(long allocator, long bytes, long stream) {
		long address = (bytes > 0) ? allocators.get((int) allocator).allocate(bytes, stream) : 0;
		if (address == 0) {
			throw new IllegalStateException("Cannot allocate " + Long.toUnsignedString(bytes) + " bytes.");
		}
		return address;
	}

	/** Called by the library. */
	static void free(long allocator, long address, boolean frontIsFull) {
		try {
			allocators.get((int) allocator).free(address, frontIsFull);
		}
		catch (Throwable ex) {
			Bridge.report("Freeing ONNX Runtime's memory", ex);
		}
	}

	private static native void find();

	private static native void retainEnvironment();

	private static native void setLane(boolean entered, long front, long allocator, long stream, long largestRounded);

}
