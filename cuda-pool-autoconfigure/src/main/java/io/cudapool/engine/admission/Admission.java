package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;

import com.google.errorprone.annotations.concurrent.GuardedBy;
import io.cudapool.driver.MountedLock;
import io.cudapool.engine.admission.Ticket.Rank;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.FreeWatch;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.Outcome.Kind;
import org.jspecify.annotations.Nullable;

/**
 * Makes the passes over one device's tickets, in the order that the {@link Policy} gives.
 * <p>
 * While anyone waits for memory, every free makes a pass. A ticket joins <i>before</i>
 * its first pass, so no free can slip between the two unseen.
 */
@Internal
public final class Admission {

	/**
	 * A deadlock's victim gets this long for hooks, or another thread, to free memory.
	 */
	private static final long GRACE_NANOS = TimeUnit.MILLISECONDS.toNanos(750);

	private final Lifecycle device;

	private final Ledger ledger;

	private final Waiters waiters;

	private final Capacity capacity;

	private final Grant.Sources sources;

	private final PendingRoom pendingRoom;

	private final Shortfalls shortfalls;

	private final Refusals refusals;

	private final FreeWatch frees;

	private final ReentrantLock lock = new MountedLock();

	@GuardedBy("lock")
	private final Policy policy;

	/** The tickets whose grants wait until the lock is off. */
	@GuardedBy("lock")
	private final List<Ticket> deliveries = new ArrayList<>();

	public Admission(Lifecycle device, Waiters waiters, Capacity capacity, Grant.Sources sources,
			PendingRoom pendingRoom, Shortfalls shortfalls, Refusals refusals, FreeWatch frees) {
		this.device = device;
		this.ledger = capacity.ledger;
		this.policy = new Policy(this.ledger);
		this.waiters = waiters;
		this.capacity = capacity;
		this.sources = sources;
		this.pendingRoom = pendingRoom;
		this.shortfalls = shortfalls;
		this.refusals = refusals;
		this.frees = frees;
	}

	/** Makes a pass. */
	public void serve() {
		this.shortfalls.hooks.noteFree();
		locked(false, null);
	}

	/** Makes a pass that also searches for deadlocks. */
	public void review() {
		locked(true, null);
	}

	/** Makes a review that asks the card and the hooks anew, and looks at every line. */
	void remind() {
		this.capacity.measure();
		this.shortfalls.hooks.forgetAnswers();
		this.ledger.changes.notePoolIf(true);
		review();
	}

	public boolean isInPass() {
		return this.lock.isHeldByCurrentThread();
	}

	/** As {@link #serve}, but returns false where that would wait for a lock. */
	@SuppressWarnings("GuardedBy")
	boolean tryServe() {
		if (isInPass() || !this.lock.tryLock()) {
			return false;
		}
		try {
			return this.frees.ifHeapIsFree(() -> pass(false));
		}
		finally {
			unlockAndDeliver();
		}
	}

	/**
	 * Makes a pass. What is closed during one starts no other.
	 * @param returned a run's grant, whose credit and lane are taken back first
	 */
	@SuppressWarnings("GuardedBy")
	private void locked(boolean isReview, @Nullable Grant returned) {
		boolean nested = isInPass();
		this.lock.lock();
		try {
			if (returned != null) {
				returned.endCredit();
				this.policy.change(returned.ticket.lanes, -1, 0);
			}
			if (!nested) {
				pass(isReview);
			}
		}
		finally {
			unlockAndDeliver();
		}
	}

	@GuardedBy("lock")
	private void unlockAndDeliver() {
		List<Ticket> due = List.of();
		try {
			if (this.lock.getHoldCount() == 1) {
				due = List.copyOf(this.deliveries);
				this.deliveries.clear();
			}
		}
		finally {
			this.lock.unlock();
		}
		for (int i = 0; i < due.size(); i++) {
			this.waiters.deliver(due.get(i));
		}
	}

