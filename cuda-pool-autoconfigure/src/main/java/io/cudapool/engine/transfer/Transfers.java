package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;
import java.util.Arrays;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.error.Internal;

/**
 * Copies into, out of and between device buffers. A Java array is never handed to the
 * driver, which would hold up garbage collection for as long as the stream is busy: it
 * goes through native memory, pinned where that is faster.
 */
@Internal
public final class Transfers {

	/** Below this the driver's own staging is as fast as pinned memory. */
	private static final int SMALLEST_PINNED = 64 << 10;

	/** The CPU fills or empties one piece while the GPU copies another. */
	private static final int PINNED_PIECE = 1 << 20;

	/** How many pieces one transfer has in flight. */
	private static final int PIECES = 2;

	private final PinnedHeap pinned;

	private final PinnedHeap.Owner owner;

	private final BounceBuffers spares;

	public Transfers(PinnedHeap pinned, PinnedHeap.Owner owner, BounceBuffers spares) {
		this.pinned = pinned;
		this.owner = owner;
		this.spares = spares;
	}

	public void zero(Span target) {
		requireRoom(target, 0);
		try (StreamWork work = StreamWork.at(target)) {
			work.zero(target);
		}
	}

	public void copy(Span target, Span source) {
		long bytes = source.size();
		requireRoom(target, bytes);
		target.requireOpen();
		source.requireOpen();
		long distance = Math.abs(target.address() - source.address());
		if (bytes == 0 || distance == 0) {
			return;
		}
		if (distance < bytes) {
			throw new IllegalArgumentException(
					"The source and the target of a copy overlap. Copy through a second buffer.");
		}
		if (!source.isReadableOn(target.home().device.id())) {
			copyThroughHost(target, source);
			return;
		}
		try (StreamWork work = StreamWork.at(target)) {
			long to = work.useAlone(target);
			long from = work.useAlone(source);
			work.run((driver) -> driver.copy(to, from, bytes, work.handle()));
		}
	}

	private void copyThroughHost(Span target, Span source) {
		ByteBuffer piece = ByteBuffer.allocate((int) Math.min(source.size(), 8L * PINNED_PIECE));
		for (long done = 0; done < source.size(); done += piece.limit()) {
			piece.clear().limit((int) Math.min(piece.capacity(), source.size() - done));
			download(new HostData(piece), source.slice(done, piece.limit()));
			upload(target.slice(done, piece.limit()), new HostData(piece.flip()));
		}
	}

	public void upload(Span target, PinnedMemory source) {
		requireRoom(target, source.size());
		try (StreamWork work = StreamWork.at(target)) {
			source.copyToDevice(work, work.useAlone(target), source.size());
		}
	}

	public void download(PinnedMemory target, Span source) {
		requireEnough(source.size(), target.size());
		try (StreamWork work = StreamWork.at(source)) {
			target.copyFromDevice(work, work.useAlone(source), target.size());
		}
	}

	public void upload(Span target, HostData source) {
		long bytes = source.remainingBytes();
		requireRoom(target, bytes);
		try (StreamWork work = StreamWork.at(target)) {
			work.requireNoCapture("copy from the host");
			long address = work.useAlone(target);
			try (Pieces pieces = new Pieces(this.pinned, this.owner, bytes)) {
				if (pieces.count == 0) {
					uploadPageable(work, address, source);
					return;
				}
				for (long done = 0, turn = 0; done < bytes; done += PINNED_PIECE, turn++) {
					PinnedMemory piece = pieces.get(turn);
					int length = (int) Math.min(PINNED_PIECE, bytes - done);
					piece.write(0, length, source);
					piece.copyToDevice(work, address + done, length);
				}
			}
		}
	}

