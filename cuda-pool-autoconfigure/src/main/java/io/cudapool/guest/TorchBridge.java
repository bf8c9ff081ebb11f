package io.cudapool.guest;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

import io.cudapool.CudaPools;
import io.cudapool.error.CudaOutOfMemoryException;
import org.jspecify.annotations.Nullable;

/**
 * Passes libtorch's calls to the pools that serve it now. libtorch takes an allocator
 * only once in a process, while pools come and go.
 */
final class TorchBridge {

	private static volatile @Nullable TorchMemory memory;

	/** Those of closed pools in which libtorch still has tensors, the latest first. */
	private static final List<TorchMemory> earlier = new CopyOnWriteArrayList<>();

	private TorchBridge() {
	}

	static synchronized void serveFrom(CudaPools pools) {
		TorchMemory old = memory;
		if (old != null && !old.isClosed()) {
			if (old.isOf(pools)) {
				return;
			}
			throw new IllegalStateException(
					"Other pools serve libtorch, and a process has only one. Close them first.");
		}
		if (old != null && !old.isEmpty() && !earlier.contains(old)) {
			earlier.add(0, old);
		}
		memory = new TorchMemory(pools);
		try {
			install(CudaOutOfMemoryException.class);
		}
		catch (RuntimeException | Error ex) {
			memory = old;
			throw ex;
		}
	}

	// The library calls these. What they throw reaches libtorch as a c10::Error.

	static boolean isServing() {
		TorchMemory current = memory;
		return current != null && !current.isClosed();
	}

	static long allocate(long bytes, int device, long stream) {
		TorchMemory current = memory;
		if (current == null) {
			throw new IllegalStateException("No pool serves libtorch. Call LibTorch.install first.");
		}
		return current.allocate(bytes, device, stream);
	}

	static void recordStream(long address, long stream) {
		TorchMemory current = memory;
		if (current != null) {
			current.recordStream(address, stream);
		}
	}

	/** Returns false for an address that may be of another class loader's pools. */
	static boolean free(long address, boolean frontIsFull) {
		TorchMemory current = memory;
		try {
			return (current != null && current.free(address, frontIsFull)) || freeInEarlier(address);
		}
		catch (Throwable ex) {
			Bridge.report("Freeing libtorch's memory", ex);
			return true;
		}
	}

	private static boolean freeInEarlier(long address) {
		boolean freed = earlier.stream().anyMatch((old) -> old.free(address, false));
		earlier.removeIf(TorchMemory::isEmpty);
		return freed;
	}

	static void emptyCache() {
		TorchMemory current = memory;
		try {
			if (current != null) {
				current.emptyCache();
			}
		}
		catch (Throwable ex) {
			Bridge.report("Emptying the cache for libtorch", ex);
		}
	}

	/** Whether {@code libtorch_cuda.so} is in the process. */
	static native boolean isLoaded();

	private static native void install(Class<? extends Throwable> outOfMemory);

	/** The copy of the library that serves libtorch registers this. */
	static native void setFront(int device, long front);

}
