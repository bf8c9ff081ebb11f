package io.cudapool.heap;

import java.util.List;
import java.util.NavigableMap;

import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Where a heap's blocks come from. Every method but {@link #reserved}, {@link #unbuilt}
 * and {@link #capacity} is called under the heap's lock, and none calls the driver before
 * the first block is asked for or makes a call that waits for the GPU. A method that
 * throws leaves the accounting right.
 *
 * @hidden
 */
@Internal
public abstract class Placement {

	/** Whether retired memory is being freed, which stalls the driver's allocations. */
	boolean freeInFlight;

	Placement() {
	}

	/** The bytes held from the driver. */
	abstract long reserved();

	/** The part of those that the driver has yet to create. */
	long unbuilt() {
		return 0;
	}

	/** How much of a limit can be used, given the unit that memory comes in. */
	abstract long capacity(long limit);

	/** Whether freed blocks may rest in stream caches. */
	abstract boolean isCacheable();

	/** A free block that needs no new memory and no wait for another stream. */
	abstract @Nullable Block takeReady(long size, Timeline user);

	/**
	 * Gets what it needs before its first {@link #take}.
	 * @throws io.cudapool.error.CudaUnavailableException if it cannot work here
	 */
	void prepare(long limit) {
	}

	/** The highest limit that it can serve. */
	long largestLimit() {
		return Long.MAX_VALUE;
	}

	/** See {@link Heap#largestBeside}. */
	abstract long largestBeside(NavigableMap<Long, Long> staying, long limit);

	/** A block by any means that does not block on the GPU or pass the limit. */
	abstract Outcome take(long size, Timeline user, long limit);

	/** As the other, for a placement that may leave a {@link #construction}. */
	Outcome take(long size, Timeline user, long limit, BuildMode mode) {
		return take(size, user, limit);
	}

	/**
	 * The earliest work of each other stream that holds free memory back, if a block
	 * would otherwise take the reserved bytes past {@code enough} but not past the limit;
	 * else null.
	 */
	@Nullable Fence workThatSparesGrowth(long size, Timeline user, long enough, long limit) {
		return null;
	}

	/** Whether a stream was lately found too busy to give up its free memory. */
	boolean hasMetBusyStream() {
		return false;
	}

	/** Hands over, once, what the block that was just taken still needs. */
	@Nullable Construction construction() {
		return null;
	}

	/** Whether freeing retired memory waits for every running kernel. */
	boolean freeWaitsForKernels() {
		return true;
	}

	abstract void give(Block block, Timeline home, long stamp, @Nullable Fence others);

	/**
	 * Returns free memory to the driver until at most {@code target} bytes are reserved.
	 * What is slow to free is {@linkplain #retired retired} instead.
	 * @return the work that keeps more from being returned
	 */
	abstract @Nullable Fence release(long target);

	/** The memory that is left for the heap to free outside its lock. */
	List<Retired> retired() {
		return List.of();
	}

	/**
	 * Whether it holds more than {@link #reserved}, which {@link #release} puts right.
	 */
	boolean hasExcess() {
		return false;
	}

	/**
	 * Lets another device's kernels read and write all that it holds, now and later.
	 * Plain allocations need nothing: the peer's context enables access to those.
	 */
	public void openTo(int peer) {
	}

	/** All that it holds and has not retired, once it serves no more. */
	abstract List<Remnant> remnants();

	/** The free bytes that can neither be moved nor returned to the driver. */
	abstract long stranded(long taken);

	abstract int freeBlocks();

	/** Visits the taken and free blocks in address order. */
	final void forEach(BlockVisitor visitor) {
		walk().step(Integer.MAX_VALUE, visitor);
	}

	/** Starts a visit that can be paused. */
	abstract Walk walk();

	/**
	 * Returns or retires all that it can, and then throws the first failure. No GPU work
	 * is queued.
	 */
	abstract void close();

}
