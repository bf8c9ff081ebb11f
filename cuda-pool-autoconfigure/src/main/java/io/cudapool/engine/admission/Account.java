package io.cudapool.engine.admission;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.LongAdder;

import io.cudapool.engine.base.Text;
import io.cudapool.error.Internal;
import io.cudapool.heap.Quota;

/**
 * One tenant's budget and holdings on one device, or those of the requests that name no
 * tenant. Its {@link Ledger} changes the figures.
 */
@Internal
public final class Account implements Quota {

	/** Empty for the requests that name no tenant. */
	public final String name;

	final LongAdder failures = new LongAdder();

	/** Its tickets that have no outcome yet. */
	final Set<Ticket> tickets = ConcurrentHashMap.newKeySet();

	/** The places that {@code max-waiters} bounds. Each model has its own. */
	final AtomicInteger queued = new AtomicInteger();

	/** Its asynchronous calls that have neither begun their work nor ended. */
	final AtomicInteger unstarted = new AtomicInteger();

	/** The bytes that nobody else may use. */
	volatile long guaranteed;

	volatile long limit;

	volatile boolean removed;

	/** Includes the blocks that rest in the streams' caches, and unspent credit. */
	long used;

	long longLived;

	long unspentCredit;

	/** Whether {@link Changes#drain} has yet to show it. */
	final AtomicBoolean isEased = new AtomicBoolean();

	final Ledger ledger;

	Account(Ledger ledger, String name) {
		this.ledger = ledger;
		this.name = name;
		this.limit = Long.MAX_VALUE;
	}

	public boolean isRemoved() {
		return this.removed;
	}

	@Override
	public boolean admits(long bytes) {
		return this.ledger.admits(this, bytes);
	}

	@Override
	public void charge(long bytes) {
		this.ledger.charge(this, bytes);
	}

	/** How much of some holdings lies beyond the guarantee. */
	long sharedPart(long bytes) {
		return Math.max(0, bytes - this.guaranteed);
	}

	@Override
	public String toString() {
		return this.name.isEmpty() ? "a request without a tenant" : "tenant " + Text.quote(this.name);
	}

	/** Whether it would still use more than its guarantee once some bytes had gone. */
	public boolean isBeyondGuaranteeWithout(long bytes) {
		return this.used - bytes > this.guaranteed;
	}

	/** Whether it would still be over its own limit once some bytes had gone. */
	public boolean isOverOwnLimitWithout(long bytes) {
		return this.used - bytes > this.limit;
	}

}
