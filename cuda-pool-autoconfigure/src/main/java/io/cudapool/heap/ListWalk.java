package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;
import java.util.PriorityQueue;
import java.util.function.BiConsumer;

/**
 * A walk over arenas' lists. Blocks are split, joined and reused between two steps, so it
 * goes on from the last block that it saw and that is still taken in the same place.
 */
final class ListWalk implements Walk {

	private final PriorityQueue<BlockList> lists;

	private final List<Block> landmarks = new ArrayList<>();

	/** In the first list, the blocks that end at or below this have been visited. */
	private long reached;

	ListWalk(List<BlockList> lists) {
		this.lists = new PriorityQueue<>(lists);
	}

	@Override
	public boolean step(int most, BlockVisitor visitor) {
		int left = most;
		for (BlockList list = this.lists.peek(); list != null; list = this.lists.peek()) {
			for (Block block = lastLandmark(list.edge).next; block.state != Block.EDGE; block = block.next) {
				if (block.end() > this.reached) {
					if (left-- == 0) {
						return true;
					}
					list.visit.accept(block, visitor);
					this.reached = block.end();
				}
				if (block.isTaken()) {
					this.landmarks.add(block);
				}
			}
			this.lists.remove();
			this.landmarks.clear();
		}
		return false;
	}

	private Block lastLandmark(Block edge) {
		while (!this.landmarks.isEmpty()) {
			Block block = this.landmarks.get(this.landmarks.size() - 1);
			if (block.isTaken() && block.previous.next == block && block.address >= edge.address
					&& block.end() <= this.reached) {
				return block;
			}
			this.landmarks.remove(this.landmarks.size() - 1);
		}
		return edge;
	}

	/** A list by its first edge, and how to show one of its blocks to a visitor. */
	record BlockList(Block edge, BiConsumer<Block, BlockVisitor> visit) implements Comparable<BlockList> {

		@Override
		public int compareTo(BlockList other) {
			return Long.compare(this.edge.address, other.edge.address);
		}

	}

}
