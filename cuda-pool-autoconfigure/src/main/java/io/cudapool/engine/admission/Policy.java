package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Predicate;

import io.cudapool.engine.admission.Ticket.Rank;
import org.jspecify.annotations.Nullable;

/**
 * Whose turn it is. It has no threads, locks, clock or driver, and goes by the
 * {@link Ledger} alone.
 * <p>
 * A ticket that waits for a lane, or for a group that another is bringing back, takes no
 * part until then. Any other is <i>hopeful</i> if it could be served were every
 * short-lived buffer closed, and no limit but its own account's holds it up.
 * <ol>
 * <li>Holders that fit are served first, in order of arrival.
 * <li>Then newcomers. An account's <i>head</i> is its first hopeful holder, or else its
 * first hopeful newcomer. It <i>blocks</i> that account's later newcomers. It blocks
 * those of other accounts too, unless its own limit holds it up or they are within their
 * guarantees. While memory is leaving that makes room for all, only a head that its own
 * limit holds up still blocks.
 * <li>Then the unqueued tickets that fit.
 * </ol>
 * An answer looks at few lines, however many there are. Those that may overtake are
 * always looked at, and the others in order until one blocks. A line that is held up by
 * its own limit or by lanes <i>sleeps</i> until it is {@linkplain #wake woken}.
 */
final class Policy {

	private static final long NEVER = Long.MAX_VALUE;

	private final Ledger ledger;

	private final Map<Account, Line> lines = new HashMap<>();

	private final Set<Line> overtaking = new LinkedHashSet<>();

	private final NavigableMap<Long, Line> ordered = new TreeMap<>();

	/** The lines that their own limits hold up. */
	private final Set<Account> asleep = new LinkedHashSet<>();

	private long squeezes;

	private long largestEver = NEVER;

	/** The tickets that lack no lane. */
	private int contenders;

	/** No less than all the tickets could take. */
	private long claimed;

	private final Map<Ticket, Long> sizes = new HashMap<>();

	Policy(Ledger ledger) {
		this.ledger = ledger;
	}

	/** Returns whether it is new. */
	boolean add(Ticket ticket) {
		if (this.sizes.containsKey(ticket)) {
			return false;
		}
		long size = ticket.mostBytes();
		this.sizes.put(ticket, size);
		this.lines.computeIfAbsent(ticket.account, Line::new).add(ticket);
		count(ticket, 1, size);
		return true;
	}

	/** Returns whether it was there. */
	boolean remove(Ticket ticket) {
		Long size = this.sizes.remove(ticket);
		if (size != null) {
			Objects.requireNonNull(this.lines.get(ticket.account)).remove(ticket);
			count(ticket, -1, -size);
			// If it was granted, those who want its groups now wait for their return.
			ticket.groups.forEach((group) -> wake(group.account()));
		}
		return size != null;
	}

	private void count(Ticket ticket, int change, long bytes) {
		Lanes lanes = ticket.lanes;
		this.claimed += bytes;
		this.contenders += (lanes == null || lanes.hasFree()) ? change : 0;
		if (lanes != null) {
			lanes.tickets += change;
			lanes.account = (change > 0) ? ticket.account : lanes.account;
		}
		wake(ticket.account);
	}

	/** Changes how many of a model's lanes are busy, and how many it has. */
	@SuppressWarnings("NonAtomicVolatileUpdate")
	void change(Lanes lanes, int busy, int open) {
		this.contenders -= lanes.hasFree() ? lanes.tickets : 0;
		lanes.busy += busy;
		lanes.open += open;
		this.contenders += lanes.hasFree() ? lanes.tickets : 0;
		if (lanes.account != null) {
			wake(lanes.account);
		}
	}

	/** Whether anybody waits for more than a lane. */
	boolean isContended() {
		return this.contenders > 0;
	}

	/** Must follow any change that may help an account's tickets in particular. */
	void wake(Account account) {
		Line line = this.lines.get(account);
		if (line == null) {
			return;
		}
		this.asleep.remove(account);
		this.overtaking.remove(line);
		this.ordered.remove(line.earliest, line);
		Ticket first = line.first(Rank.NEWCOMER);
		if (line.isEmpty()) {
			this.lines.remove(account);
		}
		else if (line.mayOvertake()) {
			this.overtaking.add(line);
		}
		else if (first != null) {
			line.earliest = first.arrival;
			this.ordered.put(line.earliest, line);
		}
	}

	/** Wakes every line that its own limit held up. */
	void wakeAll() {
		List.copyOf(this.asleep).forEach(this::wake);
	}

	/** A head that has lost hope no longer blocks its line. */
	private void wakeIfSqueezed(long largest) {
		long now = this.ledger.squeezes();
		if (now != this.squeezes || largest < this.largestEver) {
			wakeAll();
		}
		this.squeezes = now;
		this.largestEver = largest;
	}

