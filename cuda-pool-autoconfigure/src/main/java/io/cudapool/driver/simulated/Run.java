package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

import org.jspecify.annotations.Nullable;

/** Immutable bytes: part of an array, or one value repeated. Copies share them. */
final class Run {

	private static final int PIECE_BYTES = 64 * 1024;

	final long length;

	private final byte @Nullable [] data;

	private final int offset;

	private final byte value;

	private Run(long length, byte @Nullable [] data, int offset, byte value) {
		this.length = length;
		this.data = data;
		this.offset = offset;
		this.value = value;
	}

	static Run repeating(byte value, long length) {
		return new Run(length, null, 0, value);
	}

	/** Copies a buffer's remaining bytes, leaving its position alone. */
	static List<Run> copyOf(ByteBuffer source) {
		List<Run> runs = new ArrayList<>();
		ByteBuffer rest = source.duplicate();
		while (rest.hasRemaining()) {
			int length = Math.min(rest.remaining(), PIECE_BYTES);
			byte[] piece = new byte[length];
			rest.get(piece);
			boolean uniform = Arrays.equals(piece, 0, length - 1, piece, 1, length);
			runs.add(new Run(length, uniform ? null : piece, 0, piece[0]));
		}
		return runs;
	}

	Run slice(long from, long bytes) {
		return new Run(bytes, this.data, (this.data != null) ? this.offset + (int) from : 0, this.value);
	}

	boolean isZeros() {
		return this.data == null && this.value == 0;
	}

	/** Puts the bytes at the buffer's position and advances it. */
	void putInto(ByteBuffer target) {
		if (this.data != null) {
			target.put(this.data, this.offset, (int) this.length);
			return;
		}
		byte[] piece = new byte[(int) Math.min(this.length, PIECE_BYTES)];
		Arrays.fill(piece, this.value);
		for (long left = this.length; left > 0; left -= piece.length) {
			target.put(piece, 0, (int) Math.min(left, piece.length));
		}
	}

}
