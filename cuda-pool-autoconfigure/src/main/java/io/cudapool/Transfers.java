package io.cudapool;

import java.nio.ByteBuffer;

/**
 * Copies into, out of and between device buffers. A Java array is never handed to the
 * driver, which would hold up garbage collection for as long as the stream is busy: it
 * goes through native memory, pinned where that is faster.
 */
final class Transfers {

	/** Below this the driver's own staging is as fast as pinned memory. */
	private static final int SMALLEST_PINNED = 64 << 10;

	/** The CPU fills or empties one piece while the GPU copies another. */
	private static final int PINNED_PIECE = 1 << 20;

	/** How many pieces one transfer has in flight. */
	private static final int PIECES = 2;

	private Transfers() {
	}

	static void zero(DeviceBuffer target) {
		requireRoom(target, 0);
		try (StreamWork work = StreamWork.at(target)) {
			long address = work.useAlone(target);
			if (target.sizeBytes() > 0) {
				work.run((driver) -> driver.fill(address, (byte) 0, target.sizeBytes(), work.handle()));
			}
		}
	}

	static void copy(DeviceBuffer target, DeviceBuffer source) {
		long bytes = source.sizeBytes();
		requireRoom(target, bytes);
		long distance = Math.abs(target.address() - source.address());
		if (bytes == 0 || distance == 0) {
			return;
		}
		if (distance < bytes) {
			throw new IllegalArgumentException(
					"The source and the target of a copy overlap. Copy through a second buffer.");
		}
		if (!StreamWork.canRead(source, target.pool())) {
			copyThroughHost(target, source);
			return;
		}
		try (StreamWork work = StreamWork.at(target)) {
			long to = work.useAlone(target);
			long from = work.useAlone(source);
			work.run((driver) -> driver.copy(to, from, bytes, work.handle()));
		}
	}

	private static void copyThroughHost(DeviceBuffer target, DeviceBuffer source) {
		ByteBuffer piece = ByteBuffer.allocate((int) Math.min(source.sizeBytes(), 8L * PINNED_PIECE));
		for (long done = 0; done < source.sizeBytes(); done += piece.limit()) {
			piece.clear().limit((int) Math.min(piece.capacity(), source.sizeBytes() - done));
			source.slice(done, piece.limit()).copyTo(piece);
			target.slice(done, piece.limit()).copyFrom(piece.flip());
		}
	}

	static void upload(DeviceBuffer target, PinnedBuffer source) {
		requireRoom(target, source.sizeBytes());
		try (StreamWork work = StreamWork.at(target)) {
			source.copyToDevice(work, work.useAlone(target), source.sizeBytes());
		}
	}

	static void download(PinnedBuffer target, DeviceBuffer source) {
		requireEnough(source.sizeBytes(), target.sizeBytes());
		try (StreamWork work = StreamWork.at(source)) {
			target.copyFromDevice(work, work.useAlone(source), target.sizeBytes());
		}
	}

	static void upload(DeviceBuffer target, HostData source) {
		long bytes = source.remainingBytes();
		requireRoom(target, bytes);
		try (StreamWork work = StreamWork.at(target)) {
			work.requireNoCapture("copy from the host");
			long address = work.useAlone(target);
			try (Pieces pieces = new Pieces(target.home.device, bytes)) {
				if (pieces.count == 0) {
					uploadPageable(work, address, source);
					return;
				}
				for (long done = 0, turn = 0; done < bytes; done += PINNED_PIECE, turn++) {
					PinnedBuffer piece = pieces.get(turn);
					int length = (int) Math.min(PINNED_PIECE, bytes - done);
					piece.write(0, length, source);
					piece.copyToDevice(work, address + done, length);
				}
			}
		}
	}

	static void download(HostData target, DeviceBuffer source) {
		long bytes = target.remainingBytes();
		target.requireWritable();
		requireEnough(source.sizeBytes(), bytes);
		try (StreamWork work = StreamWork.at(source)) {
			work.requireNoCapture("copy to the host");
			long address = work.useAlone(source);
			try (Pieces pieces = new Pieces(source.home.device, bytes)) {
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

	private static void uploadPageable(StreamWork work, long address, HostData source) {
		inPageablePieces(work, source, (piece, offset, own) -> {
			if (!own) {
				source.readInto(piece);
			}
			work.run((driver) -> driver.copyToDevice(address + offset, piece, work.handle()));
		});
	}

	private static void downloadPageable(StreamWork work, long address, HostData target) {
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

	private static void inPageablePieces(StreamWork work, HostData data, PieceCopy copy) {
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
		BounceBuffers spares = work.stream().device.shared.bounceBuffers;
		ByteBuffer piece = spares.take();
		try {
			for (long done = 0; done < bytes; done += piece.capacity()) {
				copy.run(piece.clear().limit((int) Math.min(piece.capacity(), bytes - done)), done, false);
			}
		}
		finally {
			spares.giveBack(piece);
		}
	}

	private static void requireRoom(DeviceBuffer target, long bytes) {
		if (target.isReadOnly()) {
			throw new UnsupportedOperationException("Cannot write to " + target + ". Use the buffer that it views.");
		}
		requireEnough(target.sizeBytes(), bytes);
	}

	static void requireEnough(long bufferBytes, long bytes) {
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

		private final PinnedBuffer[] buffers = new PinnedBuffer[PIECES];

		private final PinnedPool pinned;

		private int count;

		Pieces(Device device, long bytes) {
			this.pinned = device.shared.pinned;
			try {
				while (bytes >= SMALLEST_PINNED && this.count < PIECES && (long) this.count * PINNED_PIECE < bytes) {
					PinnedBuffer piece = this.pinned.stage(device, Math.min(PINNED_PIECE, bytes));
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

		PinnedBuffer get(long turn) {
			return this.buffers[(int) (turn % this.count)];
		}

		@Override
		public void close() {
			for (int i = 0; i < this.count; i++) {
				this.pinned.unstage(this.buffers[i]);
			}
		}

	}

}
