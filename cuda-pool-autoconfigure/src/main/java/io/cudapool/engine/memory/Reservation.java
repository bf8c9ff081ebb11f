package io.cudapool.engine.memory;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.function.Supplier;

import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * One block that a scope took up front and cuts its buffers from. Each of them retains
 * the block that it lies in. If any outlives the scope, the block is split around it, and
 * the rest goes back to the pool.
 * <p>
 * The monitor guards the state, and is taken before the heap's lock.
 */
@Internal
public final class Reservation {

	private final Span whole;

	private final long size;

	private final FreeRanges free;

	/** The buffers whose memory has not come back. */
	private final List<Part> parts = new ArrayList<>(4);

	/** Work on other streams that used a freed range. */
	private @Nullable Fence pending;

	/** The offset above which no buffer has been yet. */
	private long touched;

	public Reservation(Span whole) {
		this.whole = whole;
		whole.withLease((lease) -> lease.reservation = true);
		this.size = whole.block().size();
		this.free = new FreeRanges(this.size);
	}

	/** A buffer from the first range that fits, or null. */
	public @Nullable Span take(long bytes) {
		Part part = cut(bytes);
		if (part == null) {
			return null;
		}
		DeviceStream stream = this.whole.home();
		Releases pool = this.whole.releases();
		Span buffer = null;
		try {
			buffer = pool.adopt(stream, part.address, bytes, part, null);
			pool.parts.put(buffer.address(), buffer);
			Fence.orderBefore(pending(), stream.timeline);
			return (part.fresh && this.whole.has(Span.ZEROED)) ? buffer.with(Span.ZEROED) : buffer;
		}
		catch (RuntimeException | Error ex) {
			if (buffer != null) {
				buffer.takeBack();
			}
			else {
				// Its range comes back with the whole, which needs no Java heap.
				pool.relinquish(stream, remove(part));
			}
			throw ex;
		}
	}

	private synchronized @Nullable Fence pending() {
		return this.pending;
	}

	private synchronized @Nullable Part cut(long bytes) {
		if (bytes <= 0 || bytes > this.size) {
			return null;
		}
		Part part = new Part(Block.alignUp(bytes, Block.ALIGNMENT), this.whole.block());
		// Listed first, so that a full Java heap leaves nothing retained.
		this.parts.add(part);
		boolean retained = false;
		try {
			long offset = this.free.cut(part.size);
			if (offset < 0) {
				return null;
			}
			part.address = this.whole.address() + offset;
			part.fresh = offset >= this.touched;
			this.touched = Math.max(this.touched, offset + part.size);
			this.whole.retain();
			retained = true;
			return part;
		}
		finally {
			if (!retained) {
				this.parts.remove(this.parts.size() - 1);
			}
		}
	}

	/**
	 * Gives back what no buffer holds any more. The scope has closed the block, so that
	 * only its parts retain it.
	 */
	public void end() {
		Split split = splitOffLowest();
		while (split != null) {
			split.release();
			split = splitOffLowest();
		}
	}

	/** Makes the lowest cut that goes through no buffer, if one is left. */
	private synchronized @Nullable Split splitOffLowest() {
		if (this.parts.isEmpty()) {
			return null;
		}
		this.parts.sort(Comparator.comparingLong((part) -> part.address));
		long gap = this.whole.address();
		for (int i = 0; i < this.parts.size(); i++) {
			Part part = this.parts.get(i);
			long end = part.address + part.size;
			if (part.within == this.whole.block()) {
				long next = (i + 1 < this.parts.size()) ? this.parts.get(i + 1).address
						: this.whole.address() + this.size;
				Split split = new Split();
				if (split.splitAt(part.address, gap) || split.splitAt(end, next)) {
					return split;
				}
			}
			gap = end;
		}
		return null;
	}

	/** Frees a part's range, and returns the block that it retained. */
	private synchronized Block giveBack(Part part, @Nullable Fence work) {
		for (Fence fence = work; fence != null; fence = fence.next()) {
			if (fence.timeline() != this.whole.home().timeline) {
				this.pending = Fence.add(this.pending, fence.timeline(), fence.stamp());
			}
		}
		Lease.attachTo(part.within).inherited = this.pending;
		this.free.giveBack(part.address - this.whole.address(), part.size);
		return remove(part);
	}

	private synchronized Block remove(Part part) {
		this.parts.remove(part);
		part.returned = true;
		return part.within;
	}

	/**
	 * A block that is split off the whole. It is made before the split, so that a full
	 * Java heap cannot leave a buffer in a block that it does not retain.
	 */
	private final class Split implements Supplier<Object> {

		private final Lease lease = new Lease(null);

		private Block block = Reservation.this.whole.block();

		private long generation;

		/** How many parts retain it now, and still the whole too. */
		private int moved;

		@Override
		public Object get() {
			return this.lease;
		}

		/**
		 * With the monitor held, takes what lies below an address, and the parts in it.
		 */
		boolean splitAt(long address, long bound) {
			Block rest = Reservation.this.whole.block();
			DeviceStream home = Reservation.this.whole.home();
			Block low = home.heap.split(rest, address, bound);
			if (low == null) {
				return false;
			}
			this.block = low;
			this.generation = low.generation();
			this.lease.reservation = true;
			this.lease.inherited = Reservation.this.pending;
			home.cache.attach(low, this);
			for (int i = 0; i < Reservation.this.parts.size(); i++) {
				Part part = Reservation.this.parts.get(i);
				if (part.within == rest && part.address < rest.address()) {
					home.cache.retain(low, this.generation);
					part.within = low;
					this.moved++;
				}
			}
			moveLabel(Lease.attachTo(rest));
			return true;
		}

		@SuppressWarnings("EmptyCatch")
		private void moveLabel(Lease original) {
			UsageByLabel labels = Reservation.this.whole.releases().labels;
			String label = original.label;
			if (label != null) {
				try {
					labels.forget(original, this.block.size());
					labels.label(this.lease, this.block.size(), label);
				}
				catch (OutOfMemoryError ex) {
					// Only a figure is off, and the block must still be released.
				}
				finally {
					original.label = label;
				}
			}
		}

		/** Leaves the block to its parts, if it has any. Called without the monitor. */
		void release() {
			Span whole = Reservation.this.whole;
			whole.releases().takeBack(whole.home(), this.block, this.generation);
			for (int i = 0; i < this.moved; i++) {
				whole.relinquish();
			}
		}

	}

	/** One buffer's range. */
	private final class Part implements Disposer {

		private final long size;

		private long address;

		/** Whether no earlier buffer had any of its bytes. */
		private boolean fresh;

		/** The block that it retains. */
		private Block within;

		private boolean returned;

		Part(long size, Block within) {
			this.size = size;
			this.within = within;
		}

		@Override
		@Internal
		public void dispose(@Nullable Fence work) {
			if (!this.returned) {
				Span whole = Reservation.this.whole;
				whole.releases().parts.remove(this.address);
				whole.releases().relinquish(whole.home(), giveBack(this, work));
			}
		}

		@Override
		@Internal
		public boolean isRepeatable() {
			return true;
		}

	}

}
