package io.cudapool.engine.memory;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;

import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * The memory of libraries that outlive the pool and cannot be made to let go. A shutdown
 * leaves it mapped, so that they neither fault nor meet their addresses in the next pool.
 * <p>
 * They allocate so often that their blocks carry no label. The holder is asked instead.
 */
@Internal
public final class KeptMemory {

	private final List<Holder> holders = new CopyOnWriteArrayList<>();

	/** The holder must take no more once the device is closed. */
	public void add(Holder holder) {
		this.holders.add(holder);
	}

	public long bytes() {
		return this.holders.stream().mapToLong(Holder::bytes).sum();
	}

	/** Leaves the abandoned heap, and the context, for the holder to close. */
	public void afterShutdown() {
		this.holders.forEach(Holder::afterShutdown);
	}

	void addTo(Map<String, Long> bytesByLabel) {
		for (Holder holder : this.holders) {
			long bytes = holder.bytes();
			if (bytes > 0) {
				bytesByLabel.merge(holder.label(), bytes, Long::sum);
			}
		}
	}

	/** The label of the library that holds a block, if one does. */
	public @Nullable String labelOf(Block block) {
		for (Holder holder : this.holders) {
			if (holder.holds(block)) {
				return holder.label();
			}
		}
		return null;
	}

	/** One library's memory on one device. It may be asked under the heap's lock. */
	public interface Holder {

		String label();

		long bytes();

		boolean holds(Block block);

		/** From now on it gives memory back to the driver as the library frees it. */
		void afterShutdown();

	}

}
