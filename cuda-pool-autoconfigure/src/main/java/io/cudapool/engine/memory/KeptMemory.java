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
 * It may also put a few frees off until they are <i>collected</i>, unless they are wanted
 * <i>promptly</i>.
 */
@Internal
public final class KeptMemory {

	private final List<Holder> holders = new CopyOnWriteArrayList<>();

	/** Guarded by the monitor. */
	private boolean prompt;

	/** Guarded by the monitor. */
	private boolean closed;

	/** The holder must take no more once the device is closed. */
	public synchronized void add(Holder holder) {
		this.holders.add(holder);
		if (this.prompt) {
			holder.setPrompt(true);
		}
	}

	/**
	 * Says whether frees are wanted at once, and returns whether earlier ones must now be
	 * collected.
	 */
	public synchronized boolean setPrompt(boolean wanted) {
		if (this.closed || wanted == this.prompt) {
			return false;
		}
		this.prompt = wanted;
		this.holders.forEach((holder) -> holder.setPrompt(wanted));
		return wanted && !this.holders.isEmpty();
	}

	/** Makes the frees that were put off. The caller holds no lock of the pool. */
	public void collect() {
		this.holders.forEach((holder) -> holder.collect(true));
	}

	/** As {@link #collect}, but leaves it to another thread that is at it already. */
	public void tryCollect() {
		this.holders.forEach((holder) -> holder.collect(false));
	}

	/**
	 * Has no free put off from now on, so that a shutdown keeps only what is really held.
	 */
	public void close() {
		synchronized (this) {
			setPrompt(true);
			this.closed = true;
		}
		collect();
	}

	public long bytes() {
		return this.holders.stream().mapToLong(Holder::bytes).sum();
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

		/** Called with true and false in turn. */
		void setPrompt(boolean prompt);

		/** Never called under the heap's lock. */
		void collect(boolean wait);

	}

}