	@GuardedBy("lock")
	private void pass(boolean isReview) {
		this.policy.fronts.clear();
		List<Ticket> arrivals = catchUp();
		long answered = this.policy.urgent().isEmpty() ? 0 : this.shortfalls.hooks.answered();
		// An uncontended run is served without switching the streams' caches off.
		do {
			serveAll(this.waiters.contended && !arrivals.isEmpty());
		}
		while (watchFrees() || openLane(arrivals) || openLane(this.deliveries));
		arrivals.forEach(this::settleIn);
		if ((this.waiters.contended || isReview) && this.device.isSound()) {
			seekHelp(arrivals, answered);
		}
		if (isReview && this.device.isSound()) {
			breakDeadlocks(answered);
		}
		// Only now, so that even a timeout of 0 has started the hooks.
		arrivals.forEach((ticket) -> ticket.tried = true);
		watchFrees();
		if (!isReview && arrivals.stream().anyMatch((ticket) -> ticket.rank == Rank.HOLDER && !ticket.hasLeft())) {
			this.waiters.review.run();
		}
		else if (!this.policy.urgent().isEmpty()) {
			this.waiters.reviewLater();
		}
	}

	/** Returns whether it has just begun to watch them, and so may have missed one. */
	@GuardedBy("lock")
	private boolean watchFrees() {
		boolean now = this.policy.isContended();
		if (now == this.waiters.contended) {
			return false;
		}
		this.frees.set(this, () -> now);
		this.waiters.contended = now;
		return now;
	}

	/** Returns whether it has opened another lane for the model of one of some runs. */
	@GuardedBy("lock")
	private boolean openLane(List<Ticket> runs) {
		for (Ticket run : runs) {
			Lanes lanes = run.lanes;
			if (lanes != null && !lanes.hasFree() && lanes.open < lanes.most && (!run.hasLeft() || lanes.waiting() > 0)
					&& this.policy.wouldFill(lanes, bounds(this.capacity.refused))
					&& this.capacity.hasRoomForLane(lanes)) {
				this.policy.change(lanes, 0, 1);
				return true;
			}
		}
		return false;
	}

	/** Tells the policy who has come and gone, and returns the new tickets. */
	@GuardedBy("lock")
	private List<Ticket> catchUp() {
		List<Ticket> arrivals = new ArrayList<>(1);
		for (Ticket ticket = this.waiters.changed.poll(); ticket != null; ticket = this.waiters.changed.poll()) {
			if (!ticket.groups.isEmpty()) {
				this.refusals.failIfImpossible(ticket);
			}
			if (ticket.hasLeft()) {
				this.policy.remove(ticket);
				continue;
			}
			if (this.policy.add(ticket)) {
				arrivals.add(ticket);
			}
			if (ticket.costsNothing() && !this.shortfalls.areGroupsOwed()) {
				grant(ticket);
			}
		}
		return arrivals;
	}

	@GuardedBy("lock")
	private void serveAll(boolean measure) {
		if (this.policy.isContended() && (measure || this.capacity.isStale() || !this.shortfalls.evictor.isEmpty())) {
			this.capacity.measure();
		}
		Capacity.Refused refused = null;
		while (this.policy.isContended() && this.device.isSound()) {
			Ticket ticket = this.policy.next(bounds(refused));
			if (ticket == null) {
				break;
			}
			long used = this.ledger.used.total;
			long size = ticket.placedBytes();
			Kind refusal = grant(ticket);
			// A request that does not queue may have used up a budget meanwhile. That
			// says nothing of other accounts, and the policy sees it by now.
			if (refusal != null && refusal != Kind.QUOTA) {
				refused = new Capacity.Refused(size, refusal, Math.max(used, this.ledger.used.total));
				this.capacity.note(refused);
			}
			if (refusal == Kind.DRIVER) {
				this.capacity.measure();
			}
		}
		this.capacity.note(refused);
		if (this.policy.isContended() && this.policy.isShort(bounds(refused))) {
			this.capacity.holdLanesBack();
		}
	}

	private Policy.Bounds bounds(Capacity.@Nullable Refused refused) {
		return new Policy.Bounds((refused != null) ? refused.size() - 1 : Long.MAX_VALUE, this.capacity.largestEver(),
				this.shortfalls.evictor.leavingBytes());
	}

