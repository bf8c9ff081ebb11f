package io.cudapool.guest;

import io.cudapool.error.Internal;

/**
 * The bridge's calls on a {@code CUgraph}, before it is made executable. They need the
 * device's context, and throw {@link IllegalStateException} with a reason for users.
 *
 * @hidden
 */
@Internal
public final class CudaGraphs {

	private CudaGraphs() {
	}

	/** Begins a capture in relaxed mode, which forbids other threads the least. */
	public static native void begin(long stream);

	/** Returns the graph. The stream is free again even if this throws. */
	public static native long end(long stream);

	/**
	 * Finds the memory that a graph uses, and that a library may have taken for itself.
	 * Throws if the graph calls the host, or copies to or from it.
	 * @return for each allocation its start, its size, and 1 unless {@link #move} can
	 * replace it
	 */
	public static native long[] allocationsIn(long graph);

	/** Gives the kernels one address wherever they have another. */
	public static native void move(long graph, long from, long to);

	public static native long instantiate(long graph);

	public static native void destroy(long graph);

	/** Gives the card back what no executable graph's own allocations need. */
	public static native void trim(int device);

}
