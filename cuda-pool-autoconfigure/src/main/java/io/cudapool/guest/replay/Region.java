package io.cudapool.guest.replay;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.function.LongFunction;

import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * A replay lane's working memory: <i>chunks</i> of the pool, from which a run takes its
 * blocks by first fit. Chunks are only ever added, so older graphs stay valid, and a run
 * that repeats the requests of the one before gets the same addresses without growth.
 */
@Internal
public final class Region {

	private static final long LEAST_CHUNK = 256 << 10;

	private final List<Chunk> chunks = new ArrayList<>();

	/** The end of each block that the present run holds, by its start. */
	private final NavigableMap<Long, Long> taken = new TreeMap<>();

	private final LongFunction<Chunk> source;

	private long bytes;

	/** How much the present run is expected to need, or -1 if the region may not grow. */
	private long expected;

	/** The only stream that the present run may name, or 0 for any. */
	private long stream;

	/** Why the present run could not grow it. ONNX Runtime passes on only a message. */
	@Nullable Postponed shortage;

	/** {@code source} gives a chunk of a size, or throws. */
	Region(LongFunction<Chunk> source) {
		this.source = source;
	}

	List<Chunk> chunks() {
		return this.chunks;
	}

	/** Starts a run that has the region to itself, and may grow it. */
	void begin(long expectedBytes, long onlyStream) {
		this.taken.clear();
		this.shortage = null;
		this.expected = expectedBytes;
		this.stream = onlyStream;
	}

	/** Keeps it from growing, and so from taking any lock, until the next run begins. */
	void fix() {
		this.expected = -1;
	}

	int blocks() {
		return this.taken.size();
	}

	/** {@code on} is the request's stream, or 0. */
	public long allocate(long requested, long on) {
		if (on != 0 && this.stream != 0 && on != this.stream) {
			throw new IllegalStateException("It uses more than one stream.");
		}
		long size = Block.alignUp(requested, Block.ALIGNMENT);
		for (Chunk chunk : this.chunks) {
			long start = chunk.address;
			for (Map.Entry<Long, Long> block : this.taken.subMap(start, chunk.address + chunk.bytes).entrySet()) {
				if (block.getKey() - start >= size) {
					break;
				}
				start = block.getValue();
			}
			if (start + size <= chunk.address + chunk.bytes) {
				return take(start, size);
			}
		}
		return take(grow(size).address, size);
	}

	private long take(long start, long size) {
		this.taken.put(start, start + size);
		return start;
	}

	/**
	 * By half at least, so that ever larger shapes leave few chunks that are too small.
	 */
	private Chunk grow(long size) {
		if (this.expected < 0) {
			throw new IllegalStateException("It takes other memory from one run to the next.");
		}
		long wanted = Math.max(Math.max(size, LEAST_CHUNK), Math.max(this.bytes / 2, this.expected - this.bytes));
		try {
			Chunk chunk = this.source.apply(Block.alignUp(wanted, Block.ALIGNMENT));
			this.chunks.add(chunk);
			this.bytes += chunk.bytes;
			return chunk;
		}
		catch (Postponed ex) {
			this.shortage = ex;
			throw ex;
		}
	}

	/** Returns false for a block that is not the region's. */
	public boolean free(long address) {
		return this.taken.remove(address) != null;
	}

	/** Some of the pool's memory. Beside the simulator, the address is the host's. */
	record Chunk(long address, long bytes) {

	}

}
