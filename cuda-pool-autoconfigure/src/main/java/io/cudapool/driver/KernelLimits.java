package io.cudapool.driver;

import io.cudapool.error.Internal;

/**
 * What a device allows one kernel.
 *
 * @param threads in a block, given the registers that the kernel needs
 * @param usualSharedBytes the dynamic shared memory that it may have as it is
 * @param mostSharedBytes the most that {@link DriverCalls#allowSharedMemory} can allow
 * @param checksBuffers whether it is kept within the {@link BufferMap} of each launch
 * @hidden
 */
@Internal
public record KernelLimits(int threads, int usualSharedBytes, int mostSharedBytes, boolean checksBuffers) {

	/** Like the next two, the same on every card that CUDA 12 supports. */
	public static final int THREADS = 1024;

	public static final int THREADS_Z = 64;

	public static final int BLOCKS_YZ = 65_535;

}
