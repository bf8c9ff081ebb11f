package io.cudapool.interop;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DeviceMemory;
import io.cudapool.DevicePool;
import io.cudapool.DriverMemoryPool;
import io.cudapool.Internals;
import io.cudapool.PoolSettings;
import io.cudapool.driver.jcuda.JCudaHandles;
import jcuda.Pointer;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUmemoryPool;
import jcuda.driver.CUstream;
import jcuda.runtime.cudaStream_t;
import org.jspecify.annotations.Nullable;

/**
 * Lends the pool's memory and streams to JCuda, and borrows JCuda's.
 * <p>
 * A pointer is a plain address: it does not keep its buffer open, and must not be used
 * once the buffer is closed. Make your calls inside {@link DevicePool#withContext}, and
 * queue them on the buffer's home stream or on one declared with
 * {@link DeviceBuffer#useOn}.
 */
public final class JCudaInterop {

	private JCudaInterop() {
	}

	/** The memory's address, for the driver API. */
	public static CUdeviceptr toDevicePointer(DeviceMemory memory) {
		return JCudaHandles.toDevicePointer(memory.address());
	}

	/** The memory's address, for the runtime API and the libraries built on it. */
	public static Pointer toPointer(DeviceMemory memory) {
		return JCudaHandles.toPointer(memory.address());
	}

	/** One entry of {@code cuLaunchKernel}'s parameters: a pointer to the address. */
	public static Pointer toKernelArgument(DeviceMemory memory) {
		return Pointer.to(toDevicePointer(memory));
	}

	/** The stream, for the driver API. It stays the pool's to destroy. */
	public static CUstream toStream(CudaStream stream) {
		return JCudaHandles.toStream(stream.handle());
	}

	/** The stream, for the runtime API and the libraries built on it. */
	public static cudaStream_t toRuntimeStream(CudaStream stream) {
		return JCudaHandles.toRuntimeStream(stream.handle());
	}

	/** The pool's context, which this starts if the pool was idle. */
	public static CUcontext toContext(DevicePool pool) {
		return JCudaHandles.toContext(Internals.engine(pool).lifecycle.context.handle());
	}

	/**
	 * See {@link DevicePool#borrowStream}. As in JCuda, {@code null} is the default
	 * stream.
	 */
	public static CudaStream borrowStream(DevicePool pool, @Nullable CUstream stream) {
		return pool.borrowStream(JCudaHandles.handleOf(stream));
	}

	/**
	 * See {@link DevicePool#borrowStream}. As in JCuda, {@code null} is the default
	 * stream.
	 */
	public static CudaStream borrowStream(DevicePool pool, @Nullable cudaStream_t stream) {
		return pool.borrowStream(JCudaHandles.handleOf(stream));
	}

	/** The pool's handle, valid while this owner is open. */
	public static CUmemoryPool toMemoryPool(DriverMemoryPool pool) {
		return JCudaHandles.toMemoryPool(pool.handle());
	}

	/** See {@link DriverMemoryPool#borrow}. */
	public static DriverMemoryPool borrowMemoryPool(DevicePool device, CUmemoryPool pool) {
		return DriverMemoryPool.borrow(device, JCudaHandles.handleOf(pool));
	}

	/** Adds a pool on a context that the caller destroys only after closing the pools. */
	public static DevicePool addDevice(CudaPools pools, int id, PoolSettings settings, CUcontext context) {
		return pools.addDevice(id, settings, JCudaHandles.handleOf(context));
	}

	/**
	 * Wraps device memory that another library owns; see {@link DevicePool#wrap}.
	 * @param stream the stream on which the owner's work on it is queued
	 * @throws IllegalArgumentException if the pointer is to Java's memory
	 */
	public static DeviceBuffer wrap(CudaStream stream, Pointer pointer, long bytes) {
		return stream.pool().wrap(stream, JCudaHandles.addressOf(pointer), bytes);
	}

}
