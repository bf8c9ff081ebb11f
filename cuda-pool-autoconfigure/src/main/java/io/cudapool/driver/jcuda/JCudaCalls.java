package io.cudapool.driver.jcuda;

import java.nio.ByteBuffer;
import java.util.List;

import com.sun.jna.Function;
import com.sun.jna.Native;
import com.sun.jna.NativeLibrary;
import com.sun.jna.Platform;
import io.cudapool.driver.BufferMap;
import io.cudapool.driver.CaptureGate;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelLimits;
import io.cudapool.driver.KernelTwin;
import io.cudapool.driver.ipc.DescriptorSockets;
import io.cudapool.error.CudaDriverException;
import jcuda.driver.CUevent_flags;
import jcuda.driver.CUresult;
import jcuda.driver.CUstream_flags;
import org.jspecify.annotations.Nullable;

import static io.cudapool.driver.jcuda.Results.check;

/**
 * The real driver's functions. The frequent ones are {@link HotCalls}. The rest take JNA,
 * because JCuda lacks many of them, leaves the reserved bytes of structs uninitialised
 * and cannot allocate 2 GiB of host memory. It has no state.
 */
final class JCudaCalls implements DriverCalls {

	private static final int HOST_PORTABLE = 1;

	private static final int POSIX_DESCRIPTOR = 1;

	private static final int EXPORTED_POINTER_BYTES = 64;

	@Override
	public int version() {
		int[] version = new int[1];
		check("cuDriverGetVersion", LibCuda.cuDriverGetVersion(version));
		return version[0];
	}

	@Override
	public List<DeviceInfo> devices() {
		return Devices.describeAll();
	}

	@Override
	public boolean runsUnattended() {
		return true;
	}

	@Override
	public boolean canAccessPeer(int device, int peer) {
		int[] can = new int[1];
		check("cuDeviceCanAccessPeer", LibCuda.cuDeviceCanAccessPeer(can, device, peer));
		return can[0] != 0;
	}

	@Override
	public long retainPrimaryContext(int device) {
		long[] context = new long[1];
		check("cuDevicePrimaryCtxRetain", LibCuda.cuDevicePrimaryCtxRetain(context, device));
		return context[0];
	}

	@Override
	public void releasePrimaryContext(int device) {
		check("cuDevicePrimaryCtxRelease", LibCuda.cuDevicePrimaryCtxRelease_v2(device));
	}

	@Override
	public boolean isPrimaryContextActive(int device) {
		int[] active = new int[1];
		check("cuDevicePrimaryCtxGetState", LibCuda.cuDevicePrimaryCtxGetState(device, new int[1], active));
		return active[0] != 0;
	}

	@Override
	public long createContext(int device) {
		long[] context = new long[1];
		check("cuCtxCreate", LibCuda.cuCtxCreate_v2(context, 0, device));
		check("cuCtxPopCurrent", LibCuda.cuCtxPopCurrent_v2(new long[1]));
		return context[0];
	}

	@Override
	public void destroyContext(long context) {
		check("cuCtxDestroy", LibCuda.cuCtxDestroy_v2(context));
	}

	@Override
	public long currentContext() {
		return HotCalls.currentContext();
	}

	@Override
	public void setCurrentContext(long context) {
		HotCalls.setCurrentContext(context);
	}

	@Override
	public int currentDevice() {
		int[] device = new int[1];
		check("cuCtxGetDevice", LibCuda.cuCtxGetDevice(device));
		return device[0];
	}

	@Override
	public void synchronizeContext() {
		CaptureGate.enter();
		try {
			check("cuCtxSynchronize", LibCuda.cuCtxSynchronize());
		}
		finally {
			CaptureGate.exit();
		}
	}

	@Override
	public long freeMemory() {
		long[] free = new long[1];
		check("cuMemGetInfo", LibCuda.cuMemGetInfo_v2(free, new long[1]));
		return free[0];
	}

	@Override
	public long allocate(long bytes) {
		long[] address = new long[1];
		check("cuMemAlloc", LibCuda.cuMemAlloc_v2(address, bytes));
		return address[0];
	}

	@Override
	public void free(long address) {
		check("cuMemFree", LibCuda.cuMemFree_v2(address));
	}

	@Override
	public long allocatePinned(long bytes) {
		long[] address = new long[1];
		check("cuMemHostAlloc", LibCuda.cuMemHostAlloc(address, bytes, HOST_PORTABLE));
		return address[0];
	}

	@Override
	public void freePinned(long address) {
		check("cuMemFreeHost", LibCuda.cuMemFreeHost(address));
	}

	@Override
	public long allocateManaged(long bytes, int attachFlags) {
		long[] address = new long[1];
		check("cuMemAllocManaged", LibCuda.cuMemAllocManaged(address, bytes, attachFlags));
		return address[0];
	}

	@Override
	public void prefetch(long address, long bytes, int device, long stream) {
		check("cuMemPrefetchAsync", LibCuda.cuMemPrefetchAsync(address, bytes, device, stream));
	}