	public void download(HostData target, Span source) {
		long bytes = target.remainingBytes();
		target.requireWritable();
		requireEnough(source.size(), bytes);
		try (StreamWork work = StreamWork.at(source)) {
			work.requireNoCapture("copy to the host");
			long address = work.useAlone(source);
			try (Pieces pieces = new Pieces(this.pinned, this.owner, bytes)) {
				if (pieces.count == 0) {
					downloadPageable(work, address, target);
					return;
				}
				long asked = 0;
				for (long done = 0; done < bytes; done += PINNED_PIECE) {
					for (; asked < bytes && asked < done + (long) pieces.count * PINNED_PIECE; asked += PINNED_PIECE) {
						pieces.get(asked / PINNED_PIECE)
							.copyFromDevice(work, address + asked, Math.min(PINNED_PIECE, bytes - asked));
					}
					pieces.get(done / PINNED_PIECE).read(0, Math.min(PINNED_PIECE, bytes - done), target);
				}
			}
		}
	}

	private void uploadPageable(StreamWork work, long address, HostData source) {
		inPageablePieces(work, source, (piece, offset, own) -> {
			if (!own) {
				source.readInto(piece);
			}
			work.run((driver) -> driver.copyToDevice(address + offset, piece, work.handle()));
		});
	}

	private void downloadPageable(StreamWork work, long address, HostData target) {
		if (target.remainingBytes() > 0) {
			// The copy would wait too, but on a virtual thread's carrier.
			work.synchronize();
		}
		inPageablePieces(work, target, (piece, offset, own) -> {
			work.run((driver) -> driver.copyToHost(piece, address + offset, work.handle()));
			if (!own) {
				target.writeFrom(piece);
			}
		});
	}

	private void inPageablePieces(StreamWork work, HostData data, PieceCopy copy) {
		long bytes = data.remainingBytes();
		if (bytes == 0) {
			return;
		}
		ByteBuffer direct = data.direct();
		if (direct != null) {
			copy.run(direct, 0, true);
			direct.position(direct.limit());
			return;
		}

		ByteBuffer piece = this.spares.take();
		try {
			for (long done = 0; done < bytes; done += piece.capacity()) {
				copy.run(piece.clear().limit((int) Math.min(piece.capacity(), bytes - done)), done, false);
			}
		}
		finally {
			this.spares.giveBack(piece);
		}
	}

	private static void requireRoom(Span target, long bytes) {
		if (target.has(Span.READ_ONLY)) {
			throw new UnsupportedOperationException("Cannot write to " + target + ". Use the buffer that it views.");
		}
		requireEnough(target.size(), bytes);
	}

	private static void requireEnough(long bufferBytes, long bytes) {
		if (bytes > bufferBytes) {
			throw new IndexOutOfBoundsException("A copy of " + bytes + " bytes does not fit a buffer of " + bufferBytes
					+ " bytes. Copy less, or allocate more.");
		}
	}

	private interface PieceCopy {

		/** {@code own} says that the piece is the caller's buffer itself. */
		void run(ByteBuffer piece, long offset, boolean own);

	}

	/** The pinned memory of one transfer: none if it is small or none can be had. */
	private static final class Pieces implements AutoCloseable {

		private final PinnedMemory[] buffers = new PinnedMemory[PIECES];

		private final PinnedHeap pinned;

		private int count;

		Pieces(PinnedHeap pinned, PinnedHeap.Owner device, long bytes) {
			this.pinned = pinned;
			try {
				while (bytes >= SMALLEST_PINNED && this.count < PIECES && (long) this.count * PINNED_PIECE < bytes) {
					PinnedMemory piece = this.pinned.stage(device, Math.min(PINNED_PIECE, bytes));
					if (piece == null) {
						break;
					}
					this.buffers[this.count++] = piece;
				}
			}
			catch (RuntimeException ex) {
				close();
				throw ex;
			}
		}

		PinnedMemory get(long turn) {
			return this.buffers[(int) (turn % this.count)];
		}

		@Override
		public void close() {
			Cleanup.each(Arrays.asList(this.buffers).subList(0, this.count), this.pinned::unstage);
		}

	}

}
