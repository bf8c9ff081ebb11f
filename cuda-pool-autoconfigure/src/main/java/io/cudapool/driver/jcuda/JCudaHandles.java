package io.cudapool.driver.jcuda;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.Buffer;

import io.cudapool.error.Internal;
import jcuda.NativePointerObject;
import jcuda.Pointer;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUevent;
import jcuda.driver.CUmemoryPool;
import jcuda.driver.CUstream;
import jcuda.runtime.cudaStream_t;
import org.jspecify.annotations.Nullable;

/**
 * Converts between {@code long} handles and JCuda's objects, which keep theirs private.
 * It loads no native code.
 *
 * @hidden
 */
@Internal
public final class JCudaHandles {

	private static final VarHandle HANDLE = field(NativePointerObject.class, "nativePointer", long.class);

	private static final VarHandle BYTE_OFFSET = field(Pointer.class, "byteOffset", long.class);

	private static final VarHandle BUFFER = field(Pointer.class, "buffer", Buffer.class);

	private static final VarHandle POINTERS = field(Pointer.class, "pointers", NativePointerObject[].class);

	private JCudaHandles() {
	}

	public static CUdeviceptr toDevicePointer(long address) {
		return holding(new CUdeviceptr(), address);
	}

	public static Pointer toPointer(long address) {
		return holding(new Pointer(), address);
	}

	public static CUstream toStream(long stream) {
		return holding(new CUstream(), stream);
	}

	public static cudaStream_t toRuntimeStream(long stream) {
		return holding(new cudaStream_t(), stream);
	}

	public static CUcontext toContext(long context) {
		return holding(new CUcontext(), context);
	}

	public static CUmemoryPool toMemoryPool(long pool) {
		return holding(new CUmemoryPool(), pool);
	}

	static CUevent toEvent(long event) {
		return holding(new CUevent(), event);
	}

	/**
	 * The address of a pointer, with its byte offset.
	 * @throws IllegalArgumentException if it points to Java's memory
	 */
	public static long addressOf(Pointer pointer) {
		long base = read(pointer);
		if (base == 0
				&& ((Buffer) BUFFER.get(pointer) != null || (NativePointerObject[]) POINTERS.get(pointer) != null)) {
			throw new IllegalArgumentException("A pointer made by Pointer.to(...) has no address that a GPU can use."
					+ " Pass one that CUDA allocated.");
		}
		return base + (long) BYTE_OFFSET.get(pointer);
	}

	/** A stream's handle. As in JCuda, {@code null} is the default stream. */
	public static long handleOf(@Nullable CUstream stream) {
		return (stream != null) ? read(stream) : 0;
	}

	/** A stream's handle. As in JCuda, {@code null} is the default stream. */
	public static long handleOf(@Nullable cudaStream_t stream) {
		return (stream != null) ? read(stream) : 0;
	}

	public static long handleOf(CUcontext context) {
		return read(context);
	}

	public static long handleOf(CUmemoryPool pool) {
		return read(pool);
	}

	private static long read(NativePointerObject object) {
		return (long) HANDLE.get(object);
	}

	private static <T extends NativePointerObject> T holding(T object, long handle) {
		HANDLE.set(object, handle);
		return object;
	}

	private static VarHandle field(Class<?> owner, String name, Class<?> type) {
		try {
			return MethodHandles.privateLookupIn(owner, MethodHandles.lookup()).findVarHandle(owner, name, type);
		}
		catch (ReflectiveOperationException ex) {
			throw new LinkageError("This version of JCuda lacks " + owner.getName() + "." + name + ". Use JCuda 12.",
					ex);
		}
	}

}
