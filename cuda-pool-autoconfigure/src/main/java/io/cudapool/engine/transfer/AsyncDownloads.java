package io.cudapool.engine.transfer;

import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.Endings;
import io.cudapool.engine.stream.Streams;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Copies device memory into a new array, with no thread waiting for the GPU.
 */
@Internal
public final class AsyncDownloads {

	/** Up to this size, the copy into pinned memory is queued at once. */
	private static final long LARGEST_STAGED = 4 << 20;

	private final HostCopies copies;

	private final Streams streams;

	private final Endings endings;

	public AsyncDownloads(HostCopies copies, Streams streams, Endings endings) {
		this.copies = copies;
		this.streams = streams;
		this.endings = endings;
	}

	public CompletableFuture<byte[]> toByteArray(Span source) {
		CompletableFuture<byte[]> result = new CompletableFuture<>();
		try (StreamWork work = StreamWork.at(source)) {
			int length = HostData.arrayLength(source.size());
			work.requireNoCapture("copy to the host");
			long address = work.read(source);
			Piece piece = (length > 0 && length <= LARGEST_STAGED) ? this.copies.stage(work.stream, length, false)
					: null;
			if (piece != null) {
				throughPiece(work, address, length, piece, result);
			}
			else {
				afterQueuedWork(work, source, result);
			}
		}
		catch (RuntimeException ex) {
			result.completeExceptionally(ex);
		}
		return result;
	}

	private void throughPiece(StreamWork work, long address, int length, Piece piece,
			CompletableFuture<byte[]> result) {
		try {
			work.queue((driver) -> driver.copy(piece.address, address, length, work.handle()));
			this.endings.after(work.stream, (failure) -> finish(result, failure, () -> {
				byte[] bytes = new byte[length];
				piece.access(length, (window) -> window.get(bytes));
				return bytes;
			}, () -> {
				// Its copy has ended, or its device has. The stream may be gone by now.
				piece.landed();
				piece.close();
			}));
		}
		catch (RuntimeException | Error ex) {
			piece.close();
			throw ex;
		}
	}

	/**
	 * Copies once the memory is ready, on a stream where nothing else is in the way.
	 */
	private void afterQueuedWork(StreamWork work, Span source, CompletableFuture<byte[]> result) {
		Runnable release = source.hold();
		try {
			this.endings.after(work.stream, (failure) -> finish(result, failure, () -> {
				byte[] bytes = new byte[(int) source.size()];
				int place = this.streams.lend();
				try (StreamWork own = new StreamWork(this.streams.streamAt(place))) {
					copyHeld(own, source, bytes);
				}
				finally {
					this.streams.giveBack(place);
				}
				return bytes;
			}, release));
		}
		catch (RuntimeException | Error ex) {
			release.run();
			throw ex;
		}
	}

	/**
	 * The pool does not know that this stream reads the memory, so no copy may outlast
	 * the hold on it.
	 */
	private void copyHeld(StreamWork own, Span source, byte[] bytes) {
		try {
			this.copies.copy(own, source.address(), new HostData(ByteBuffer.wrap(bytes)), false);
		}
		catch (RuntimeException | Error ex) {
			try {
				own.synchronize();
			}
			catch (RuntimeException later) {
				Log.at(Level.DEBUG, "Could not wait for the rest of a failed download", later);
			}
			throw ex;
		}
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
