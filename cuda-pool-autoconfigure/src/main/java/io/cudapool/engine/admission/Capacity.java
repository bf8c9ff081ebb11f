package io.cudapool.engine.admission;

import java.lang.System.Logger.Level;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.LongLived;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Outcome.Kind;
import org.jspecify.annotations.Nullable;

/**
 * What the card and the heap can give, beyond what the budgets say. The admission's lock
 * guards every change but a measurement.
 */
@Internal
public final class Capacity {

	/** For how long a card that had more than the limit is not asked again. */
	private static final long FRESH_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

	private final Lifecycle device;

	private final Heap heap;

	private final LongLived longLived;

	final Ledger ledger;

	private final long minFree;

	private final LongSupplier clock;

	private volatile long freshUntil;

	private long noLanesUntil;

	volatile @Nullable Refused refused;

	private long knownChanges = -1;

	private long knownLimit;

	/** By the places of the long-lived blocks. */
	private long byLayout;

	public Capacity(Lifecycle device, Heap heap, LongLived longLived, Tenants tenants, long minFree,
			LongSupplier clock) {
		this.device = device;
		this.heap = heap;
		this.longLived = longLived;
		this.ledger = tenants.ledger;
		this.minFree = minFree;
		this.clock = clock;
		this.freshUntil = clock.getAsLong();
		this.noLanesUntil = this.freshUntil;
	}

	boolean isStale() {
		return this.ledger.capacity() < this.ledger.limit() || this.clock.getAsLong() - this.freshUntil >= 0;
	}

	/**
	 * Tells the ledger what the card can give. If the driver fails, the old figure holds.
	 */
	void measure() {
		this.freshUntil = this.clock.getAsLong() + FRESH_NANOS;
		try {
			this.heap.run(() -> this.ledger
				.setCard(this.heap.obtainable(() -> this.device.context.call(DriverCalls::freeMemory) - this.minFree)));
		}
		catch (CudaPoolException | IllegalStateException ex) {
			Log.at(Level.DEBUG, "Could not read the free memory of device " + this.device.id(), ex);
		}
	}

	/**
	 * A lane takes its memory some time after it opens, so the card must have room as if
	 * none had yet.
	 */
	boolean hasRoomForLane(Lanes lanes) {
		if (this.clock.getAsLong() - this.noLanesUntil < 0) {
			return false;
		}
		boolean room = this.device.freeBytes().orElse(0) - this.minFree >= Lanes.BYTES_EACH * (lanes.open + 1);
		this.noLanesUntil = this.clock.getAsLong() + (room ? 0 : FRESH_NANOS);
		return room;
	}

	/** A lane takes memory for good, so none opens while the pool is often short. */
	void holdLanesBack() {
		this.noLanesUntil = this.clock.getAsLong() + TimeUnit.SECONDS.toNanos(1);
	}

	/** Replaces what the heap last refused. */
	void note(@Nullable Refused latest) {
		this.refused = latest;
		if (latest != null && latest.kind == Kind.FRAGMENTED && latest.used <= this.ledger.longLived.total) {
			this.ledger.changes.notePoolIf(latest.size <= largestEver());
			this.byLayout = Math.min(largestEver(), latest.size - 1);
		}
	}

	/** The largest block that the heap could have if every short-lived one closed. */
	long largestEver() {
		long changes = this.longLived.changes();
		if (changes != this.knownChanges || this.ledger.limit() != this.knownLimit) {
			this.knownChanges = changes;
			this.knownLimit = this.ledger.limit();
			this.byLayout = this.longLived.largestBeside();
		}
		return this.byLayout;
	}

	/** The largest block that fragmentation allows now. */
	long largestUnfragmented() {
		Refused last = this.refused;
		return (last != null && last.kind == Kind.FRAGMENTED && last.used == this.ledger.used.total) ? last.size - 1
				: Long.MAX_VALUE;
	}

	/** The heap's reason for refusing a ticket that the budgets allow, if it has one. */
	@Nullable Kind refusalOf(Ticket ticket) {
		Refused last = this.refused;
		return (last != null && ticket.placedBytes() >= last.size) ? last.kind : null;
	}

	/** Why a ticket has not been served. */
	Reason reasonFor(Ticket ticket) {
		ByAccount demand = ticket.missing();
		Usage used = this.ledger.used;
		if (ticket.isAtGate()) {
			return Reason.BUSY;
		}
		if (demand.overOwnLimit(used) != null) {
			return Reason.TENANT_LIMIT;
		}
		long capacity = this.ledger.capacity();
		if (capacity < this.ledger.limit() && demand.total() > capacity - used.total) {
			// Even if the limit is short too, raising it would not help.
			return Reason.OTHER_PROCESS;
		}
		if (!this.ledger.fits(demand, used, this.ledger.limit())) {
			// The end of the limit may be less than a page, or than a piece of the
			// driver's pool.
			return (demand.total() > this.heap.limit() - used.total) ? Reason.LIMIT
					: (this.ledger.guaranteed() > 0) ? Reason.TENANT_LIMIT : Reason.FRAGMENTATION;
		}
		return this.ledger.fits(demand, used) ? Refusals.reasonOf(refusalOf(ticket)) : Reason.OTHER_PROCESS;
	}

	/**
	 * The heap has no block of this size, nor then of a larger one, while that many bytes
	 * are used.
	 */
	record Refused(long size, Kind kind, long used) {
	}

}
