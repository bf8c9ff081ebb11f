package io.cudapool.engine.memory;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * One block that a scope took up front and cuts its buffers from. Each of them pins the
 * block that it lies in. If any outlives the scope, the block is split around it, and the
 * rest goes back to the pool.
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
		Span buffer = this.whole.releases().adopt(stream, part.address, bytes, part, null);
		this.whole.releases().parts.put(buffer.address(), buffer);
		try {
			Fence.orderBefore(pending(), stream.timeline);
			return (part.fresh && this.whole.has(Span.ZEROED)) ? buffer.with(Span.ZEROED) : buffer;
		}
		catch (RuntimeException ex) {
			buffer.close();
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
		long size = Block.alignUp(bytes, Block.ALIGNMENT);
		long offset = this.free.cut(size);
		if (offset < 0) {
			return null;
		}
		Part part = new Part(this.whole.address() + offset, size, offset >= this.touched, this.whole);
		this.touched = Math.max(this.touched, offset + size);
		this.whole.pin();
		this.parts.add(part);
		return part;
	}

	/**
	 * Gives back what no buffer holds any more. The scope has closed the block, so that
	 * only its parts' pins keep it.
	 */
	public void end() {
		List<Runnable> releases = new ArrayList<>();
		try {
			splitAroundParts(releases);
		}
		finally {
			Cleanup.each(releases, Runnable::run);
		}
	}

	private synchronized void splitAroundParts(List<Runnable> releases) {
		this.parts.sort(Comparator.comparingLong((part) -> part.address));
		for (Part part : this.parts) {
			splitAt(part.address, false, releases);
			splitAt(part.address + part.size, true, releases);
		}
	}

	/** Makes what lies below an address a block of its own, pinned by the parts in it. */
	private void splitAt(long address, boolean roundUp, List<Runnable> releases) {
		Block block = this.whole.block();
		Block low = this.whole.home().heap.split(block, address, roundUp);
		if (low == null) {
			return;
		}
		Releases pool = this.whole.releases();
		Span piece = pool.open(this.whole.home(), low, low.size(), 0);
		releases.add(piece::close);
		Lease original = Lease.attachTo(block);
		pool.labels.forget(original, low.size());
		Lease lease = Lease.attachTo(low);
		lease.reservation = true;
		lease.inherited = this.pending;
		String label = original.label;
		if (label != null) {
			piece.label(label);
		}
		for (Part part : this.parts) {
			if (part.address >= low.address() && part.address < block.address()) {
				piece.pin();
				part.within = piece;
				releases.add(this.whole::unpin);
			}
		}
	}

	/** Frees a part's range, and returns the block that it pinned. */
	private synchronized Span giveBack(Part part, @Nullable Fence work) {
		for (Fence fence = work; fence != null; fence = fence.next()) {
			if (fence.timeline() != this.whole.home().timeline) {
				this.pending = Fence.add(this.pending, fence.timeline(), fence.stamp());
			}
		}
		Lease.attachTo(part.within.block()).inherited = this.pending;
		this.free.giveBack(part.address - this.whole.address(), part.size);
		this.parts.remove(part);
		return part.within;
	}

	/** One buffer's range. */
	private final class Part implements Disposer {

		private final long address;

		private final long size;

		/** Whether no earlier buffer had any of its bytes. */
		private final boolean fresh;

		/** The block that it pins. */
		private Span within;

		Part(long address, long size, boolean fresh, Span within) {
			this.address = address;
			this.size = size;
			this.fresh = fresh;
			this.within = within;
		}

		@Override
		@Internal
		public void dispose(@Nullable Fence work) {
			Reservation.this.whole.releases().parts.remove(this.address);
			giveBack(this, work).unpin();
		}

	}

}
