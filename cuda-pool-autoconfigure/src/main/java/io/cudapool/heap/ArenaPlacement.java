package io.cudapool.heap;

import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;

import io.cudapool.heap.Block.State;
import org.jspecify.annotations.Nullable;

/**
 * A placement that cuts blocks out of two arenas. Small blocks have their own, so that a
 * few long-lived ones do not pin the memory that large ones need.
 */
abstract class ArenaPlacement extends Placement {

	private static final long LARGEST_SMALL = 256 << 10;

	final Readiness readiness = new Readiness();

	final Arena small = new Arena(this.readiness);

	final Arena large = new Arena(this.readiness);

	final Arena arenaFor(long size) {
		return (size <= LARGEST_SMALL) ? this.small : this.large;
	}

	@Override
	final boolean isCacheable() {
		return true;
	}

	@Override
	final @Nullable Block takeReady(long size, Timeline user) {
		this.readiness.reset();
		return arenaFor(size).takeReady(size, user);
	}

	/**
	 * Takes any free block of either arena. A stream waits for its last users on the GPU;
	 * the host cannot, and is told what to wait for.
	 */
	final @Nullable Outcome takeAnyFree(long size, Timeline user) {
		Arena own = arenaFor(size);
		List<Arena> arenas = List.of(own, (own == this.small) ? this.large : this.small);
		for (Arena arena : arenas) {
			Block ready = arena.takeReady(size, user);
			if (ready != null) {
				return Outcome.served(ready, false);
			}
		}
		for (Arena arena : arenas) {
			Block block = arena.findAny(size);
			if (block != null) {
				Fence pending = Marks.within(block, block.address, block.address + size);
				if (user.isHost() && pending != null) {
					return Outcome.refused(Outcome.Kind.PENDING, pending);
				}
				return Outcome.served(arena.takeInOrder(block, block.address, size, user), false);
			}
		}
		return null;
	}

	@Override
	final void give(Block block, Timeline home, long stamp, @Nullable Fence others) {
		Objects.requireNonNull(block.arena).give(block, home, stamp, others);
	}

	@Override
	final int freeBlocks() {
		return this.small.free.count() + this.large.free.count();
	}

	static void visitList(Block firstEdge, Consumer<Block> visitor) {
		for (Block block = firstEdge.next; block.state != State.EDGE; block = block.next) {
			if (block.state != State.HOLE) {
				visitor.accept(block);
			}
		}
	}

}
