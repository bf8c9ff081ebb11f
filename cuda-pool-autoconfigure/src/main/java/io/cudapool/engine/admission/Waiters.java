package io.cudapool.engine.admission;

import java.util.Collection;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Claim.Rank;
import io.cudapool.engine.base.FlightEvents;
import io.cudapool.engine.base.Log;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The tickets of one device, and how each ends. It takes no lock, so a timeout, a
 * cancellation or a shutdown never waits for the heap. The {@link Admission} learns of
 * each arrival and end through {@link #poll}.
 */
@Internal
public final class Waiters {

	final LongSupplier clock;

	private final FlightEvents events;

	/** Has the admission look at the queue, and returns at once. */
	private final Runnable review;

	/** Those that have no outcome yet. */
	private final Set<Ticket> all = ConcurrentHashMap.newKeySet();

	private final Queue<Ticket> changed = new ConcurrentLinkedQueue<>();

	private final AtomicLong arrivals = new AtomicLong();

	private final AtomicInteger count = new AtomicInteger();

	/** The part of that which is not for a lane. */
	private final AtomicInteger forMemory = new AtomicInteger();

	private final AtomicInteger reported = new AtomicInteger();

	private final LongAdder waits = new LongAdder();

	private final LongAdder waitedNanos = new LongAdder();

	public Waiters(LongSupplier clock, FlightEvents events, Runnable review) {
		this.clock = clock;
		this.events = events;
		this.review = review;
	}

	/** How many are in the queue, even if their first pass is about to serve them. */
	public int count() {
		return this.count.get();
	}

	/** How many have had to wait, and still do. */
	public int reported() {
		return this.reported.get();
	}

	/** Counts a ticket that its first try has not served, until it leaves. */
	void report(Ticket ticket) {
		if (ticket.rank != Rank.UNQUEUED && ticket.reported.compareAndSet(false, true)) {
			this.reported.incrementAndGet();
			ticket.account.reported.incrementAndGet();
			if (ticket.hasLeft()) {
				unreport(ticket);
			}
		}
	}

	private void unreport(Ticket ticket) {
		if (ticket.reported.compareAndSet(true, false)) {
			this.reported.decrementAndGet();
			ticket.account.reported.decrementAndGet();
		}
	}

	boolean anyForMemory() {
		return this.forMemory.get() > 0;
	}

	/** Whether nobody waits, not even outside the queue. */
	public boolean isEmpty() {
		return this.all.isEmpty();
	}

	/** How many waits have ended. */
	public long waits() {
		return this.waits.sum();
	}

	public long waitedNanos() {
		return this.waitedNanos.sum();
	}

	Collection<Ticket> all() {
		return this.all;
	}

	long ageOf(Ticket ticket) {
		return this.clock.getAsLong() - ticket.need.start;
	}

	Ticket add(Need need) {
		Ticket ticket = new Ticket(need,
				(need.replaced != null) ? need.replaced.arrival : this.arrivals.incrementAndGet(), this::lookAgain);
		count(ticket, 1);
		try {
			this.all.add(ticket);
			ticket.account.tickets.add(ticket);
			ticket.groups.forEach((group) -> group.wanters().add(ticket.onMove));
			this.changed.add(ticket);
		}
		catch (OutOfMemoryError ex) {
			count(ticket, -1);
			forget(ticket);
			throw ex;
		}
		return ticket;
	}

	private void count(Ticket ticket, int change) {
		if (ticket.rank != Rank.UNQUEUED) {
			this.count.addAndGet(change);
			this.forMemory.addAndGet((ticket.lanes == null) ? change : 0);
			ticket.account.waiting.addAndGet(change);
		}
	}

	private void forget(Ticket ticket) {
		this.all.remove(ticket);
		ticket.account.tickets.remove(ticket);
		for (int i = 0; i < ticket.groups.size(); i++) {
			ticket.groups.get(i).wanters().remove(ticket.onMove);
		}
	}

	private void lookAgain(Ticket ticket) {
		this.changed.add(ticket);
		this.review.run();
	}

	/** A ticket that has arrived or left, or whose groups have moved. */
	@Nullable Ticket poll() {
		return this.changed.poll();
	}

	void markQueued(Ticket ticket) {
		if (ticket.rank != Rank.UNQUEUED && ticket.queue()) {
			ticket.places().incrementAndGet();
			report(ticket);
		}
	}

	/** Takes a ticket out of the counts, and returns whether it had not left before. */
	boolean leave(Ticket ticket, Ticket.State as) {
		Ticket.State before = ticket.leave(as);
		if (before.hasLeft()) {
			return false;
		}
		count(ticket, -1);
		unreport(ticket);
		if (before == Ticket.State.QUEUED) {
			ticket.places().decrementAndGet();
			Log.quietly("Counting a wait", () -> {
				long nanos = ageOf(ticket);
				this.waits.increment();
				this.waitedNanos.add(nanos);
				this.events.waited(ticket.bytes, nanos);
			});
		}
		return true;
	}

	/** Gives a ticket that has left its grant, unless it has failed meanwhile. */
	void succeed(Ticket ticket, Grant grant) {
		forget(ticket);
		ticket.outcome.complete(grant);
	}

	/**
	 * Ends a ticket with a failure, unless it has an outcome. Whoever takes that outcome
	 * makes the failure, and gives back a grant whose groups were on their way.
	 */
	void fail(Ticket ticket, Supplier<? extends Throwable> failure) {
		if (!ticket.outcome.isDone() && !expire(ticket, failure)) {
			end(ticket, failure);
		}
	}

	/** As {@link #fail}, but only for a ticket that has not left. Returns whether. */
	boolean expire(Ticket ticket, Supplier<? extends Throwable> failure) {
		boolean wasQueued = leave(ticket, Ticket.State.REFUSED);
		if (wasQueued) {
			end(ticket, failure);
			// It may have held others up.
			Log.quietly("Starting a review", () -> lookAgain(ticket));
		}
		return wasQueued;
	}

	private void end(Ticket ticket, Supplier<? extends Throwable> failure) {
		forget(ticket);
		ticket.outcome.complete(() -> {
			ticket.letGoOfStream();
			Grant unused = ticket.grant;
			if (unused != null && ticket.isGranted()) {
				Log.quietly("Giving back a grant that came too late", unused::discard);
			}
			throw Cleanup.unchecked(failure.get());
		});
	}

}
