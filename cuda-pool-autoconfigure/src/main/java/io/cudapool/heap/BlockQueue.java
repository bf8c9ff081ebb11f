package io.cudapool.heap;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Closed blocks whose release has to be tried again. They are linked through a field that
 * only free blocks otherwise use, so adding one works on a full Java heap. A block is in
 * one queue at most.
 *
 * @hidden
 */
@Internal
public final class BlockQueue {

	private @Nullable Block first;

	private @Nullable Block last;

	private int size;

	public synchronized void add(Block block) {
		block.nextInBin = null;
		if (this.last != null) {
			this.last.nextInBin = block;
		}
		else {
			this.first = block;
		}
		this.last = block;
		this.size++;
	}

	public synchronized @Nullable Block poll() {
		Block block = this.first;
		if (block != null) {
			this.first = block.nextInBin;
			this.last = (this.first != null) ? this.last : null;
			this.size--;
		}
		return block;
	}

	public synchronized int size() {
		return this.size;
	}

}
