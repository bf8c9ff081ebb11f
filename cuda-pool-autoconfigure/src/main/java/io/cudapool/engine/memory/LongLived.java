package io.cudapool.engine.memory;

import java.util.NavigableMap;
import java.util.TreeMap;

import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Quota;
import org.jspecify.annotations.Nullable;

/**
 * The heap's blocks that are meant to stay, so that nobody counts on their closing. The
 * heap's lock guards them.
 */
@Internal
public final class LongLived {

	private final Heap heap;

	private final Listener listener;

	/** Sizes by address. */
	private final NavigableMap<Long, Long> blocks = new TreeMap<>();

	private volatile long changes;

	public LongLived(Heap heap, Listener listener) {
		this.heap = heap;
		this.listener = listener;
	}

	void add(Lease lease, Block block) {
		lease.longLived = true;
		if (lease.disposer == null && block.size() > 0) {
			this.heap
				.locked(() -> this.blocks.put(block.address(), block.size()) == null && changed(block, block.size()));
		}
	}

	void remove(Lease lease, Block block) {
		if (lease.longLived && lease.disposer == null) {
			this.heap.locked(() -> this.blocks.remove(block.address()) != null && changed(block, -block.size()));
		}
	}

	private boolean changed(Block block, long bytes) {
		this.changes = changes() + 1;
		this.listener.changed(block.quota(), bytes);
		return true;
	}

	/** A number that is new after each change. */
	public long changes() {
		return this.changes;
	}

	/** The largest block that the heap could have if every other block were freed. */
	public long largestBeside() {
		return this.heap.locked(() -> this.heap.largestBeside(this.blocks));
	}

	/** Told under the heap's lock. */
	@FunctionalInterface
	public interface Listener {

		/** An account has that many more long-lived bytes, or fewer when negative. */
		void changed(@Nullable Quota account, long bytes);

	}

}
