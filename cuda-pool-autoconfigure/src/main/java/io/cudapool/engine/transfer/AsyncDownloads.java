package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.Endings;
import io.cudapool.engine.stream.Streams;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Copies device memory into a new array, with no thread waiting for the GPU.
 * <p>
 * The array has the bytes as they are at that point of the stream, so all of the source
 * is read by work that the call itself queues: a copy into pinned memory. If too little
 * of that is free, the call waits for the stream and copies then.
 */
@Internal
public final class AsyncDownloads {

	private static final int PIECE = 4 << 20;

	private final HostCopies copies;

	private final Endings endings;

	@SuppressWarnings("UnusedVariable")
	public AsyncDownloads(HostCopies copies, Streams streams, Endings endings) {
		this.copies = copies;
		this.endings = endings;
	}

	public CompletableFuture<byte[]> toByteArray(Span source) {
		CompletableFuture<byte[]> result = new CompletableFuture<>();
		try (StreamWork work = StreamWork.at(source)) {
			int length = HostData.arrayLength(source.size());
			work.requireNoCapture("copy to the host");
			long address = work.read(source);
			if (!throughPinnedMemory(work, address, length, result)) {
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
		List<Piece> pieces = new ArrayList<>(length / PIECE + 1);
		boolean queued = false;
		try {
			for (long offset = 0; offset < length; offset += PIECE) {
				Piece piece = this.copies.stage(work.stream, Math.min(PIECE, length - offset), false);
				if (piece == null) {
					return false;
				}
				pieces.add(piece);
			}
			for (int i = 0; i < pieces.size(); i++) {
				long target = pieces.get(i).address;
				int offset = i * PIECE;
				work.queue((driver) -> driver.copy(target, address + offset, Math.min(PIECE, length - offset),
						work.handle()));
			}
			this.endings.after(work.stream, (failure) -> finish(result, failure, () -> gather(pieces, length), () -> {
				// Their copies have ended, or their device has. The stream may be gone.
				pieces.forEach(Piece::landed);
				Cleanup.each(pieces, Piece::close);
			}));
			queued = true;
			return true;
		}
		finally {
			if (!queued) {
				Cleanup.each(pieces, Piece::close);
			}
		}
	}

	private static byte[] gather(List<Piece> pieces, int length) {
		ByteBuffer bytes = ByteBuffer.allocate(length);
		pieces.forEach((piece) -> piece.access(Math.min(PIECE, bytes.remaining()), bytes::put));
		return bytes.array();
	}

	/** Cleans up before the future ends, since its user's code may take long. */
	private static void finish(CompletableFuture<byte[]> result, @Nullable RuntimeException failure,
			Supplier<byte[]> read, Runnable cleanUp) {
		Endings.complete(result, null, () -> {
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

}
