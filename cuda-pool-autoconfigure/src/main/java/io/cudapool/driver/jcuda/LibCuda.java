package io.cudapool.driver.jcuda;

import com.sun.jna.Native;

/**
 * The driver's functions, mapped directly by JNA. All are in CUDA 12.0. A method has the
 * name of its symbol, which fixes its ABI: a bare name is the oldest form, whatever a
 * newer {@code cuda.h} redirects it to. Handles, addresses and {@code size_t} are
 * {@code long}; an array is an out parameter or one of the {@link Structs}. JNA copies
 * arrays, so a call that blocks never holds up the garbage collector.
 */
final class LibCuda {

	static {
		Native.register(LibCuda.class, LocalMachine.openDriverLibrary());
	}

	private LibCuda() {
	}

	// Errors and devices

	static native int cuInit(int flags);

	static native int cuDriverGetVersion(int[] version);

	static native int cuGetErrorName(int error, long[] text);

	static native int cuGetErrorString(int error, long[] text);

	static native int cuDeviceGetCount(int[] count);

	static native int cuDeviceGetName(byte[] name, int length, int device);

	static native int cuDeviceGetUuid(byte[] uuid, int device);

	static native int cuDeviceGetUuid_v2(byte[] uuid, int device);

	static native int cuDeviceTotalMem_v2(long[] bytes, int device);

	static native int cuDeviceGetAttribute(int[] value, int attribute, int device);

	static native int cuDeviceCanAccessPeer(int[] can, int device, int peer);

	// Contexts

	static native int cuDevicePrimaryCtxRetain(long[] context, int device);

	static native int cuDevicePrimaryCtxRelease_v2(int device);

	static native int cuDevicePrimaryCtxGetState(int device, int[] flags, int[] active);

	static native int cuCtxCreate_v2(long[] context, int flags, int device);

	static native int cuCtxPopCurrent_v2(long[] context);

	static native int cuCtxDestroy_v2(long context);

	static native int cuCtxGetDevice(int[] device);

	static native int cuCtxSynchronize();

	// Plain, pinned and managed memory

	static native int cuMemGetInfo_v2(long[] free, long[] total);

	static native int cuMemAlloc_v2(long[] address, long bytes);

	static native int cuMemFree_v2(long address);

	static native int cuMemHostAlloc(long[] address, long bytes, int flags);

	static native int cuMemFreeHost(long address);

	static native int cuMemAllocManaged(long[] address, long bytes, int flags);

	static native int cuMemPrefetchAsync(long address, long bytes, int device, long stream);

	static native int cuStreamAttachMemAsync(long stream, long address, long bytes, int flags);

	static native int cuPointerGetAttribute(long[] value, int attribute, long address);

	static native int cuMemcpyAsync(long target, long source, long bytes, long stream);

	// Virtual memory

	static native int cuMemGetAllocationGranularity(long[] bytes, int[] properties, int option);

	static native int cuMemAddressReserve(long[] address, long bytes, long alignment, long hint, long flags);

	static native int cuMemAddressFree(long address, long bytes);

	static native int cuMemCreate(long[] page, long bytes, int[] properties, long flags);

	static native int cuMemRelease(long page);

	static native int cuMemMap(long address, long bytes, long offset, long page, long flags);

	static native int cuMemUnmap(long address, long bytes);

	static native int cuMemSetAccess(long address, long bytes, int[] access, long count);

	// Stream-ordered pools

	static native int cuMemPoolCreate(long[] pool, int[] properties);

	static native int cuDeviceGetDefaultMemPool(long[] pool, int device);

	static native int cuMemPoolDestroy(long pool);

	static native int cuMemPoolGetAttribute(long pool, int attribute, long[] value);

	static native int cuMemPoolSetAttribute(long pool, int attribute, long[] value);

	static native int cuMemPoolTrimTo(long pool, long bytesToKeep);

	static native int cuMemPoolGetAccess(int[] flags, long pool, int[] location);

	static native int cuMemPoolSetAccess(long pool, int[] access, long count);

	static native int cuMemPoolExportToShareableHandle(int[] descriptor, long pool, int handleType, long flags);

	static native int cuMemPoolImportFromShareableHandle(long[] pool, long descriptor, int handleType, long flags);

	static native int cuMemPoolExportPointer(byte[] data, long address);

	static native int cuMemPoolImportPointer(long[] address, long pool, byte[] data);

	// Streams, events and graphs

	static native int cuStreamCreate(long[] stream, int flags);

	static native int cuStreamDestroy_v2(long stream);

	static native int cuStreamGetCtx(long stream, long[] context);

	static native int cuStreamSynchronize(long stream);

	static native int cuEventCreate(long[] event, int flags);

	static native int cuEventDestroy_v2(long event);

	static native int cuEventSynchronize(long event);

	static native int cuStreamBeginCapture_v2(long stream, int mode);

	static native int cuStreamEndCapture(long stream, long[] graph);

	static native int cuGraphInstantiateWithFlags(long[] executable, long graph, long flags);

	static native int cuGraphDestroy(long graph);

	static native int cuGraphLaunch(long executable, long stream);

	static native int cuGraphExecDestroy(long executable);

	// Kernels

	static native int cuModuleLoadDataEx(long[] module, byte[] image, int count, int[] options, long[] values);

	static native int cuModuleUnload(long module);

	static native int cuModuleGetFunction(long[] function, long module, byte[] name);

	static native int cuFuncGetAttribute(int[] value, int attribute, long function);

	static native int cuFuncSetAttribute(long function, int attribute, int value);

	static native int cuLaunchKernelEx(long configuration, long function, long parameters, long extra);

}
