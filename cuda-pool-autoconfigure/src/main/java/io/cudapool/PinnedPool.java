package io.cudapool;

import java.util.Optional;

import io.cudapool.engine.transfer.PinnedHeap;
import io.cudapool.error.CudaOutOfMemoryException;

/**
 * The pool of pinned host memory, which all devices share. It belongs to the context of
 * the first device that needs it. Safe for use from any thread.
 */
public final class PinnedPool {

	private final PinnedHeap heap;

	PinnedPool(PinnedHeap heap) {
		this.heap = heap;
	}

	/**
	 * Takes a buffer, whose contents are undefined. At the limit this waits for the
	 * copies of closed buffers and for the library's own, but not for open buffers.
	 * @throws CudaOutOfMemoryException when memory is short
	 */
	public PinnedBuffer allocate(long bytes) {
		PinnedBuffer buffer = new PinnedBuffer(this.heap.allocate(bytes));
		try {
			buffer.memory.watchWith(buffer);
			return buffer;
		}
		catch (OutOfMemoryError ex) {
			buffer.close();
			throw ex;
		}
	}

	/** As {@link #allocate}, but empty when memory is short. */
	public Optional<PinnedBuffer> tryAllocate(long bytes) {
		try {
			return Optional.of(allocate(bytes));
		}
		catch (CudaOutOfMemoryException ex) {
			return Optional.empty();
		}
	}

	public MemoryStats stats() {
		return Snapshots.of(this.heap);
	}

	/** Zeroes the counts, and sets the peaks to the present figures. */
	public void resetStats() {
		this.heap.resetStats();
	}

	/** Unpins all free memory, and returns how many bytes that was. */
	public long emptyCache() {
		return this.heap.emptyCache();
	}

	@Override
	public String toString() {
		MemoryStats stats = stats();
		return "PinnedPool[used=" + MemorySize.format(stats.usedBytes()) + ", reserved="
				+ MemorySize.format(stats.reservedBytes()) + ", limit=" + MemorySize.format(stats.limitBytes()) + "]";
	}

}
