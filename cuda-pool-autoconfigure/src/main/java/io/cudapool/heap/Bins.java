package io.cudapool.heap;

import org.jspecify.annotations.Nullable;

/**
 * Blocks sorted into size classes, with constant-time insertion, removal and search. Each
 * power of two is cut into 32 classes, and a two-level bitmap says which are occupied
 * (the TLSF scheme of Masmano and others).
 */
final class Bins {

	private static final int CLASS_BITS = 5;

	private static final int COUNT = 64 << CLASS_BITS;

	/** How many blocks of a class are compared when looking for the best fit. */
	private static final int CANDIDATES = 4;

	private final @Nullable Block[] heads = new Block[COUNT];

	private final long[] occupied = new long[COUNT / Long.SIZE];

	private long occupiedWords;

	private int count;

	static int binOf(long size) {
		long units = size >>> 8;
		int shift = Math.max(0, Long.SIZE - 1 - CLASS_BITS - Long.numberOfLeadingZeros(units));
		return (shift << CLASS_BITS) + (int) (units >>> shift);
	}

	int count() {
		return this.count;
	}

	void add(Block block) {
		int bin = binOf(block.size);
		Block head = this.heads[bin];
		block.bin = bin;
		block.previousInBin = null;
		block.nextInBin = head;
		this.heads[bin] = block;
		if (head != null) {
			head.previousInBin = block;
		}
		else {
			this.occupied[bin >>> 6] |= 1L << bin;
			this.occupiedWords |= 1L << (bin >>> 6);
		}
		this.count++;
	}

	void remove(Block block) {
		Block previous = block.previousInBin;
		Block next = block.nextInBin;
		if (next != null) {
			next.previousInBin = previous;
		}
		if (previous != null) {
			previous.nextInBin = next;
		}
		else {
			int bin = block.bin;
			this.heads[bin] = next;
			if (next == null) {
				this.occupied[bin >>> 6] &= ~(1L << bin);
				if (this.occupied[bin >>> 6] == 0) {
					this.occupiedWords &= ~(1L << (bin >>> 6));
				}
			}
		}
		this.count--;
	}

	/** Moves a listed block whose size has changed. */
	void resized(Block block) {
		if (binOf(block.size) != block.bin) {
			remove(block);
			add(block);
		}
	}

	/**
	 * A block that fits and is the smallest or nearly so. May miss one of the same class.
	 */
	@Nullable Block bestFit(long size) {
		int bin = binOf(size);
		Block best = smallestFit(this.heads[bin], size);
		return (best != null) ? best : smallestFit(firstFrom(bin + 1), size);
	}

	/** The start of a walk, by rising class, over all blocks that may be this large. */
	@Nullable Block first(long size) {
		return firstFrom(binOf(size));
	}

	@Nullable Block after(Block block) {
		return (block.nextInBin != null) ? block.nextInBin : firstFrom(block.bin + 1);
	}

	private static @Nullable Block smallestFit(@Nullable Block head, long size) {
		Block best = null;
		Block block = head;
		for (int seen = 0; block != null && seen < CANDIDATES; seen++, block = block.nextInBin) {
			if (block.size == size) {
				return block;
			}
			if (block.size > size && (best == null || block.size < best.size)) {
				best = block;
			}
		}
		return best;
	}

	private @Nullable Block firstFrom(int bin) {
		int word = bin >>> 6;
		long bits = this.occupied[word] & (-1L << bin);
		if (bits == 0) {
			long words = this.occupiedWords & (-2L << word);
			if (words == 0) {
				return null;
			}
			word = Long.numberOfTrailingZeros(words);
			bits = this.occupied[word];
		}
		return this.heads[(word << 6) + Long.numberOfTrailingZeros(bits)];
	}

}
