package io.cudapool.engine.admission;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BooleanSupplier;

import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.Internal;
import io.cudapool.error.WaitInterruptedException;
import org.jspecify.annotations.Nullable;

/**
 * Admits work that allocates piece by piece, such as a model's run, by the need that it
 * expects. A <i>booking</i> takes no memory. It only keeps other such work from starting
 * when, with all at their need beside the long-lived memory, they would not fit. The
 * pieces still come through the {@link Admission}, so a wrong guess costs a wait or a
 * deadlock's retry, and never safety.
 * <p>
 * The order is the {@link Policy}'s: first come, first served. A booking that does not
 * fit blocks the later ones of its account, and those of others unless its own limit
 * holds it up or they are within their guarantee. No booking counts for more than its
 * account could ever have, so one that is alone always fits.
 * <p>
 * The lock is taken before no other. Each end of a booking makes a pass, and while anyone
 * waits a timer makes more, which notice changes of the device and of the budgets.
 */
@Internal
public final class Bookings {

	private static final long REVIEW_NANOS = TimeUnit.MILLISECONDS.toNanos(20);

	/**
	 * Those that hold memory are let in after this long with no end of a booking, or with
	 * no memory for an admitted one.
	 */
	private static final long STALL_NANOS = TimeUnit.MILLISECONDS.toNanos(250);

	private final Lifecycle device;

	private final Ledger ledger;

	private final Waiters waiters;

	private final Refusals refusals;

	private final Background background;

	private final ReentrantLock lock = new ReentrantLock();

	/** The bytes of the admitted bookings. */
	private final Map<Account, Long> booked = new HashMap<>();

	/** The bookings that wait, in order of arrival. No line is empty. */
	private final Map<Account, Deque<Booking>> lines = new HashMap<>();

	private long arrivals;

	/** How many bookings are admitted and open. */
	private int running;

	private long lastEnd = System.nanoTime();

	private boolean reviewIsDue;

	public Bookings(Lifecycle device, Tenants tenants, Waiters waiters, Refusals refusals, Background background) {
		this.device = device;
		this.ledger = tenants.ledger;
		this.waiters = waiters;
		this.refusals = refusals;
		this.background = background;
	}

	/** The most that an account could have beside the long-lived memory. */
	public long roomEver(Account account) {
		return Math.max(0, this.ledger.roomEver(account));
	}

	/**
	 * Books the bytes of a request, waiting for its turn.
	 * @param holder whether memory stays in use for as long as it waits
	 */
	public Booking book(Request need, BooleanSupplier holder, long timeoutNanos) {
		Booking booking = new Booking(need, holder);
		boolean full;
		this.lock.lock();
		try {
			booking.arrival = this.arrivals++;
			Deque<Booking> line = this.lines.computeIfAbsent(need.account(), (account) -> new ArrayDeque<>());
			line.add(booking);
			pass();
			if (booking.admitted) {
				return booking;
			}
			full = line.size() > this.refusals.maxWaiters;
		}
		finally {
			this.lock.unlock();
		}
		boolean admitted = false;
		try {
			if (full || timeoutNanos <= 0) {
				throw refuse(booking, full, "");
			}
			await(booking, timeoutNanos);
			admitted = true;
			return booking;
		}
		finally {
			if (!admitted) {
				booking.close();
			}
		}
	}

	private void await(Booking booking, long timeoutNanos) {
		Account account = booking.need.account();
		long start = System.nanoTime();
		this.waiters.beginBookingWait(account);
		try {
			while (!booking.admitted) {
				long waited = System.nanoTime() - start;
				if (Thread.currentThread().isInterrupted()) {
					throw new WaitInterruptedException("Interrupted while waiting for "
							+ Text.bytes(booking.need.bytes()) + " on device " + this.device.id() + ".",
							new InterruptedException());
				}
				if (waited >= timeoutNanos) {
					throw refuse(booking, false, " after waiting " + TimeUnit.NANOSECONDS.toMillis(waited) + " ms");
				}
				LockSupport.parkNanos(this, timeoutNanos - waited);
			}
		}
		finally {
			this.waiters.endBookingWait(account, booking.need.bytes(), System.nanoTime() - start);
		}
		this.refusals.requireSound(account);
	}

	private RuntimeException refuse(Booking booking, boolean full, String when) {
		return this.refusals.refuse(booking.need, full ? Reason.QUEUE_FULL : Reason.LIMIT, when);
	}

