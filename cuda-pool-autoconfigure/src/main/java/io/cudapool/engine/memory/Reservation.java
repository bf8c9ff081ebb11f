package io.cudapool.engine.memory;

import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * One block that a scope took up front and cuts its buffers from. Each of them pins the
 * block, so it goes back to the pool only after the last is gone.
 */
@Internal
public final class Reservation {

	private final Span whole;

	/** Guarded by the monitor. */
	private final FreeRanges free;

	/** Work on other streams that used a freed range. Guarded by the monitor. */
	private @Nullable Fence pending;

	/** The offset above which no buffer has been yet. Guarded by the monitor. */
	private long touched;

	public Reservation(Span whole) {
		this.whole = whole;
		whole.withLease((lease) -> lease.reservation = true);
		this.free = new FreeRanges(whole.block().size());
	}

	/** A buffer from the first range that fits, or null. */
	public @Nullable Span take(long bytes) {
		if (bytes <= 0 || bytes > this.whole.block().size()) {
			return null;
		}
		long size = Block.alignUp(bytes, Block.ALIGNMENT);
		long offset = cut(size);
		if (offset < 0) {
			return null;
		}
		DeviceStream stream = this.whole.home();
		this.whole.pin();
		Span buffer = this.whole.releases()
			.adopt(stream, this.whole.address() + offset, bytes, (work) -> giveBack(offset, size, work), null);
		this.whole.releases().parts.put(buffer.address(), buffer);
		try {
			Fence.orderBefore(pending(), stream.timeline);
			return (touch(offset, size) && this.whole.has(Span.ZEROED)) ? buffer.with(Span.ZEROED) : buffer;
		}
		catch (RuntimeException ex) {
			buffer.close();
			throw ex;
		}
	}

	private synchronized @Nullable Fence pending() {
		return this.pending;
	}

	/** Notes a range's use, and returns whether it is the first. */
	private synchronized boolean touch(long offset, long size) {
		boolean fresh = offset >= this.touched;
		this.touched = Math.max(this.touched, offset + size);
		return fresh;
	}

	private synchronized long cut(long size) {
		return this.free.cut(size);
	}

	private void giveBack(long offset, long size, @Nullable Fence work) {
		this.whole.releases().parts.remove(this.whole.address() + offset);
		Lease lease = Lease.attachTo(this.whole.block());
		synchronized (this) {
			for (Fence fence = work; fence != null; fence = fence.next()) {
				if (fence.timeline() != this.whole.home().timeline) {
					this.pending = Fence.add(this.pending, fence.timeline(), fence.stamp());
				}
			}
			lease.inherited = this.pending;
			this.free.giveBack(offset, size);
		}
		this.whole.unpin();
	}

}
