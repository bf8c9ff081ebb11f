package io.cudapool.engine.admission;

import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.LongLived;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Outcome.Kind;
import org.jspecify.annotations.Nullable;

/**
 * What the heap last said of the blocks that the budgets allow, and from that, how large
 * a block it could ever have. The admission's lock guards every change.
 */
@Internal
public final class Obstacle {

	private final Lifecycle device;

	private final Heap heap;

	private final LongLived longLived;

	private final Ledger ledger;

	private volatile @Nullable Refused refused;

	private long knownChanges = -1;

	private long knownCapacity;

	/** By the places of the long-lived blocks. */
	private long byLayout;

	/** By what other processes leave. */
	private long byDriver = Long.MAX_VALUE;

	public Obstacle(Lifecycle device, Heap heap, LongLived longLived, Tenants tenants) {
		this.device = device;
		this.heap = heap;
		this.longLived = longLived;
		this.ledger = tenants.ledger;
	}

	/** Replaces what the last pass found. */
	void update(@Nullable Refused latest) {
		this.refused = latest;
		if (latest == null || latest.kind != Kind.DRIVER) {
			this.byDriver = Long.MAX_VALUE;
		}
	}

	/** Learns from one refusal. */
	void note(Refused latest) {
		this.refused = latest;
		if (latest.kind == Kind.FRAGMENTED && latest.used <= this.ledger.longLived()) {
			this.byLayout = Math.min(byLayout(), latest.size - 1);
		}
		if (latest.kind == Kind.DRIVER) {
			Log.quietly("Reading the device's free memory",
					() -> this.byDriver = this.heap.reserved()
							+ Math.min(this.heap.spare(), this.device.context.call(DriverCalls::freeMemory))
							- this.ledger.longLived());
		}
	}

	/** The largest block that the heap could have if every short-lived one closed. */
	long largestEver() {
		return Math.min(byLayout(), this.byDriver);
	}

	private long byLayout() {
		long changes = this.longLived.changes();
		if (changes != this.knownChanges || this.ledger.capacity() != this.knownCapacity) {
			this.knownChanges = changes;
			this.knownCapacity = this.ledger.capacity();
			this.byLayout = this.longLived.largestBeside();
		}
		return this.byLayout;
	}

	/** The largest block that fragmentation allows now. */
	long largestUnfragmented() {
		Refused last = this.refused;
		return (last != null && last.kind == Kind.FRAGMENTED && last.used == this.ledger.used()) ? last.size - 1
				: Long.MAX_VALUE;
	}

	/** As {@link #largestEver}, but only as far as the heap has borne it out. */
	long largestProven() {
		return Math.max(byLayout(), largestUnfragmented());
	}

	/**
	 * What keeps a claim from being served; null if only its place in the queue does.
	 */
	@Nullable Kind of(Claim claim) {
		if (!this.ledger.admits(claim.account(), claim.size())) {
			return Kind.QUOTA;
		}
		if (claim.size() > this.ledger.roomNow(claim.account())) {
			// The end of the limit may be less than a page, or than a piece of the
			// driver's pool.
			return (claim.size() <= this.heap.limit() - this.ledger.used()) ? Kind.FRAGMENTED : Kind.LIMIT;
		}
		Refused last = this.refused;
		return (last != null && claim.size() >= last.size) ? last.kind : null;
	}

	/** Whether a refusal passes by itself, once the GPU or the driver has caught up. */
	static boolean isPassing(@Nullable Kind kind) {
		return kind == Kind.PENDING || kind == Kind.RELEASING;
	}

	/**
	 * The heap has no block of this size, nor then of a larger one, while that many bytes
	 * are used.
	 */
	record Refused(long size, Kind kind, long used) {

	}

}
