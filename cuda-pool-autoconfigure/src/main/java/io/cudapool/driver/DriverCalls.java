package io.cudapool.driver;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;

import io.cudapool.driver.ipc.DescriptorSockets;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The driver functions that the library needs, on {@code long} handles. Each method is
 * one thin call with CUDA's own semantics, including its need for a current context, and
 * throws {@code CudaDriverException} on an error code. Stream 0 is the legacy default
 * stream of the current context.
 *
 * @hidden
 */
@Internal
public interface DriverCalls {

	/** The CUDA version that the driver supports, as 1000 × major + 10 × minor. */
	int version();

	/** The visible devices by ordinal. Creates no context. */
	List<DeviceInfo> devices();

	/** Whether queued work advances with nobody waiting for it, so that polling ends. */
	boolean runsUnattended();

	boolean canAccessPeer(int device, int peer);

	// Contexts

	long retainPrimaryContext(int device);

	void releasePrimaryContext(int device);

	boolean isPrimaryContextActive(int device);

	/** Creates a context of its own, leaving the thread's current one as it was. */
	long createContext(int device);

	void destroyContext(long context);

	/** The calling OS thread's context, or 0. */
	long currentContext();

	/** Replaces the calling OS thread's context; 0 leaves it with none. */
	void setCurrentContext(long context);

	/** The device of the current context. */
	int currentDevice();

	void synchronizeContext();

	/** The free bytes of the current context's device, from {@code cuMemGetInfo}. */
	long freeMemory();

	// Plain, pinned and managed memory

	long allocate(long bytes);

	/** Frees device, managed or pool memory, as {@code cuMemFree} does. */
	void free(long address);

	/** Allocates portable pinned host memory of any size. */
	long allocatePinned(long bytes);

	void freePinned(long address);

	long allocateManaged(long bytes, int attachFlags);

	/** Prefetches managed memory to a device, or to the host when that is -1. */
	void prefetch(long address, long bytes, int device, long stream);

	/** Attaches a whole managed allocation to a stream. */
	void attach(long stream, long address, int attachFlags);

	/** A zero-copy view, in native byte order, of pinned or managed memory. */
	ByteBuffer hostWindow(long address, int bytes);

	// Virtual memory

	long reserveAddresses(long bytes, long alignment);

	void freeAddresses(long address, long bytes);

	long createPage(int device, long bytes);

	void releasePage(long page);

	void map(long address, long bytes, long page);

	/** Unmaps a range made of one or more whole mappings. */
	void unmap(long address, long bytes);

	/** Sets a device's access to a range made of one or more whole mappings. */
	void setAccess(long address, long bytes, int device, int accessFlags);

	// Stream-ordered pools

	/** Creates a pool; a shareable one exports POSIX file descriptors. */
	long createPool(int device, boolean shareable);

	long defaultPool(int device);

	void destroyPool(long pool);

	/** Reads one of the 64-bit {@code Cuda.POOL_*} attributes. */
	long poolAttribute(long pool, int attribute);

	void setPoolAttribute(long pool, int attribute, long value);

	void trimPool(long pool, long bytesToKeep);

	int poolAccess(long pool, int device);

	void setPoolAccess(long pool, int device, int accessFlags);

	long allocateFromPool(long pool, long bytes, long stream);

	void freeAsync(long address, long stream);

	/** A new file descriptor for the pool, which the caller closes. */
	int exportPool(long pool);

	long importPool(int descriptor);

	void closeDescriptor(int descriptor);

	/** The sockets that can carry this driver's descriptors to another process. */
	DescriptorSockets sockets();

	/** The driver's 64 opaque bytes for an allocation of a shareable pool. */
	byte[] exportPointer(long address);

	long importPointer(long pool, byte[] data);

	// Copies

	/** Queues a copy between any two of device, pinned and managed memory. */
	void copy(long target, long source, long bytes, long stream);

	/**
	 * Queues a copy of a direct buffer's remaining bytes. The buffer may be reused once
	 * the call returns, and its position is left alone.
	 */
	void copyToDevice(long target, ByteBuffer source, long stream);

	/**
	 * Fills a direct buffer's remaining bytes in stream order, and returns when they are
	 * there. Its position is left alone.
	 */
	void copyToHost(ByteBuffer target, long source, long stream);

	/** Queues the setting of every byte in a range. */
	void fill(long address, byte value, long bytes, long stream);

	// Streams and events

	/** Creates a stream that does not synchronise with the legacy default stream. */
	long createStream();

	/**
	 * Creates a stream whose work and events follow the legacy default stream's earlier
	 * work, and the other way round.
	 */
	long createBlockingStream();

	void destroyStream(long stream);

	long streamId(long stream);

	long streamContext(long stream);

	/** Whether all of the stream's work has ended, from {@code cuStreamQuery}. */
	boolean isStreamIdle(long stream);

	void synchronizeStream(long stream);

	void waitForEvent(long stream, long event);

	/** Creates an event without timing. */
	long createEvent();

	void destroyEvent(long event);

	void recordEvent(long event, long stream);

	boolean isEventComplete(long event);

	/**
	 * As {@link #isEventComplete}, for a caller that polls until it is. A driver whose
	 * work runs only when waited for first runs what it can without blocking.
	 */
	boolean pursueEvent(long event);

	void synchronizeEvent(long event);

	// Graph capture

	/** Whether a capture, sound or invalidated, is open on the stream. */
	boolean isCapturing(long stream);

	/** Sets the OS thread's {@code Cuda.CAPTURE_*} mode and answers the previous one. */
	int exchangeCaptureMode(int mode);

	void beginCapture(long stream, int mode);

	/** Ends the capture and answers an executable graph; the plain graph is destroyed. */
	long endCapture(long stream);

	void launchGraph(long graph, long stream);

	void destroyGraph(long graph);

	// Kernels

	/** Loads PTX; a refusal carries the compiler's log. */
	long loadModule(String ptx);

	void unloadModule(long module);

	/** Finds a kernel. Only the simulated driver uses the twin, and only at launch. */
	long function(long module, String name, @Nullable KernelTwin twin);

	/** What the kernel can be launched with on the current context's device. */
	KernelLimits kernelLimits(long function);

	/** Lets later launches have up to that much dynamic shared memory. */
	void allowSharedMemory(long function, int bytes);

	/**
	 * Queues a kernel. The caller must pass every parameter, since the driver cannot
	 * tell.
	 * @param words the arguments' bytes, little-endian; each argument starts a new word
	 * @param sizes the bytes of each argument
	 * @param buffers for a driver that {@linkplain KernelLimits#checksBuffers checks
	 * them}
	 */
	void launch(long function, Grid grid, long stream, long[] words, int[] sizes, @Nullable BufferMap buffers);

	/** Queues a kernel whose arguments each sit in the low bytes of a {@code long}. */
	default void launch(long function, Grid grid, long stream, long[] arguments) {
		int[] sizes = new int[arguments.length];
		Arrays.fill(sizes, Long.BYTES);
		launch(function, grid, stream, arguments, sizes, null);
	}

	/** The words that an argument of that size takes in a launch. */
	static int wordsFor(int bytes) {
		return (bytes + Long.BYTES - 1) >>> 3;
	}

}