	@SuppressWarnings("FutureReturnValueIgnored")
	private void pass() {
		for (Booking next = next(); next != null; next = next()) {
			admit(next);
		}
		if (!this.lines.isEmpty() && !this.reviewIsDue) {
			this.background.after(REVIEW_NANOS, this::review);
			this.reviewIsDue = true;
		}
	}

	private @Nullable Booking next() {
		if (this.lines.isEmpty()) {
			return null;
		}
		long total = this.ledger.longLived();
		long shared = this.ledger.sharedLongLived();
		for (Map.Entry<Account, Long> entry : this.booked.entrySet()) {
			Account account = entry.getKey();
			total += entry.getValue();
			shared += account.sharedPart(account.longLived + entry.getValue()) - account.sharedPart(account.longLived);
		}
		List<Booking> heads = new ArrayList<>();
		this.lines.values().forEach((line) -> heads.add(line.getFirst()));
		heads.sort(Comparator.comparingLong((head) -> head.arrival));
		boolean blocked = false;
		for (Booking head : heads) {
			Account account = head.need.account();
			long size = sizeOf(head);
			long own = account.longLived + this.booked.getOrDefault(account, 0L);
			boolean fits = this.booked.isEmpty() || size <= Math.max(0, this.ledger.room(account, own, total, shared));
			// Those that can only fail are let in to learn why.
			if ((fits && (!blocked || size <= account.guaranteed - own)) || account.removed || !this.device.isSound()) {
				return head;
			}
			blocked |= size <= account.limit - own;
		}
		return null;
	}

	private long sizeOf(Booking booking) {
		return Math.min(booking.need.bytes(), roomEver(booking.need.account()));
	}

	private void admit(Booking booking) {
		leaveLine(booking);
		booking.change(sizeOf(booking));
		booking.admitted = true;
		this.running++;
		if (!booking.thread.equals(Thread.currentThread())) {
			LockSupport.unpark(booking.thread);
		}
	}

	private void leaveLine(Booking booking) {
		Deque<Booking> line = this.lines.get(booking.need.account());
		if (line != null && line.remove(booking) && line.isEmpty()) {
			this.lines.remove(booking.need.account());
		}
	}

	/**
	 * Admitted work may wait for memory that a waiting booking's caller keeps. Only in
	 * the admission's queue is that seen as a deadlock, so such a booking goes on to it.
	 */
	private void review() {
		this.lock.lock();
		try {
			this.reviewIsDue = false;
			if (this.waiters.count() > 0) {
				this.lines.values()
					.stream()
					.flatMap(Deque::stream)
					.filter((booking) -> booking.holder.getAsBoolean())
					.min(Comparator.comparingLong((booking) -> booking.arrival))
					.filter((booking) -> isStalled())
					.ifPresent(this::admit);
			}
			pass();
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Whether all admitted work waits for memory, or some has for long. */
	private boolean isStalled() {
		return jobsWaitingFor(REVIEW_NANOS) >= this.running || jobsWaitingFor(STALL_NANOS) > 0
				|| System.nanoTime() - this.lastEnd > STALL_NANOS;
	}

	private long jobsWaitingFor(long nanos) {
		return this.waiters.all().stream().filter((waiter) -> waiter.job != null && waiter.age() > nanos).count();
	}

	/** One piece of work's place, until it is closed. */
	public final class Booking implements AutoCloseable {

		private final Request need;

		private final BooleanSupplier holder;

		private final Thread thread = Thread.currentThread();

		private long arrival;

		private volatile long bytes;

		private volatile boolean admitted;

		private Booking(Request need, BooleanSupplier holder) {
			this.need = need;
			this.holder = holder;
		}

		/**
		 * Makes it count for what the work has turned out to need, if that is more. Work
		 * that can never have that much holds nobody up.
		 */
		public void raiseTo(long needed) {
			if (needed > this.bytes) {
				Bookings.this.lock.lock();
				try {
					change((needed <= roomEver(this.need.account())) ? needed : 0);
					pass();
				}
				finally {
					Bookings.this.lock.unlock();
				}
			}
		}

		private void change(long to) {
			long change = to - this.bytes;
			if (change != 0) {
				Bookings.this.booked.merge(this.need.account(), change,
						(sum, more) -> (sum + more == 0) ? null : sum + more);
				this.bytes = to;
			}
		}

		@Override
		public void close() {
			Bookings.this.lock.lock();
			try {
				if (this.admitted) {
					change(0);
					this.admitted = false;
					Bookings.this.running--;
					Bookings.this.lastEnd = System.nanoTime();
				}
				else {
					leaveLine(this);
				}
				pass();
			}
			finally {
				Bookings.this.lock.unlock();
			}
		}

	}

}
