package io.cudapool.heap;

import java.util.Objects;

import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * A placement that cuts blocks out of two arenas. Small blocks have their own, so that a
 * few long-lived ones do not tie up the memory that large ones need.
 */
abstract class ArenaPlacement extends Placement {

	final Readiness readiness = new Readiness();

	final Arena small = new Arena(this.readiness);

	final Arena large = new Arena(this.readiness);

	final Arena arenaFor(long size) {
		return Block.isLarge(size) ? this.large : this.small;
	}

	@Override
	final boolean isCacheable() {
		return true;
	}

	@Override
	final @Nullable Block takeReady(long size, Timeline user) {
		if (this.readiness.nextRequest()) {
			Block block = arenaFor(size).takeReady(size, user);
			if (block != null) {
				return block;
			}
			// Nothing is mapped or refused on old news.
			this.readiness.reset();
		}
		return arenaFor(size).takeReady(size, user);
	}

	@Override
	void give(Block block, Timeline home, long stamp, @Nullable Fence others) {
		Objects.requireNonNull(block.arena).give(block, home, stamp, others);
	}

}
