package io.cudapool.engine.admission;

import java.lang.System.Logger.Level;
import java.util.Objects;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

import io.cudapool.engine.admission.Ticket.Rank;
import io.cudapool.engine.admission.Ticket.State;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.FlightEvents;
import io.cudapool.engine.base.Log;
import io.cudapool.error.Internal;

/**
 * The tickets of one device, and how each ends. It takes no lock, so a timeout, a
 * cancellation or a shutdown never waits for the heap. The {@link Admission} learns of
 * each arrival and end through {@link #changed}.
 * <p>
 * Nothing watches a ticket that has left the queue. So from then until it has its
 * outcome, no step may depend on there being room in the Java heap.
 */
@Internal
public final class Waiters {

	/** Scopes change hands, and hooks hang, with nobody saying so. */
	private static final long REVIEW_NANOS = TimeUnit.MILLISECONDS.toNanos(40);

	final LongSupplier clock;

	private final FlightEvents events;

	private final Background background;

	/** Starts a review. However many are asked for, one runs at a time. */
	final Runnable review;

	private final AtomicBoolean reviewIsDue = new AtomicBoolean();

	/** Those that have no outcome yet. */
	final Set<Ticket> all = ConcurrentHashMap.newKeySet();

	/** Those that have arrived or left, or whose groups have moved. */
	final Queue<Ticket> changed = new ConcurrentLinkedQueue<>();

	private final AtomicLong arrivals = new AtomicLong();

	/** Whether the last pass left any that waits for more than a lane. */
	volatile boolean contended;

	/** How many are in the queue, tried or not, and need no lane. */
	private final AtomicInteger forMemory = new AtomicInteger();

	private final LongAdder waits = new LongAdder();

	private final LongAdder waitedNanos = new LongAdder();

	public Waiters(LongSupplier clock, FlightEvents events, Background background, Runnable review) {
		this.clock = clock;
		this.events = events;
		this.background = background;
		this.review = background.coalesced("Reviewing the waiters", review);
	}

	/** How many have no outcome, even if their first pass is about to serve them. */
	public int count() {
		return this.all.size();
	}

	/** How many have had to wait, and still do. */
	public int reported() {
		return (int) this.all.stream().filter(Ticket::isWaiting).count();
	}

	/** Whether a new request must go behind others. */
	public boolean isOccupied() {
		return this.contended || this.forMemory.get() > 0;
	}

	/**
	 * Says that something has changed for those who wait for memory, and returns at once.
	 */
	public void wake() {
		if (isOccupied()) {
			Log.quietly("Starting a review", this.review);
		}
	}

	/** As {@link #wake}, when one of an account's groups has fallen idle or left. */
	public void wakeFor(Account account) {
		account.ledger.changes.ease(account);
		wake();
	}

	/** How many waits have ended. */
	public long waits() {
		return this.waits.sum();
	}

	public long waitedNanos() {
		return this.waitedNanos.sum();
	}

	long ageOf(Ticket ticket) {
		return this.clock.getAsLong() - ticket.start;
	}

	void add(Ticket ticket) {
		ticket.arrival = (ticket.replaced != null) ? ticket.replaced.ticket.arrival : this.arrivals.incrementAndGet();
		ticket.lookAgain = () -> {
			this.changed.add(ticket);
			this.review.run();
		};
		this.forMemory.addAndGet(ticket.queuesForMemory() ? 1 : 0);
		try {
			this.all.add(ticket);
			ticket.account.tickets.add(ticket);
			ticket.groups.forEach((group) -> group.wanters().add(ticket.lookAgain));
			this.changed.add(ticket);
		}
		catch (OutOfMemoryError ex) {
			failWith(ticket, ex);
			throw ex;
		}
		if (ticket.hasLeft()) {
			// Another thread has ended it, perhaps before it was listed everywhere.
			Background.afterwards(ticket.outcome, () -> forget(ticket));
		}
	}

	private void forget(Ticket ticket) {
		this.all.remove(ticket);
		ticket.account.tickets.remove(ticket);
		for (int i = 0; i < ticket.groups.size(); i++) {
			ticket.groups.get(i).wanters().remove(ticket.lookAgain);
		}
	}

	/** Sees that a review starts before long. */
	@SuppressWarnings("FutureReturnValueIgnored")
	void reviewLater() {
		if (this.reviewIsDue.compareAndSet(false, true)) {
			this.background.after(REVIEW_NANOS, () -> {
				this.reviewIsDue.set(false);
				this.review.run();
			});
		}
	}

	void markQueued(Ticket ticket) {
		if (ticket.rank != Rank.UNQUEUED && ticket.state.compareAndSet(State.NEW, State.QUEUED)) {
			ticket.places().incrementAndGet();
		}
	}

	/** Takes a ticket out of the counts, and returns whether it had not left before. */
	boolean leave(Ticket ticket, State as) {
		boolean wasQueued = !ticket.state.compareAndSet(State.NEW, as);
		if (wasQueued && !ticket.state.compareAndSet(State.QUEUED, as)) {
			return false;
		}
		this.forMemory.addAndGet(ticket.queuesForMemory() ? -1 : 0);
		if (wasQueued) {
			ticket.places().decrementAndGet();
			try {
				long nanos = ageOf(ticket);
				this.waits.increment();
				this.waitedNanos.add(nanos);
				this.events.waited(ticket.bytes, nanos);
			}
			catch (RuntimeException | Error ex) {
				Log.at(Level.WARNING, "Counting a wait failed", ex);
			}
		}
		return true;
	}

	/**
	 * Gives a ticket its grant once the groups are back, unless it fails meanwhile. If it
	 * was refused first, the grant goes back.
	 */
	@SuppressWarnings("FutureReturnValueIgnored")
	void deliver(Ticket ticket) {
		Grant grant = Objects.requireNonNull(ticket.grant);
		try {
			if (ticket.state.get() == State.REFUSED) {
				grant.discard();
			}
			else if (grant.restores.isEmpty()) {
				end(ticket, grant);
			}
			else {
				CompletableFuture.allOf(grant.restores.toArray(CompletableFuture[]::new))
					.whenComplete((done, failure) -> end(ticket,
							(failure != null) ? Objects.requireNonNullElse(failure.getCause(), failure) : grant));
			}
		}
		catch (RuntimeException | Error ex) {
			failWith(ticket, ex);
		}
	}

	/** Ends a ticket, unless it has an outcome. Its taker asks for the failure. */
	void fail(Ticket ticket, Supplier<? extends Throwable> failure) {
		failWith(ticket, failure);
	}

	/** The same for such a supplier, or for a failure that was caught. */
	void failWith(Ticket ticket, Object failure) {
		boolean wasWaiting = leave(ticket, State.REFUSED);
		end(ticket, failure);
		if (wasWaiting) {
			// It may have held others up.
			Log.quietly("Starting a review", ticket.lookAgain);
		}
	}

	private void end(Ticket ticket, Object outcome) {
		forget(ticket);
		ticket.outcome.complete(outcome);
	}

}