	@Override
	public void attach(long stream, long address, int attachFlags) {
		check("cuStreamAttachMemAsync", LibCuda.cuStreamAttachMemAsync(stream, address, 0, attachFlags));
	}

	@Override
	public ByteBuffer hostWindow(long address, int bytes) {
		return HostBuffers.window(address, bytes);
	}

	@Override
	public long reserveAddresses(long bytes, long alignment) {
		long[] address = new long[1];
		check("cuMemAddressReserve", LibCuda.cuMemAddressReserve(address, bytes, alignment, 0, 0));
		return address[0];
	}

	@Override
	public void freeAddresses(long address, long bytes) {
		check("cuMemAddressFree", LibCuda.cuMemAddressFree(address, bytes));
	}

	@Override
	public long createPage(int device, long bytes) {
		long[] page = new long[1];
		check("cuMemCreate", LibCuda.cuMemCreate(page, bytes, Structs.pageProperties(device), 0));
		return page[0];
	}

	@Override
	public void releasePage(long page) {
		check("cuMemRelease", LibCuda.cuMemRelease(page));
	}

	@Override
	public void map(long address, long bytes, long page) {
		check("cuMemMap", LibCuda.cuMemMap(address, bytes, 0, page, 0));
	}

	@Override
	public void unmap(long address, long bytes) {
		check("cuMemUnmap", LibCuda.cuMemUnmap(address, bytes));
	}

	@Override
	public void setAccess(long address, long bytes, int device, int accessFlags) {
		check("cuMemSetAccess", LibCuda.cuMemSetAccess(address, bytes, Structs.access(device, accessFlags), 1));
	}

	@Override
	public long createPool(int device, boolean shareable) {
		long[] pool = new long[1];
		check("cuMemPoolCreate",
				LibCuda.cuMemPoolCreate(pool, Structs.poolProperties(device, shareable ? POSIX_DESCRIPTOR : 0)));
		return pool[0];
	}

	@Override
	public long defaultPool(int device) {
		long[] pool = new long[1];
		check("cuDeviceGetDefaultMemPool", LibCuda.cuDeviceGetDefaultMemPool(pool, device));
		return pool[0];
	}

	@Override
	public void destroyPool(long pool) {
		check("cuMemPoolDestroy", LibCuda.cuMemPoolDestroy(pool));
	}

	@Override
	public long poolAttribute(long pool, int attribute) {
		long[] value = new long[1];
		check("cuMemPoolGetAttribute", LibCuda.cuMemPoolGetAttribute(pool, attribute, value));
		return value[0];
	}

	@Override
	public void setPoolAttribute(long pool, int attribute, long value) {
		check("cuMemPoolSetAttribute", LibCuda.cuMemPoolSetAttribute(pool, attribute, new long[] { value }));
	}

	@Override
	public void trimPool(long pool, long bytesToKeep) {
		check("cuMemPoolTrimTo", LibCuda.cuMemPoolTrimTo(pool, bytesToKeep));
	}

	@Override
	public int poolAccess(long pool, int device) {
		int[] flags = new int[1];
		check("cuMemPoolGetAccess", LibCuda.cuMemPoolGetAccess(flags, pool, Structs.location(device)));
		return flags[0];
	}

	@Override
	public void setPoolAccess(long pool, int device, int accessFlags) {
		check("cuMemPoolSetAccess", LibCuda.cuMemPoolSetAccess(pool, Structs.access(device, accessFlags), 1));
	}

	@Override
	public long allocateFromPool(long pool, long bytes, long stream) {
		return HotCalls.allocateFromPool(pool, bytes, stream);
	}

	@Override
	public void freeAsync(long address, long stream) {
		HotCalls.freeAsync(address, stream);
	}

	@Override
	public int exportPool(long pool) {
		int[] descriptor = new int[1];
		check("cuMemPoolExportToShareableHandle",
				LibCuda.cuMemPoolExportToShareableHandle(descriptor, pool, POSIX_DESCRIPTOR, 0));
		return descriptor[0];
	}

	@Override
	public long importPool(int descriptor) {
		long[] pool = new long[1];
		check("cuMemPoolImportFromShareableHandle",
				LibCuda.cuMemPoolImportFromShareableHandle(pool, descriptor, POSIX_DESCRIPTOR, 0));
		return pool[0];
	}

	@Override
	public void closeDescriptor(int descriptor) {
		Function close = NativeLibrary.getInstance(Platform.C_LIBRARY_NAME).getFunction("close");
		if (close.invokeInt(new Object[] { descriptor }) != 0) {
			throw new CudaDriverException("close", CUresult.CUDA_ERROR_OPERATING_SYSTEM,
					"errno " + Native.getLastError() + " for descriptor " + descriptor);
		}
	}

	@Override
	public DescriptorSockets sockets() {
		return new LibcSockets();
	}

	@Override
	public byte[] exportPointer(long address) {
		byte[] data = new byte[EXPORTED_POINTER_BYTES];
		check("cuMemPoolExportPointer", LibCuda.cuMemPoolExportPointer(data, address));
		return data;
	}

