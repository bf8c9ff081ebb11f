package io.cudapool.heap;

import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongSupplier;

import io.cudapool.heap.Outcome.Kind;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * How far a heap may grow. Besides the limit, two things bound that: what the device can
 * spare, and the bytes that are <i>set aside</i> for pages which the heap does not own.
 * Whatever takes memory is called under the heap's lock.
 */
final class Headroom {

	private final Accounting accounting;

	private final StreamCaches caches;

	/** The bytes that are set aside, and whose pages the device does not know of yet. */
	private final AtomicLong unbuilt = new AtomicLong();

	/** How much more the device can spare; negative when others need some back. */
	private volatile @Nullable LongSupplier guard;

	Headroom(Accounting accounting, StreamCaches caches) {
		this.accounting = accounting;
		this.caches = caches;
	}

	void guard(LongSupplier spareBytes) {
		this.guard = spareBytes;
	}

	boolean isGuarded() {
		return this.guard != null;
	}

	long reserved(Placement placement) {
		return placement.reserved() + this.accounting.aside();
	}

	long spare(Placement placement) {
		LongSupplier spareBytes = this.guard;
		// Read first, so that a page which is created meanwhile counts twice, not never.
		long promised = placement.unbuilt() + this.unbuilt.get();
		return (spareBytes != null) ? spareBytes.getAsLong() - promised : Long.MAX_VALUE;
	}

	long obtainable(Placement placement, LongSupplier spareBytes) {
		long all = reserved(placement) + spareBytes.getAsLong() - placement.unbuilt() - this.unbuilt.get();
		return placement.capacity(Math.max(0, all));
	}

	/** Asks the placement for a block, and tells it how far it may grow. */
	Outcome take(Placement placement, long limit, long size, Timeline user, BuildMode mode) {
		long allowed = allowed(placement, limit);
		Outcome outcome = placement.take(size, user, Math.max(0, allowed - this.accounting.aside()), mode);
		return blameDevice(outcome, allowed, limit);
	}

	/** Sets bytes aside, and has the placement give free memory back to make room. */
	Outcome setAside(Placement placement, long limit, long size, Quota quota) {
		if (!quota.admits(size) || size > limit - this.accounting.taken()) {
			this.caches.drainAll();
		}
		if (!quota.admits(size)) {
			return Outcome.refused(Kind.QUOTA);
		}
		if (size > limit - this.accounting.taken()) {
			return Outcome.refused(Kind.LIMIT);
		}
		long allowed = allowed(placement, limit);
		if (size > allowed - reserved(placement)) {
			this.caches.drainAll();
			Fence pending = placement.release(Math.max(0, allowed - this.accounting.aside() - size));
			if (size > allowed - reserved(placement)) {
				return placement.retired().isEmpty()
						? blameDevice(Outcome.refused(Kind.FRAGMENTED, pending), allowed, limit)
						: Outcome.refused(Kind.RELEASING);
			}
		}
		Outcome granted = Outcome.serving(true);
		this.accounting.setAside(size, quota);
		this.unbuilt.addAndGet(size);
		this.accounting.noteReserved(reserved(placement));
		return granted;
	}

	/** Notes that bytes which were set aside now have their page, or will get none. */
	void settle(long size) {
		this.unbuilt.addAndGet(-size);
	}

	/**
	 * The most that may be reserved now: the limit, or less where the device must keep
	 * some free.
	 */
	private long allowed(Placement placement, long limit) {
		long reserved = reserved(placement);
		return reserved + Math.min(limit - reserved, spare(placement));
	}

	private static Outcome blameDevice(Outcome outcome, long allowed, long limit) {
		return (outcome.kind() == Kind.FRAGMENTED && allowed < limit) ? Outcome.refused(Kind.DRIVER) : outcome;
	}

}
