package io.cudapool.guest.replay;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.LongStream;

import io.cudapool.PinnedBuffer;
import io.cudapool.driver.Cleanup;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * What a replay lane has of the pool: a stream, chunks, and a pinned buffer through which
 * its inputs and outputs pass. It takes only what nobody else is waiting for. Beside the
 * simulator ONNX Runtime gets host memory, and the pool's block only stands for it.
 */
final class LaneMemory {

	private final Replays.Model model;

	private final RunCredit credit;

	private final Map<Region.Chunk, Span> spans = new ConcurrentHashMap<>();

	private @Nullable DeviceStream stream;

	private volatile @Nullable PinnedBuffer pinned;

	private long staging;

	LaneMemory(Replays.Model model) {
		this.model = model;
		this.credit = new RunCredit(model.credit().get().payer());
	}

	DeviceStream stream() {
		if (this.stream == null) {
			this.stream = this.model.device().createStream();
		}
		return this.stream;
	}

	long bytes() {
		return this.spans.keySet().stream().mapToLong(Region.Chunk::bytes).sum();
	}

	long pinnedBytes() {
		PinnedBuffer buffer = this.pinned;
		return (buffer != null) ? buffer.sizeBytes() : 0;
	}

	/** Whether any of its memory starts in a range. */
	boolean hasAnyIn(long start, long bytes) {
		return LongStream
			.concat(LongStream.of(this.staging), this.spans.keySet().stream().mapToLong(Region.Chunk::address))
			.anyMatch((address) -> address >= start && address - start < bytes);
	}

	/**
	 * A chunk with no work queued on it, since ONNX Runtime uses it on its own stream.
	 */
	Region.Chunk take(long requested) {
		long bytes = Block.alignUp(requested, Block.ALIGNMENT);
		Span span = this.model.device().tryAllocate(stream(), bytes, this.credit);
		if (span == null) {
			throw new Postponed("The pool has no memory to spare.");
		}
		try {
			if (span.block().attachment() != null) {
				throw new Postponed("The pool is watching its blocks.");
			}
			stream().timeline.settle();
			Region.Chunk chunk = new Region.Chunk(this.model.onHost() ? HostMemory.allocate(bytes) : span.address(),
					bytes);
			this.spans.put(chunk, span);
			return chunk;
		}
		catch (RuntimeException | Error ex) {
			span.close();
			throw ex;
		}
	}

	/** {@code inHeap} says whether the caller has the heap's lock. */
	void giveBack(Region.Chunk chunk, boolean inHeap) {
		Span span = this.spans.remove(chunk);
		if (span == null) {
			return;
		}
		if (this.model.onHost()) {
			HostMemory.free(chunk.address());
		}
		if (inHeap) {
			this.model.device().cacheHost().takeBack(span.home().cache, span.block(), span.generation());
		}
		else {
			span.close();
		}
	}

	void giveBackAll(boolean inHeap) {
		Cleanup.each(this.spans.keySet(), (chunk) -> giveBack(chunk, inHeap));
	}

	/** The pinned buffer's address. No graph has it baked in, so it may change. */
	long staging() {
		return this.staging;
	}

	void stageAtLeast(long bytes) {
		PinnedBuffer old = this.pinned;
		if (old == null || old.sizeBytes() < bytes) {
			long size = Long.highestOneBit(2 * bytes - 1);
			PinnedBuffer larger = this.model.pinned()
				.tryAllocate(size)
				.orElseThrow(() -> new Postponed("There is no pinned memory to spare. Raise cuda.pool.pinned.limit."));
			try (old) {
				this.pinned = larger.markLongLived();
				this.staging = HostMemory.addressOf(larger.unsafeWindow(0, (int) size));
			}
		}
	}

	/** Chunks are left only if an operator has kept a block of them. */
	void close() {
		try (PinnedBuffer buffer = this.pinned) {
			giveBackAll(false);
			this.staging = 0;
			if (this.stream != null) {
				this.stream.close();
			}
		}
	}

}