	@Override
	public long importPointer(long pool, byte[] data) {
		if (data.length != EXPORTED_POINTER_BYTES) {
			throw new CudaDriverException("cuMemPoolImportPointer", Cuda.ERROR_INVALID_VALUE,
					"an exported pointer has " + EXPORTED_POINTER_BYTES + " bytes, not " + data.length);
		}
		long[] address = new long[1];
		check("cuMemPoolImportPointer", LibCuda.cuMemPoolImportPointer(address, pool, data));
		return address[0];
	}

	@Override
	public void copy(long target, long source, long bytes, long stream) {
		HotCalls.copy(target, source, bytes, stream);
	}

	@Override
	public void copyToDevice(long target, ByteBuffer source, long stream) {
		HostBuffers.copyToDevice(target, source, stream);
	}

	@Override
	public void copyToHost(ByteBuffer target, long source, long stream) {
		HostBuffers.copyToHost(target, source, stream);
	}

	@Override
	public void fill(long address, byte value, long bytes, long stream) {
		HotCalls.fill(address, value, bytes, stream);
	}

	@Override
	public long createStream() {
		return createStream(CUstream_flags.CU_STREAM_NON_BLOCKING);
	}

	@Override
	public long createBlockingStream() {
		return createStream(CUstream_flags.CU_STREAM_DEFAULT);
	}

	private static long createStream(int flags) {
		long[] stream = new long[1];
		check("cuStreamCreate", LibCuda.cuStreamCreate(stream, flags));
		return stream[0];
	}

	@Override
	public void destroyStream(long stream) {
		check("cuStreamDestroy", LibCuda.cuStreamDestroy_v2(stream));
	}

	@Override
	public long streamId(long stream) {
		return HotCalls.streamId(stream);
	}

	@Override
	public long streamContext(long stream) {
		long[] context = new long[1];
		check("cuStreamGetCtx", LibCuda.cuStreamGetCtx(stream, context));
		return context[0];
	}

	@Override
	public boolean isStreamIdle(long stream) {
		return HotCalls.isStreamIdle(stream);
	}

	@Override
	public void synchronizeStream(long stream) {
		check("cuStreamSynchronize", LibCuda.cuStreamSynchronize(stream));
	}

	@Override
	public void waitForEvent(long stream, long event) {
		HotCalls.waitForEvent(stream, event);
	}

	@Override
	public long createEvent() {
		long[] event = new long[1];
		check("cuEventCreate", LibCuda.cuEventCreate(event, CUevent_flags.CU_EVENT_DISABLE_TIMING));
		return event[0];
	}

	@Override
	public void destroyEvent(long event) {
		check("cuEventDestroy", LibCuda.cuEventDestroy_v2(event));
	}

	@Override
	public void recordEvent(long event, long stream) {
		HotCalls.recordEvent(event, stream);
	}

	@Override
	public boolean isEventComplete(long event) {
		return HotCalls.isEventComplete(event);
	}

	@Override
	public boolean pursueEvent(long event) {
		return HotCalls.isEventComplete(event);
	}

	@Override
	public void synchronizeEvent(long event) {
		check("cuEventSynchronize", LibCuda.cuEventSynchronize(event));
	}

	@Override
	public boolean isCapturing(long stream) {
		return HotCalls.isCapturing(stream);
	}

	@Override
	public int exchangeCaptureMode(int mode) {
		return HotCalls.exchangeCaptureMode(mode);
	}

	@Override
	public void beginCapture(long stream, int mode) {
		check("cuStreamBeginCapture", LibCuda.cuStreamBeginCapture_v2(stream, mode));
	}

	@Override
	public long endCapture(long stream) {
		long[] graph = new long[1];
		check("cuStreamEndCapture", LibCuda.cuStreamEndCapture(stream, graph));
		try {
			long[] executable = new long[1];
			check("cuGraphInstantiateWithFlags", LibCuda.cuGraphInstantiateWithFlags(executable, graph[0], 0));
			return executable[0];
		}
		finally {
			LibCuda.cuGraphDestroy(graph[0]);
		}
	}

	@Override
	public void launchGraph(long graph, long stream) {
		check("cuGraphLaunch", LibCuda.cuGraphLaunch(graph, stream));
	}

	@Override
	public void destroyGraph(long graph) {
		check("cuGraphExecDestroy", LibCuda.cuGraphExecDestroy(graph));
	}

	@Override
	public long loadModule(String ptx) {
		return Kernels.loadModule(ptx);
	}

	@Override
	public void unloadModule(long module) {
		check("cuModuleUnload", LibCuda.cuModuleUnload(module));
	}

	@Override
	public long function(long module, String name, @Nullable KernelTwin twin) {
		return Kernels.function(module, name);
	}

	@Override
	public KernelLimits kernelLimits(long function) {
		return Kernels.limits(function, currentDevice());
	}

	@Override
	public void allowSharedMemory(long function, int bytes) {
		Kernels.allowSharedMemory(function, bytes);
	}

	@Override
	public void launch(long function, Grid grid, long stream, long[] words, int[] sizes, @Nullable BufferMap buffers) {
		Kernels.launch(function, grid, stream, words, sizes);
	}

}