	/**
	 * The ticket to serve now, if any.
	 * @param largestNow the most that the heap may find at present
	 * @param largestEver the largest block that it could have beside the long-lived ones
	 * @param leaving the used bytes that are being moved off the device
	 */
	@Nullable Ticket next(long largestNow, long largestEver, long leaving) {
		boolean roomForAll = leaving > 0 && this.claimed <= this.ledger.capacity() - this.ledger.used.total + leaving;
		Predicate<Ticket> fits = (ticket) -> fits(ticket, largestNow);
		Ticket holder = null;
		Ticket unqueued = null;
		Ticket guaranteed = null;
		Ticket shared = null;
		long blockedFrom = NEVER;
		for (Line line : linesInPlay(largestEver, roomForAll, fits)) {
			long room = this.ledger.room(line.account, this.ledger.used);
			holder = Line.earlier(holder, line.first(Rank.HOLDER, room, NEVER, fits));
			unqueued = Line.earlier(unqueued, line.first(Rank.UNQUEUED, room, NEVER, fits));
			Ticket head = blocker(line, largestEver, roomForAll);
			long last = lastUnblocked(head);
			blockedFrom = blocksOthers(head) ? Math.min(blockedFrom, last) : blockedFrom;
			shared = Line.earlier(shared, line.first(Rank.NEWCOMER, room, last, fits));
			long unused = line.account.guaranteed - line.account.used;
			if (unused > 0) {
				guaranteed = Line.earlier(guaranteed, line.first(Rank.NEWCOMER, Math.min(room, unused), last,
						fits.and((ticket) -> ticket.missing().sharedPart(this.ledger.used) == 0)));
			}
		}
		Ticket newcomer = Line.earlier(guaranteed, (shared != null && shared.arrival <= blockedFrom) ? shared : null);
		return (holder != null) ? holder : (newcomer != null) ? newcomer : unqueued;
	}

	/**
	 * The newcomers that more memory would help next, in order of arrival: the first and
	 * the head of each line that is not blocked. It ends a pass, and sends lines to
	 * sleep.
	 */
	List<Ticket> fronts(long largestEver) {
		List<Ticket> fronts = new ArrayList<>();
		for (Line line : linesInPlay(largestEver, false, (any) -> false)) {
			Ticket first = line.first(Rank.NEWCOMER, NEVER, NEVER, (ticket) -> !ticket.isAtGate());
			Ticket head = head(line, largestEver);
			if (first != null) {
				fronts.add(first);
			}
			if (head != null && head.rank == Rank.NEWCOMER && !head.equals(first)) {
				fronts.add(head);
			}
			else if (head != null && staysAtOwnLimit(head) && this.ordered.remove(line.earliest, line)) {
				this.asleep.add(line.account);
			}
		}
		fronts.sort(Comparator.comparingLong((ticket) -> ticket.arrival));
		return fronts;
	}

	/**
	 * Whether its own limit holds a ticket up until its account is woken. Nothing wakes
	 * it for what others' runs, a run's credit or another account's group do to its
	 * demand.
	 */
	private boolean staysAtOwnLimit(Ticket ticket) {
		return ticket.leastCost() == ticket.bytes
				&& ticket.groupThat((group) -> group.account() != ticket.account) == null
				&& ticket.whole(Spillable::missingBytes).overOwnLimit(this.ledger.used) != null;
	}

	/**
	 * Those that may overtake, and the others up to a ticket that no later one can pass:
	 * one that blocks them all, or that fits and is not blocked.
	 */
	private List<Line> linesInPlay(long largestEver, boolean roomForAll, Predicate<Ticket> fits) {
		wakeIfSqueezed(largestEver);
		List<Line> inPlay = new ArrayList<>(this.overtaking);
		long last = NEVER;
		for (Line line : this.ordered.values()) {
			if (line.earliest > last) {
				break;
			}
			inPlay.add(line);
			Ticket head = blocker(line, largestEver, roomForAll);
			Ticket bar = roomForAll ? line.first(Rank.NEWCOMER, this.ledger.room(line.account, this.ledger.used),
					lastUnblocked(head), fits) : blocksOthers(head) ? head : null;
			last = (bar != null) ? Math.min(last, bar.arrival) : last;
		}
		return inPlay;
	}

	/** A line's head, if that blocks anybody. */
	private @Nullable Ticket blocker(Line line, long largestEver, boolean roomForAll) {
		Ticket head = head(line, largestEver);
		return (roomForAll && blocksOthers(head)) ? null : head;
	}

	/** The last arrival of a newcomer that a head does not block. */
	private static long lastUnblocked(@Nullable Ticket head) {
		return (head == null) ? NEVER : (head.rank == Rank.HOLDER) ? Long.MIN_VALUE : head.arrival;
	}

	private boolean fits(Ticket ticket, long largestNow) {
		return ticket.groupThat(Spillable::isMoving) == null && this.ledger.fits(ticket.missing(), this.ledger.used)
				&& (largestNow == NEVER || ticket.placedBytes() <= largestNow);
	}

	private boolean blocksOthers(@Nullable Ticket head) {
		return head != null && head.missing().overOwnLimit(this.ledger.used) == null;
	}

	private @Nullable Ticket head(Line line, long largestEver) {
		long hope = this.ledger.room(line.account, this.ledger.longLived);
		Predicate<Ticket> hopeful = (ticket) -> isHopeful(ticket, largestEver);
		Ticket holder = line.first(Rank.HOLDER, hope, NEVER, hopeful);
		return (holder != null) ? holder : line.first(Rank.NEWCOMER, hope, NEVER, hopeful);
	}

	private boolean isHopeful(Ticket ticket, long largestEver) {
		return !ticket.isAtGate() && (ticket.need.isRun || ticket.bytes <= largestEver)
				&& this.ledger.fits(ticket.whole(Spillable::heldBytes), this.ledger.longLived)
				&& ticket.groupThat((group) -> group.account() != ticket.account && group.missingBytes() > 0
						&& ticket.missing().of(group.account()) > group.account().limit - group.account().used) == null;
	}

}
