package io.cudapool.test;

import java.util.List;
import java.util.function.BooleanSupplier;

import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.engine.memory.Lease;
import io.cudapool.heap.Block;
import io.cudapool.heap.Listing;
import org.jspecify.annotations.Nullable;

/**
 * Finds the results of models' runs, which are not buffers and so are not watched for
 * leaks. Each is a block with its model's name as the label. Weights have that label too,
 * but are long-lived, and working memory has none.
 */
final class ResultBlocks implements Listing.Describer<ResultBlocks.Found> {

	private ResultBlocks() {
	}

	/** The labelled blocks that are not long-lived, which include such buffers. */
	static List<Found> of(DevicePool pool) {
		if (Internals.engine(pool).lifecycle.isClosed()) {
			return List.of();
		}
		return Listing.of(Internals.engine(pool).heap, new ResultBlocks(), () -> {
		}).stream().filter((block) -> block.label() != null).toList();
	}

	@Override
	public Found taken(Block block) {
		Lease lease = Lease.of(block);
		return new Found(block.address(), block.size(), true, block.generation(),
				(lease != null && !lease.longLived) ? lease.label : null);
	}

	@Override
	public Found free(long address, long size, BooleanSupplier pending) {
		return new Found(address, size, false, 0, null);
	}

	@Override
	public long address(Found block) {
		return block.address();
	}

	@Override
	public long size(Found block) {
		return block.size();
	}

	@Override
	public boolean isTaken(Found block) {
		return block.taken();
	}

	@Override
	public boolean isPending(Found block) {
		return false;
	}

	/** The generation tells a block from an earlier one at its address. */
	record Found(long address, long size, boolean taken, long generation, @Nullable String label) {
	}

}
