package io.cudapool.guest;

import io.cudapool.error.Internal;

/**
 * What a native library calls for memory. Calls come on the library's calling thread,
 * which may be one of its own that the bridge has attached as a daemon.
 *
 * @hidden
 */
@Internal
public interface NativeAllocator {

	/**
	 * Allocates. Whatever this throws reaches the library as a C++ exception with the
	 * same message; the {@code Throwable} itself is dropped.
	 * @param bytes more than 0
	 * @param stream the only stream on which the library will first use the memory, or 0
	 * if it may use any
	 * @return the address, which is not 0
	 */
	long allocate(long bytes, long stream);

	/**
	 * Frees. Whatever this throws is logged and goes no further. It is not called once
	 * the JVM has run its shutdown hooks.
	 * @param address what {@link #allocate} returned
	 * @param frontIsFull whether the calling thread's front cache had no room for it
	 */
	void free(long address, boolean frontIsFull);

}
