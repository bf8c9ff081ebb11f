package io.cudapool.bench;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.MemorySize;
import io.cudapool.guest.LibTorch;

/**
 * The Java side of the folder {@code libtorch}, which starts a JVM inside Python. Each
 * method takes and returns a {@code long}, so that one JNI call serves for all.
 */
final class TorchHost {

	private static CudaPools pools;

	private TorchHost() {
	}

	/** Closes the pools, if there are any, and installs new ones. */
	static long install(long unused) {
		if (pools != null) {
			pools.close();
		}
		pools = CudaPools.create();
		LibTorch.install(pools);
		return pool().stats().limitBytes();
	}

	static long setLimit(long bytes) {
		return pool().setLimit(MemorySize.of(Long.toString(bytes)));
	}

	static long resetStats(long unused) {
		pool().resetStats();
		return 0;
	}

	static long reserved(long unused) {
		return pool().stats().reservedBytes();
	}

	static long peakReserved(long unused) {
		return pool().stats().peakReservedBytes();
	}

	static long peakUsed(long unused) {
		return pool().stats().peakUsedBytes();
	}

	private static DevicePool pool() {
		return pools.pool(0).orElseThrow();
	}

}
