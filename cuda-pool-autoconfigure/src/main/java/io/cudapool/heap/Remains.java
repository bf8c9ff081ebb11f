package io.cudapool.heap;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;

import io.cudapool.error.Internal;

/**
 * The memory of an abandoned heap in which some blocks are still in use. Each
 * {@link Remnant} counts the blocks that lie in it, and can be freed once it has none.
 * One thread at a time may use it.
 */
@Internal
public final class Remains {

	private final Heap heap;

	/** By the address of each block in use, the remnants that it lies in. */
	private final Map<Long, List<Counted>> under = new HashMap<>();

	private final Deque<Remnant> unused = new ArrayDeque<>();

	/** {@code blocks} gives the size of each block in use by its address. */
	public Remains(Heap heap, NavigableMap<Long, Long> blocks) {
		this.heap = heap;
		blocks.keySet().forEach((address) -> this.under.put(address, new ArrayList<>()));
		for (Remnant remnant : heap.locked(() -> heap.placement().remnants())) {
			Counted counted = new Counted(remnant);
			for (long start : remnant.addresses()) {
				Map.Entry<Long, Long> block = blocks.lowerEntry(start + remnant.bytes());
				while (block != null && block.getKey() + block.getValue() > start) {
					Objects.requireNonNull(this.under.get(block.getKey())).add(counted);
					counted.blocks++;
					block = blocks.lowerEntry(block.getKey());
				}
			}
			if (counted.blocks == 0) {
				this.unused.add(remnant);
			}
		}
	}

	/** Notes that a block is no longer in use. Ignores an unknown one. */
	public void remove(long address) {
		for (Counted counted : Objects.requireNonNullElse(this.under.remove(address), List.<Counted>of())) {
			if (--counted.blocks == 0) {
				this.unused.add(counted.remnant);
			}
		}
	}

	/** Whether no block is in use, so that the heap can be closed. */
	public boolean isEmpty() {
		return this.under.isEmpty();
	}

	public boolean hasUnused() {
		return !this.unused.isEmpty();
	}

	/**
	 * Frees the remnants that have no block. No queued work may use them. What the driver
	 * refuses is tried again by the next call.
	 */
	public void freeUnused() {
		this.heap.locked(() -> {
			while (hasUnused()) {
				this.unused.getFirst().release().run();
				this.unused.removeFirst();
			}
			for (Retired retired : this.heap.placement().retired()) {
				retired.free().run();
				retired.forget().run();
			}
			return true;
		});
	}

	private static final class Counted {

		private final Remnant remnant;

		private int blocks;

		Counted(Remnant remnant) {
			this.remnant = remnant;
		}

	}

}
