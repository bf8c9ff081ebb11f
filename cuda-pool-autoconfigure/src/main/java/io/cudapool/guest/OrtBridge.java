package io.cudapool.guest;

import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.error.CudaUnavailableException;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The calls of ONNX Runtime's C API that its Java API lacks. A call that ONNX Runtime
 * refuses throws {@link IllegalStateException} with its message.
 *
 * @hidden
 */
@Internal
public final class OrtBridge {

	private static final Map<Long, Registration> registrations = new ConcurrentHashMap<>();

	private static final AtomicLong ids = new AtomicLong();

	private OrtBridge() {
	}

	/**
	 * Loads the bridge and finds the {@code libonnxruntime} that Java has loaded.
	 * @throws CudaUnavailableException if the bridge cannot load on this host
	 * @throws IllegalStateException if ONNX Runtime is not loaded
	 */
	public static OrtBridge open() {
		Bridge.load();
		find();
		return new OrtBridge();
	}

	/**
	 * Has Java's environment, which must exist, live as long as the process, even through
	 * ONNX Runtime's own shutdown hook.
	 */
	public void keepEnvironment() {
		requireNoShutdown();
		retainEnvironment();
	}

	/**
	 * Says whether this thread's calls are the pool's own, which no session's adoption
	 * concerns. It then has no front cache.
	 */
	public void setOwnCalls(boolean own) {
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
	 * Serves the sessions that are created from now on with
	 * {@code session.use_env_allocators=1}. The process has one environment, which takes
	 * one allocator for each memory name and device: close the first before registering
	 * another, which may replace it.
	 * @param memoryName {@code Cuda} or {@code Cpu}
	 * @param device the device's number, or 0 for {@code Cpu}
	 * @param allocator for {@code Cpu}, its addresses must be aligned to 64 bytes
	 */
	public Registration register(String memoryName, int device, NativeAllocator allocator) {
		Registration registration = new Registration(Objects.requireNonNull(allocator, "allocator"));
		registrations.put(registration.id, registration);
		try {
			registration.handle = registerAllocator(memoryName.equals("Cuda"), device, registration.id);
			return registration;
		}
		catch (RuntimeException | Error ex) {
			registrations.remove(registration.id);
			throw ex;
		}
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
	static long allocate(long id, long bytes, long stream) {
		Registration registration = registrations.get(id);
		if (registration == null || registration.closed.get()) {
			throw new IllegalStateException("The pool no longer serves this session. Load the model again.");
		}
		return registration.allocate(bytes, stream);
	}

	/** Called by the library. */
	static void free(long id, long address, boolean frontIsFull) {
		Registration registration = registrations.get(id);
		if (registration != null) {
			registration.free(address, frontIsFull);
		}
	}

	private static native void find();

	private static native void retainEnvironment();

	private static native void setLane(boolean entered, long front, long allocator, long stream, long largestRounded);

	private static native long registerAllocator(boolean cuda, int device, long id);

	private static native void unregisterAllocator(long handle);

	/**
	 * An allocator's place in the environment. After {@link #close}, sessions that still
	 * have it fail to allocate. Their frees still reach it, and it is let go after the
	 * last.
	 */
	public static final class Registration implements AutoCloseable {

		private final long id = ids.incrementAndGet();

		private final NativeAllocator allocator;

		/** One for each allocation, and one until it is closed. */
		private final AtomicLong holds = new AtomicLong(1);

		private final AtomicBoolean closed = new AtomicBoolean();

		private volatile long handle;

		private Registration(NativeAllocator allocator) {
			this.allocator = allocator;
		}

		/**
		 * Puts a front cache before this thread's own calls, for the requests that name a
		 * stream.
		 * @param largestRounded requests up to this size are rounded up by at most an
		 * eighth
		 */
		public void useFront(FrontCache front, long stream, long largestRounded) {
			setLane(true, front.handle, this.id, stream, largestRounded);
		}

		/** Counts the end of an allocation that the library will not free. */
		public void tookBack() {
			letGo();
		}

		private long allocate(long bytes, long stream) {
			if (bytes < 0 || this.holds.getAndUpdate((count) -> (count > 0) ? count + 1 : 0) == 0) {
				throw new IllegalStateException("Cannot allocate " + Long.toUnsignedString(bytes) + " bytes.");
			}
			long address = 0;
			try {
				address = this.allocator.allocate(bytes, stream);
			}
			finally {
				if (address == 0) {
					letGo();
				}
			}
			if (address == 0) {
				throw new IllegalStateException("The allocator returned no memory for " + bytes + " bytes.");
			}
			return address;
		}

		private void free(long address, boolean frontIsFull) {
			try {
				this.allocator.free(address, frontIsFull);
			}
			catch (Throwable ex) {
				Bridge.report("Freeing ONNX Runtime's memory", ex);
			}
			finally {
				letGo();
			}
		}

		private void letGo() {
			if (this.holds.decrementAndGet() == 0) {
				registrations.remove(this.id);
			}
		}

		/** Unregisters. Closing again does nothing. */
		@Override
		public void close() {
			if (this.closed.compareAndSet(false, true)) {
				try {
					unregisterAllocator(this.handle);
				}
				finally {
					letGo();
				}
			}
		}

	}

}
