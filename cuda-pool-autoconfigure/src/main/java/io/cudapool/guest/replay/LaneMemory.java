package io.cudapool.guest.replay;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.stream.LongStream;

import io.cudapool.Internals;
import io.cudapool.PinnedBuffer;
import io.cudapool.driver.Cleanup;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.GuestAccess;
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

	private final GuestAccess device;

	private final RunCredit credit;

	private final Map<Region.Chunk, Span> spans = new ConcurrentHashMap<>();

	private @Nullable DeviceStream stream;

	private volatile @Nullable PinnedBuffer pinned;

	private long staging;

	LaneMemory(Replays.Model model, RunCredit credit) {
		this.model = model;
		this.device = Internals.guests(model.pool());
		this.credit = credit;
	}

	DeviceStream stream() {
		if (this.stream == null) {
			this.stream = this.device.createStream();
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
		Span span = this.device.tryAllocate(stream(), bytes, this.credit);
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

	void giveBack(Region.Chunk chunk) {
		giveBack(chunk, Span::close);
	}

	/**
	 * Gives all the chunks back, for a caller that may or may not have the heap's lock.
	 */
	void giveBackAll(boolean inHeap) {
		Cleanup.each(this.spans.keySet(),
				(chunk) -> giveBack(chunk, inHeap
						? (span) -> this.device.cacheHost().takeBack(span.home().cache, span.block(), span.generation())
						: Span::close));
	}

	private void giveBack(Region.Chunk chunk, Consumer<Span> how) {
		Span span = this.spans.remove(chunk);
		if (span != null) {
			if (this.model.onHost()) {
				HostMemory.free(chunk.address());
			}
			how.accept(span);
		}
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

	/** Follows {@link #giveBackAll}. */
	void close() {
		try (PinnedBuffer buffer = this.pinned) {
			this.staging = 0;
			if (this.stream != null) {
				this.stream.close();
			}
		}
	}

}
