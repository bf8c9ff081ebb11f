package io.cudapool.driver.jcuda;

import java.lang.invoke.MethodHandle;

import jcuda.driver.CUcontext;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUevent;
import jcuda.driver.CUmemoryPool;
import jcuda.driver.CUresult;
import jcuda.driver.CUstream;
import jcuda.driver.CUstreamCaptureStatus;

import static io.cudapool.driver.jcuda.JCudaHandles.toMemoryPool;
import static io.cudapool.driver.jcuda.JCudaHandles.toStream;
import static io.cudapool.driver.jcuda.Results.check;

/**
 * The frequent calls, each by the cheapest of the {@link Routes}. The handles are
 * constants, so that the compiler inlines them.
 */
final class HotCalls {

	private static final MethodHandle GET_CONTEXT = Routes.jcuda("cuCtxGetCurrent", CUcontext.class);

	private static final MethodHandle SET_CONTEXT = Routes.byValue("cuCtxSetCurrent", CUcontext.class);

	private static final MethodHandle STREAM_ID = Routes.jcuda("cuStreamGetId", CUstream.class, long[].class);

	private static final MethodHandle QUERY_STREAM = Routes.byValue("cuStreamQuery", CUstream.class);

	private static final MethodHandle WAIT_FOR_EVENT = Routes.byValue("cuStreamWaitEvent", CUstream.class,
			CUevent.class, int.class);

	private static final MethodHandle RECORD_EVENT = Routes.byValue("cuEventRecord", CUevent.class, CUstream.class);

	private static final MethodHandle QUERY_EVENT = Routes.byValue("cuEventQuery", CUevent.class);

	private static final MethodHandle IS_CAPTURING = Routes.jcuda("cuStreamIsCapturing", CUstream.class, int[].class);

	private static final MethodHandle EXCHANGE_MODE = Routes.jcuda("cuThreadExchangeStreamCaptureMode", int[].class);

	private static final MethodHandle LAUNCH = Routes.byAddress("cuLaunchKernelEx", long.class, long.class, long.class,
			long.class);

	private static final MethodHandle COPY = Routes.byValue("cuMemcpyAsync", CUdeviceptr.class, CUdeviceptr.class,
			long.class, CUstream.class);

	private static final MethodHandle FILL = Routes.byValue("cuMemsetD8Async", CUdeviceptr.class, byte.class,
			long.class, CUstream.class);

	private static final MethodHandle ALLOCATE = Routes.jcuda("cuMemAllocFromPoolAsync", CUdeviceptr.class, long.class,
			CUmemoryPool.class, CUstream.class);

	private static final MethodHandle FREE = Routes.byValue("cuMemFreeAsync", CUdeviceptr.class, CUstream.class);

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
			result = (int) SET_CONTEXT.invokeExact(context);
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
			result = (int) QUERY_STREAM.invokeExact(stream);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		return isReady("cuStreamQuery", result);
	}

	static void waitForEvent(long stream, long event) {
		int result;
		try {
			result = (int) WAIT_FOR_EVENT.invokeExact(stream, event, 0);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuStreamWaitEvent", result);
	}

	static void recordEvent(long event, long stream) {
		int result;
		try {
			result = (int) RECORD_EVENT.invokeExact(event, stream);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuEventRecord", result);
	}

	static boolean isEventComplete(long event) {
		int result;
		try {
			result = (int) QUERY_EVENT.invokeExact(event);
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

	static void launch(long configuration, long function, long parameters) {
		int result;
		try {
			result = (int) LAUNCH.invokeExact(configuration, function, parameters, 0L);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuLaunchKernel", result);
	}

	static void copy(long target, long source, long bytes, long stream) {
		int result;
		try {
			result = (int) COPY.invokeExact(target, source, bytes, stream);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuMemcpyAsync", result);
	}

	static void fill(long address, byte value, long bytes, long stream) {
		int result;
		try {
			result = (int) FILL.invokeExact(address, value, bytes, stream);
		}
		catch (Throwable ex) {
			throw unchecked(ex);
		}
		check("cuMemsetD8Async", result);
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
			result = (int) FREE.invokeExact(address, stream);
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

}
