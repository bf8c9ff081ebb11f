package io.cudapool.driver;

/**
 * The shape of a kernel launch: blocks in the grid, threads in a block, and dynamic
 * shared memory for each block.
 */
public record Grid(int blocksX, int blocksY, int blocksZ, int threadsX, int threadsY, int threadsZ, int sharedBytes) {

	public Grid {
		if (blocksX < 1 || blocksY < 1 || blocksZ < 1 || threadsX < 1 || threadsY < 1 || threadsZ < 1) {
			throw new IllegalArgumentException("A grid needs at least one block and one thread in each dimension."
					+ " Skip the launch when there is no work.");
		}
		if (sharedBytes < 0) {
			throw new IllegalArgumentException("Shared memory cannot be negative, but is " + sharedBytes + " bytes.");
		}
	}

	/** A line of blocks. */
	public static Grid of(int blocks, int threads) {
		return new Grid(blocks, 1, 1, threads, 1, 1, 0);
	}

	/** At least one thread for each of {@code count} items, in blocks of 256. */
	public static Grid covering(long count) {
		return of(blocks(count, 256), 256);
	}

	/** At least one thread for each cell of a rectangle, in blocks of 32 × 8. */
	public static Grid covering(int width, int height) {
		return new Grid(blocks(width, 32), blocks(height, 8), 1, 32, 8, 1, 0);
	}

	/** The same grid with dynamic shared memory, which may be as much as the card has. */
	public Grid withSharedBytes(int bytes) {
		return new Grid(this.blocksX, this.blocksY, this.blocksZ, this.threadsX, this.threadsY, this.threadsZ, bytes);
	}

	private static int blocks(long count, int threads) {
		return (count <= 0) ? 0 : Math.toIntExact((count - 1) / threads + 1);
	}

}
