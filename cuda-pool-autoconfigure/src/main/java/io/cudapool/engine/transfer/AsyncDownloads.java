package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.CompletionCallbacks;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.engine.stream.Streams;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Copies device memory into a new array, with no thread waiting for the GPU.
 * <p>
 * The array has the bytes as they are at that point of the stream, so all of the source
 * is read by work that the call itself queues: a copy into pinned memory. If too little
 * of that is free, it is a copy into spare device memory, the <i>snapshot</i>, which is
 * downloaded later. With neither to be had, the call waits for the stream and copies
 * then.
 */
@Internal
public final class AsyncDownloads {

	private static final int CHUNK_BYTES = 4 << 20;

	private final HostCopies copies;

	private final Streams streams;

	private final CompletionCallbacks completionCallbacks;

	private final SpareMemory spare;

	public AsyncDownloads(HostCopies copies, Streams streams, CompletionCallbacks completionCallbacks,
			SpareMemory spare) {
		this.copies = copies;
		this.streams = streams;
		this.completionCallbacks = completionCallbacks;
		this.spare = spare;
	}

	public CompletableFuture<byte[]> toByteArray(Span source) {
		CompletableFuture<byte[]> result = new CompletableFuture<>();
		try (StreamWork work = StreamWork.at(source)) {
			int length = HostData.arrayLength(source.size());
			work.requireNoCapture("copy to the host");
			long address = work.read(source);
			if (!throughPinnedMemory(work, address, length, result)
					&& !throughSnapshot(work, address, length, result)) {
				byte[] bytes = new byte[length];
				this.copies.copy(work, address, new HostData(ByteBuffer.wrap(bytes)), false);
				result.complete(bytes);
			}
		}
		catch (RuntimeException ex) {
			result.completeExceptionally(ex);
		}
		return result;
	}

	/** Returns false, with nothing queued, if there is too little. */
	private boolean throughPinnedMemory(StreamWork work, long address, int length, CompletableFuture<byte[]> result) {
		if (length > this.copies.stagingRoom()) {
			return false;
		}
		List<Chunk> chunks = new ArrayList<>(length / CHUNK_BYTES + 1);
		boolean queued = false;
		try {
			for (long offset = 0; offset < length; offset += CHUNK_BYTES) {
				Chunk chunk = this.copies.stage(work.stream, Math.min(CHUNK_BYTES, length - offset), false);
				if (chunk == null) {
					return false;
				}
				chunks.add(chunk);
			}
			for (int i = 0; i < chunks.size(); i++) {
				long target = chunks.get(i).address;
				int offset = i * CHUNK_BYTES;
				work.queue((driver) -> driver.copy(target, address + offset, Math.min(CHUNK_BYTES, length - offset),
						work.handle()));
			}
			this.completionCallbacks.after(work.stream,
					(failure) -> finish(result, failure, () -> gather(chunks, length), () -> {
						// Their copies have ended, or their device has. The stream may be
						// gone.
						chunks.forEach(Chunk::landed);
						Cleanup.each(chunks, Chunk::close);
					}));
			queued = true;
			return true;
		}
		finally {
			if (!queued) {
				Cleanup.each(chunks, Chunk::close);
			}
		}
	}

	private static byte[] gather(List<Chunk> chunks, int length) {
		ByteBuffer bytes = ByteBuffer.allocate(length);
		chunks.forEach((chunk) -> chunk.access(Math.min(CHUNK_BYTES, bytes.remaining()), bytes::put));
		return bytes.array();
	}

	/** Returns false, with nothing queued, if the pool has no room for one. */
	private boolean throughSnapshot(StreamWork work, long address, int length, CompletableFuture<byte[]> result) {
		Span snapshot = this.spare.tryTake(work.stream, length);
		if (snapshot == null) {
			return false;
		}
		Runnable release;
		try {
			release = snapshot.hold();
		}
		finally {
			// In this call, while a borrowed stream is known to be alive.
			snapshot.close();
		}
		try {
			work.queue((driver) -> driver.copy(snapshot.address(), address, length, work.handle()));
			this.completionCallbacks.after(work.stream,
					(failure) -> finish(result, failure, () -> download(snapshot), () -> {
						wipe(snapshot);
						release.run();
					}));
			return true;
		}
		catch (RuntimeException | Error ex) {
			Log.quietly("Waiting for the snapshot of a failed download", work::synchronize);
			wipe(snapshot);
			release.run();
			throw ex;
		}
	}

	private byte[] download(Span snapshot) {
		byte[] bytes = new byte[(int) snapshot.size()];
		StreamWork.onOwnStream(this.streams,
				(own) -> this.copies.copy(own, snapshot.address(), new HostData(ByteBuffer.wrap(bytes)), false));
		return bytes;
	}

	/** The snapshot belongs to no tenant, so it must not pass a tenant's data on. */
	private void wipe(Span snapshot) {
		if (snapshot.home().device.isSound()) {
			Log.quietly("Wiping the snapshot of a download", () -> StreamWork.onOwnStream(this.streams, (own) -> own
				.queue((driver) -> driver.fill(snapshot.address(), (byte) 0, snapshot.size(), own.handle()))));
		}
	}

	/** Cleans up before the future ends, since its user's code may take long. */
	private static void finish(CompletableFuture<byte[]> result, @Nullable RuntimeException failure,
			Supplier<byte[]> read, Runnable cleanUp) {
		CompletionCallbacks.complete(result, null, () -> {
			try {
				if (failure != null) {
					throw failure;
				}
				return result.isDone() ? new byte[0] : read.get();
			}
			finally {
				cleanUp.run();
			}
		});
	}

	/** Device memory that nobody waits for. */
	@FunctionalInterface
	public interface SpareMemory {

		/** A buffer if one can be had without waiting, or null. */
		@Nullable Span tryTake(DeviceStream stream, long bytes);

	}

}
