package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Moves bytes between Java memory and a device address. A Java array is never handed to
 * the driver, which would hold up garbage collection for as long as the stream is busy:
 * it goes through pinned memory if there is some, and else through direct buffers.
 */
@Internal
public final class HostCopies {

	/**
	 * On a stream with no cache of pinned memory, the driver's own staging is as fast
	 * below this.
	 */
	private static final int SMALLEST_PINNED = 64 << 10;

	/** Small, so that the CPU's and the GPU's parts of one copy overlap. */
	private static final int CHUNK_BYTES = 1 << 20;

	/**
	 * In a crowd on many cores, other threads' copies keep the GPU busy, and fewer driver
	 * calls count for more.
	 */
	private static final int CROWDED_CHUNK_BYTES = 4 << 20;

	/**
	 * A huge copy overlaps anyway, and its threads would queue for the driver with
	 * smaller ones.
	 */
	private static final int HUGE_CHUNK_BYTES = 3 << 20;

	private static final int CHUNKS_IN_A_CROWD = 2;

	/** As many as a stream's cache holds. */
	private static final int CHUNKS_ALONE = 4;

	private static final int CHUNKS_WITH_HELPERS = Math.max(CHUNKS_ALONE, 2 * (CopyHelpers.MOST + 1));

	private final PinnedHeap pinned;

	private final PinnedHeap.Owner owner;

	private final BounceBuffers spares;

	private final CopyHelpers helpers;

	public HostCopies(PinnedHeap pinned, PinnedHeap.Owner owner, BounceBuffers spares, CopyHelpers helpers) {
		this.pinned = pinned;
		this.owner = owner;
		this.spares = spares;
		this.helpers = helpers;
	}

	/**
	 * Copies all the remaining data. A download has ended when this returns; an upload is
	 * queued.
	 */
	void copy(StreamWork work, long address, HostData data, boolean upload) {
		long bytes = data.remainingBytes();
		if (bytes == 0) {
			return;
		}
		if (bytes > CHUNK_BYTES) {
			copyInParts(work, address, data, upload);
			return;
		}
		Chunk chunk = (bytes >= SMALLEST_PINNED || work.stream.kind == DeviceStream.Kind.LENT)
				? stage(work.stream, bytes, upload) : null;
		if (chunk == null) {
			copyPageable(work, address, data, upload);
			return;
		}
		try {
			chunk.carry(address, data, upload);
		}
		finally {
			chunk.close();
		}
	}

	private void copyInParts(StreamWork work, long address, HostData data, boolean upload) {
		long bytes = data.remainingBytes();
		boolean crowded = !this.helpers.begin();
		List<Chunk> chunks = new ArrayList<>(CHUNKS_ALONE);
		try {
			int chunkBytes = CROWDED_CHUNK_BYTES;
			if (crowded && CopyHelpers.MANY_CORES) {
				stageInto(chunks, work.stream, bytes, upload, chunkBytes, CHUNKS_IN_A_CROWD);
			}
			else if (!crowded && bytes >= StagedCopy.HUGE) {
				chunkBytes = HUGE_CHUNK_BYTES;
				stageInto(chunks, work.stream, bytes, upload, chunkBytes, CHUNKS_WITH_HELPERS);
			}
			if (chunks.isEmpty()) {
				chunkBytes = CHUNK_BYTES;
				stageInto(chunks, work.stream, bytes, upload, chunkBytes, crowded ? CHUNKS_ALONE : CHUNKS_WITH_HELPERS);
			}
			if (chunks.isEmpty()) {
				copyPageable(work, address, data, upload);
			}
			else {
				new StagedCopy(work.stream, address, data, upload, chunkBytes, chunks).run(this.helpers);
			}
		}
		finally {
			this.helpers.end();
			Cleanup.each(chunks, Chunk::close);
		}
	}

	/** Adds the chunks that a copy can use, as far as pinned memory can be had. */
	private void stageInto(List<Chunk> chunks, DeviceStream stream, long bytes, boolean upload, int chunkBytes,
			int most) {
		while (chunks.size() < most && (long) chunks.size() * chunkBytes < bytes) {
			Chunk chunk = stage(stream, Math.min(chunkBytes, bytes), upload);
			if (chunk == null) {
				return;
			}
			chunks.add(chunk);
		}
	}

	/** The most pinned memory that copies could get at the moment. */
	long stagingRoom() {
		return this.pinned.stagingRoom();
	}

	@Nullable Chunk stage(DeviceStream stream, long bytes, boolean upload) {
		return this.pinned.stage(this.owner, stream, bytes, upload);
	}

	private void copyPageable(StreamWork work, long address, HostData data, boolean upload) {
		long bytes = data.remainingBytes();
		if (!upload) {
			// The copy would wait too, but spinning, and on a virtual thread's carrier.
			work.synchronize();
		}
		ByteBuffer direct = data.direct();
		if (direct != null) {
			copyDirect(work, address, direct, upload);
			data.skip(bytes);
			return;
		}
		ByteBuffer bounce = this.spares.take();
		try {
			for (long done = 0; done < bytes; done += bounce.capacity()) {
				bounce.clear().limit((int) Math.min(bounce.capacity(), bytes - done));
				if (upload) {
					data.readInto(bounce);
				}
				copyDirect(work, address + done, bounce, upload);
				if (!upload) {
					data.writeFrom(bounce);
				}
			}
		}
		finally {
			this.spares.giveBack(bounce);
		}
	}

	private static void copyDirect(StreamWork work, long address, ByteBuffer bytes, boolean upload) {
		work.run((driver) -> {
			if (upload) {
				driver.copyToDevice(address, bytes, work.handle());
			}
			else {
				driver.copyToHost(bytes, address, work.handle());
			}
		});
	}

}