	/** Returns the heap's refusal, or null once the ticket has left. */
	@GuardedBy("lock")
	private @Nullable Kind grant(Ticket ticket) {
		Grant grant = new Grant(ticket, this.sources, (returned) -> locked(false, returned));
		try {
			// First, since a grant that is discarded gives its lane back.
			this.policy.change(ticket.lanes, 1, 0);
			if (ticket.account.removed) {
				// The removal lifts its limit before it looks at the tickets.
				this.refusals.failIfImpossible(ticket);
			}
			ticket.grant = grant;
			Outcome refusal = ticket.hasLeft() ? null : grant.fill();
			if (refusal != null) {
				ticket.grant = null;
				grant.discard();
				this.device.requireSound();
				return this.pendingRoom.followUp(refusal);
			}
			this.policy.remove(ticket);
			this.deliveries.add(ticket);
			this.waiters.leave(ticket, Ticket.State.GRANTED);
		}
		catch (RuntimeException | Error ex) {
			grant.discard();
			this.waiters.failWith(ticket, ex);
			this.policy.remove(ticket);
		}
		return null;
	}

	/**
	 * Only now is it known that a new ticket must wait, so only now can a full queue
	 * refuse it.
	 */
	@GuardedBy("lock")
	private void settleIn(Ticket ticket) {
		if (!ticket.hasLeft() && ticket.timeoutNanos > 0) {
			if (ticket.rank != Rank.UNQUEUED && ticket.replaced == null
					&& ticket.places().get() >= this.refusals.maxWaiters) {
				refuse(ticket, Reason.QUEUE_FULL);
			}
			else {
				this.waiters.markQueued(ticket);
			}
		}
	}

	/** Seeks memory for those who are next, and fails the unqueued that will get none. */
	@GuardedBy("lock")
	private void seekHelp(List<Ticket> arrivals, long answered) {
		Set<Ticket> next = new LinkedHashSet<>(this.policy.urgent());
		next.addAll(this.policy.fronts);
		arrivals.stream().filter((ticket) -> ticket.timeoutNanos == 0).forEach(next::add);
		Log.quietly("Making room", () -> this.shortfalls.seek(next));
		for (Ticket ticket : this.policy.urgent()) {
			if (ticket.rank != Rank.UNQUEUED) {
				continue;
			}
			Reason reason = this.capacity.reasonFor(ticket);
			// Memory that was freed since it was tried starts another pass.
			if (reason != Reason.PENDING_FREES && !this.shortfalls.isHelpComing(ticket, answered)
					&& (this.capacity.refusalOf(ticket) != null
							|| !this.ledger.fits(ticket.missing(), this.ledger.used))) {
				refuse(ticket, reason);
			}
		}
	}

	@GuardedBy("lock")
	private void breakDeadlocks(long answered) {
		Map<Ticket, List<Holding>> holdings = new HashMap<>();
		for (Ticket ticket : this.policy.urgent()) {
			boolean old = this.waiters.ageOf(ticket) > GRACE_NANOS;
			List<Holding> held = ticket.holdings.stream()
				.filter((holding) -> (old || !holding.isPresumed())
						&& (holding.heldBytes() > 0 || holding.gate() != null))
				.toList();
			if (ticket.rank == Rank.HOLDER && !ticket.hasLeft() && ticket.timeoutNanos > 0 && !held.isEmpty()) {
				holdings.put(ticket, held);
			}
		}
		if (holdings.isEmpty()) {
			return;
		}
		long largestNow = this.capacity.largestUnfragmented();
		for (Ticket victim : new Deadlocks(this.ledger, holdings).findVictims(largestNow,
				Math.max(largestNow, this.capacity.largestEver()))) {
			boolean old = this.waiters.ageOf(victim) > GRACE_NANOS;
			if (!this.shortfalls.isHelpComing(victim, old ? Long.MAX_VALUE : answered)) {
				refuse(victim, Reason.DEADLOCK);
			}
		}
	}

	@GuardedBy("lock")
	private void refuse(Ticket ticket, Reason reason) {
		this.refusals.expire(ticket, reason, "");
		this.policy.remove(ticket);
	}

}
