package io.cudapool.driver.jcuda;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;

import jcuda.driver.CUcontext;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUevent;
import jcuda.driver.CUmemoryPool;
import jcuda.driver.CUresult;
import jcuda.driver.CUstream;
import jcuda.driver.CUstreamCaptureStatus;

import static io.cudapool.driver.jcuda.JCudaHandles.toContext;
import static io.cudapool.driver.jcuda.JCudaHandles.toDevicePointer;
import static io.cudapool.driver.jcuda.JCudaHandles.toEvent;
import static io.cudapool.driver.jcuda.JCudaHandles.toMemoryPool;
import static io.cudapool.driver.jcuda.JCudaHandles.toStream;
import static io.cudapool.driver.jcuda.Results.check;

/**
 * The frequent calls, through JCuda's native methods. Their public wrappers are skipped:
 * once an application calls {@code setExceptionsEnabled(true)}, those throw for every
 * "not ready" and lose the error code.
 */
final class HotCalls {

	private static final MethodHandle GET_CONTEXT = find("cuCtxGetCurrent", CUcontext.class);

	private static final MethodHandle SET_CONTEXT = find("cuCtxSetCurrent", CUcontext.class);

	private static final MethodHandle STREAM_ID = find("cuStreamGetId", CUstream.class, long[].class);

	private static final MethodHandle QUERY_STREAM = find("cuStreamQuery", CUstream.class);

	private static final MethodHandle WAIT_FOR_EVENT = find("cuStreamWaitEvent", CUstream.class, CUevent.class,
			int.class);

	private static final MethodHandle RECORD_EVENT = find("cuEventRecord", CUevent.class, CUstream.class);

	private static final MethodHandle QUERY_EVENT = find("cuEventQuery", CUevent.class);

	private static final MethodHandle IS_CAPTURING = find("cuStreamIsCapturing", CUstream.class, int[].class);

	private static final MethodHandle EXCHANGE_MODE = find("cuThreadExchangeStreamCaptureMode", int[].class);

	private static final MethodHandle ALLOCATE = find("cuMemAllocFromPoolAsync", CUdeviceptr.class, long.class,
			CUmemoryPool.class, CUstream.class);

	private static final MethodHandle FREE = find("cuMemFreeAsync", CUdeviceptr.class, CUstream.class);

	private HotCalls() {
	}

	static long currentContext() {
		CUcontext context = new CUcontext();
		int result;
		try {
			result = (int) GET_CONTEXT.invokeExact(context);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuCtxGetCurrent", result);
		return JCudaHandles.handleOf(context);
	}

	static void setCurrentContext(long context) {
		int result;
		try {
			result = (int) SET_CONTEXT.invokeExact(toContext(context));
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuCtxSetCurrent", result);
	}

	static long streamId(long stream) {
		long[] id = new long[1];
		int result;
		try {
			result = (int) STREAM_ID.invokeExact(toStream(stream), id);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuStreamGetId", result);
		return id[0];
	}

	static boolean isStreamIdle(long stream) {
		int result;
		try {
			result = (int) QUERY_STREAM.invokeExact(toStream(stream));
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		return isReady("cuStreamQuery", result);
	}

	static void waitForEvent(long stream, long event) {
		int result;
		try {
			result = (int) WAIT_FOR_EVENT.invokeExact(toStream(stream), toEvent(event), 0);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuStreamWaitEvent", result);
	}

	static void recordEvent(long event, long stream) {
		int result;
		try {
			result = (int) RECORD_EVENT.invokeExact(toEvent(event), toStream(stream));
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuEventRecord", result);
	}

	static boolean isEventComplete(long event) {
		int result;
		try {
			result = (int) QUERY_EVENT.invokeExact(toEvent(event));
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		return isReady("cuEventQuery", result);
	}

	static boolean isCapturing(long stream) {
		int[] status = new int[1];
		int result;
		try {
			result = (int) IS_CAPTURING.invokeExact(toStream(stream), status);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuStreamIsCapturing", result);
		return status[0] != CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE;
	}

	static int exchangeCaptureMode(int mode) {
		int[] modes = { mode };
		int result;
		try {
			result = (int) EXCHANGE_MODE.invokeExact(modes);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuThreadExchangeStreamCaptureMode", result);
		return modes[0];
	}

	static long allocateFromPool(long pool, long bytes, long stream) {
		CUdeviceptr pointer = new CUdeviceptr();
		int result;
		try {
			result = (int) ALLOCATE.invokeExact(pointer, bytes, toMemoryPool(pool), toStream(stream));
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuMemAllocFromPoolAsync", result);
		return JCudaHandles.addressOf(pointer);
	}

	static void freeAsync(long address, long stream) {
		int result;
		try {
			result = (int) FREE.invokeExact(toDevicePointer(address), toStream(stream));
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuMemFreeAsync", result);
	}

	private static boolean isReady(String call, int result) {
		if (result == CUresult.CUDA_ERROR_NOT_READY) {
			return false;
		}
		check(call, result);
		return true;
	}

	private static RuntimeException unchecked(Throwable ex) {
		if (ex instanceof Error error) {
			throw error;
		}
		return (ex instanceof RuntimeException runtime) ? runtime : new IllegalStateException(ex);
	}

	private static MethodHandle find(String function, Class<?>... parameters) {
		Class<?> owner = jcuda.driver.JCudaDriver.class;
		try {
			return MethodHandles.privateLookupIn(owner, MethodHandles.lookup())
				.findStatic(owner, function + "Native", MethodType.methodType(int.class, parameters));
		}
		catch (ReflectiveOperationException ex) {
			throw new LinkageError("This version of JCuda lacks " + function + ". Use JCuda 12.", ex);
		}
	}

}
