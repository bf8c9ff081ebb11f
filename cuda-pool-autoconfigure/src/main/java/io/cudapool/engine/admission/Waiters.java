package io.cudapool.engine.admission;

import java.lang.System.Logger.Level;
import java.util.Collection;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;

import io.cudapool.engine.admission.Claim.Rank;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.FlightEvents;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The requests that wait for one device, and how each ends. It takes no lock, so a
 * timeout, a cancellation or a shutdown never waits for the heap. The {@link Admission}
 * learns of each arrival and end through {@link #poll}.
 */
@Internal
public final class Waiters {

	/**
	 * Arrivals are this far apart, so that each visit of an errand has a number of its
	 * own.
	 */
	private static final int MOST_VISITS = 1 << 12;

	private final Background background;

	private final FlightEvents events;

	private final Set<Waiter<?>> all = ConcurrentHashMap.newKeySet();

	private final Queue<Waiter<?>> changed = new ConcurrentLinkedQueue<>();

	private final AtomicLong arrivals = new AtomicLong();

	private final AtomicInteger count = new AtomicInteger();

	private final AtomicInteger booking = new AtomicInteger();

	private final LongAdder waits = new LongAdder();

	private final LongAdder waitedNanos = new LongAdder();

	public Waiters(Background background, FlightEvents events) {
		this.background = background;
		this.events = events;
	}

	/** How many are queued. Passers do not count. */
	public int count() {
		return this.count.get();
	}

	/** How many wait in all, here or for their {@linkplain Bookings booking}. */
	public int countAll() {
		return this.count.get() + this.booking.get();
	}

	void beginBookingWait(Account account) {
		this.booking.incrementAndGet();
		account.waiting.incrementAndGet();
	}

	void endBookingWait(Account account, long bytes, long nanos) {
		this.booking.decrementAndGet();
		account.waiting.decrementAndGet();
		this.waits.increment();
		this.waitedNanos.add(nanos);
		this.events.waited(bytes, nanos);
	}

	/** How many waits have ended. */
	public long waits() {
		return this.waits.sum();
	}

	public long waitedNanos() {
		return this.waitedNanos.sum();
	}

	<T> Waiter<T> add(Request request, Rank rank, long since, long timeoutNanos, boolean asynchronous,
			Function<Span, T> wrapper, Consumer<Waiter<?>> withdrawal) {
		Claim claim = new Claim(request.account(), request.size(), rank, arrivalOf(request.errand()));
		Waiter<T> waiter = new Waiter<>(request, claim, since, timeoutNanos, asynchronous, wrapper, withdrawal);
		if (request.errand() != null) {
			request.errand().waiter = waiter;
		}
		count(waiter, 1);
		this.all.add(waiter);
		this.changed.add(waiter);
		return waiter;
	}

	long nextArrival() {
		return this.arrivals.addAndGet(MOST_VISITS);
	}

	private long arrivalOf(@Nullable Errand errand) {
		int visit = (errand != null) ? errand.visits.getAndIncrement() : 0;
		return (errand != null && visit < MOST_VISITS) ? errand.arrival + visit : nextArrival();
	}

	/** A waiter that has arrived or ended since it was last polled. */
	@Nullable Waiter<?> poll() {
		return this.changed.poll();
	}

	/**
	 * Lets go of a waiter that a pass has served, so that its buffer can be collected.
	 */
	void forget(Waiter<?> waiter) {
		this.changed.remove(waiter);
	}

	/** Whether nobody waits, not even a passer. */
	public boolean isEmpty() {
		return this.all.isEmpty();
	}

	Collection<Waiter<?>> all() {
		return this.all;
	}

	void markQueued(Waiter<?> waiter) {
		if (!waiter.isPasser() && waiter.queue()) {
			waiter.claim.account().queued.incrementAndGet();
		}
	}

	/**
	 * Returns whether the caller has ended the waiter, and so must complete its future.
	 */
	boolean end(Waiter<?> waiter) {
		Waiter.State before = waiter.end();
		if (before == Waiter.State.ENDED) {
			return false;
		}
		this.all.remove(waiter);
		count(waiter, -1);
		this.changed.add(waiter);
		if (before == Waiter.State.QUEUED) {
			waiter.claim.account().queued.decrementAndGet();
			long nanos = waiter.age();
			this.waits.increment();
			this.waitedNanos.add(nanos);
			this.events.waited(waiter.request.bytes(), nanos);
		}
		return true;
	}

	private void count(Waiter<?> waiter, int change) {
		if (!waiter.isPasser()) {
			this.count.addAndGet(change);
			waiter.claim.account().waiting.addAndGet(change);
		}
	}

	/**
	 * Ends a waiter with a failure, unless it has ended. If making that throws, it fails
	 * with what was thrown.
	 */
	void fail(Waiter<?> waiter, Supplier<? extends Throwable> failure) {
		if (end(waiter)) {
			tell(waiter, () -> {
				waiter.letGoOfStream();
				try {
					waiter.future.fail(failure.get());
				}
				catch (RuntimeException | Error ex) {
					waiter.future.fail(ex);
				}
			});
		}
	}

	/**
	 * Completes a future. A user's callbacks must not run inside somebody else's call.
	 */
	void tell(Waiter<?> waiter, Runnable completion) {
		if (waiter.asynchronous && !Thread.currentThread().equals(waiter.maker)) {
			try {
				this.background.callbacks().execute(completion);
				return;
			}
			catch (RuntimeException | Error ex) {
				Log.at(Level.WARNING, "No thread could be had to complete a request", ex);
			}
		}
		Log.quietly("Completing a request", completion);
	}

}
