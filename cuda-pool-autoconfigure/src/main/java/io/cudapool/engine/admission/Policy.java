package io.cudapool.engine.admission;

import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Stream;

import io.cudapool.engine.admission.Ticket.Rank;
import org.jspecify.annotations.Nullable;

/**
 * Whose turn it is. It has no threads, locks, clock or driver, and goes by the
 * {@link Ledger} alone.
 * <p>
 * A ticket that waits for a lane, or for a group that another is bringing back, takes no
 * part until then. Any other is <i>hopeful</i> if it fits now, or would if every
 * short-lived buffer closed.
 * <ol>
 * <li>The <i>urgent</i> tickets that fit are served first: holders, and then the
 * unqueued.
 * <li>An account's <i>head</i> is its first hopeful newcomer, unless it has a hopeful
 * holder. The earliest head is next, unless another account has one. A holder or a head
 * that its own limit holds up counts only within its account.
 * <li>A head within its guarantee waits for no other account.
 * <li>While memory is leaving, a ticket may overtake those that will have room beside it.
 * </ol>
 * An answer looks at every urgent ticket, each of which has a thread, but at few lines,
 * however many there are. A line whose head is beyond its own limit, or its guarantee,
 * <i>sleeps</i> in that respect until its account or the pool changes. So does one whose
 * tickets are all too large to hope, but for the earliest such line, for which memory is
 * still sought.
 */
final class Policy {

	private static final Comparator<Ticket> ORDER = Comparator.<Ticket, Rank>comparing((ticket) -> ticket.rank)
		.thenComparingLong((ticket) -> ticket.arrival);

	/**
	 * The newcomers that more memory would help next: the first and the head of each line
	 * that an answer has looked at. The caller empties it.
	 */
	final Set<Ticket> fronts = new TreeSet<>(ORDER);

	private final Ledger ledger;

	private final NavigableSet<Ticket> all = new TreeSet<>(ORDER);

	private final Map<Account, Line> lines = new HashMap<>();

	/** The lines that are awake and lack no lane, by their first ticket. */
	private final NavigableMap<Long, Line> awake = new TreeMap<>();

	/** Those of them whose head may be within its guarantee. */
	private final Set<Line> entitled = new LinkedHashSet<>();

	/** The lines that their heads keep out of one of those. */
	private final Set<Account> asleep = new LinkedHashSet<>();

	Policy(Ledger ledger) {
		this.ledger = ledger;
	}

	/** Returns whether it is new. */
	boolean add(Ticket ticket) {
		if (ticket.lanes != null) {
			ticket.lanes.account = ticket.account;
		}
		boolean isNew = this.all.add(ticket);
		if (ticket.rank == Rank.NEWCOMER) {
			this.lines.computeIfAbsent(ticket.account, Line::new).add(ticket);
		}
		wake(ticket.account);
		return isNew;
	}

	void remove(Ticket ticket) {
		// Another may have taken its place since, with the same arrival.
		if (ticket.equals(this.all.ceiling(ticket))) {
			this.all.remove(ticket);
		}
		Line line = this.lines.get(ticket.account);
		if (line != null) {
			line.remove(ticket);
		}
		wake(ticket.account);
		// If it was granted, those who want its groups now wait for their return.
		ticket.groups.forEach((group) -> wake(group.account()));
	}

	/** Changes how many of a model's lanes are busy, and how many it has. */
	@SuppressWarnings("NonAtomicVolatileUpdate")
	void change(@Nullable Lanes lanes, int busy, int open) {
		if (lanes == null) {
			return;
		}
		lanes.busy += busy;
		lanes.open += open;
		if (lanes.account != null) {
			wake(lanes.account);
		}
	}

	/** After an answer of null, whether anybody waits for the pool's own memory. */
	boolean isShort(Bounds bounds) {
		return Stream.concat(urgent().stream(), this.fronts.stream())
			.anyMatch((ticket) -> !ticket.hasLeft() && hasHope(ticket, bounds) && !ticket.isAtOwnLimit());
	}

	/** Whether one more lane is all that some run lacks in order to be served now. */
	boolean wouldFill(Lanes lanes, Bounds bounds) {
		try {
			change(lanes, -1, 0);
			Ticket next = next(bounds);
			// One that takes an earlier grant's place is about to have that one's lane.
			return next != null && lanes.equals(next.lanes) && next.replaced == null;
		}
		finally {
			change(lanes, 1, 0);
		}
	}

	List<Ticket> urgent() {
		boolean none = this.all.isEmpty() || this.all.first().rank == Rank.NEWCOMER;
		return none ? List.of() : this.all.stream().takeWhile((ticket) -> ticket.rank != Rank.NEWCOMER).toList();
	}

	/** Whether anybody waits for more than a lane. */
	boolean isContended() {
		return !this.awake.isEmpty() || !this.asleep.isEmpty() || urgent().stream().anyMatch(Ticket::lacksNoLane);
	}

	private void wake(Account account) {
		Line line = this.lines.get(account);
		if (line == null) {
			return;
		}
		this.asleep.remove(account);
		this.entitled.remove(line);
		this.awake.remove(line.earliest, line);
		Ticket first = line.first((any) -> true);
		if (first != null) {
			line.earliest = first.arrival;
			this.awake.put(line.earliest, line);
			if (account.guaranteed > account.used) {
				this.entitled.add(line);
			}
		}
		else if (line.isEmpty()) {
			this.lines.remove(account);
		}
	}

	/** The ticket to serve now, if any. */
	@Nullable Ticket next(Bounds bounds) {
		if (this.ledger.changes.drain(this::wake)) {
			// A head may have lost hope, or another ticket may have found some.
			List.copyOf(this.asleep).forEach(this::wake);
		}
		Set<Account> held = new HashSet<>();
		boolean blocked = false;
		for (Ticket ticket : urgent()) {
			if (fits(ticket, bounds)) {
				return ticket;
			}
			if (ticket.rank == Rank.HOLDER && !(blocked && held.contains(ticket.account)) && hasHope(ticket, bounds)) {
				held.add(ticket.account);
				blocked |= !ticket.isAtOwnLimit();
			}
		}
		Ticket first = null;
		Map.Entry<Long, Line> line = this.awake.firstEntry();
		while (line != null && (first == null || line.getKey() < first.arrival)) {
			first = Line.earlier(first, head(line.getValue(), held, bounds));
			line = this.awake.higherEntry(line.getKey());
		}
		if (first != null && !blocked && fits(first, bounds)) {
			return first;
		}
		Ticket guaranteed = null;
		for (Line other : List.copyOf(this.entitled)) {
			Ticket head = head(other, held, bounds);
			if (head != null && head.missing().sharedPart(this.ledger.used) == 0) {
				guaranteed = Line.earlier(guaranteed, fits(head, bounds) ? head : null);
			}
		}
		return (guaranteed == null && bounds.leaving > 0) ? overtaker(bounds) : guaranteed;
	}

	/** A line's head, unless its own limit holds that up. The line may go to sleep. */
	private @Nullable Ticket head(Line line, Set<Account> held, Bounds bounds) {
		Ticket first = line.first((ticket) -> !ticket.isAtGate());
		Account account = line.account;
		long most = this.ledger.room(account, this.ledger.longLived);
		Ticket head = held.contains(account) ? null
				: line.first(most, (ticket) -> fits(ticket, bounds) || hasHope(ticket, bounds));
		Stream.of(first, head).filter(Objects::nonNull).forEach(this.fronts::add);
		if (head != null && head.equals(first) && head.groupThat((group) -> group.account() != account) == null) {
			// It needs no less until its account changes, whatever others' runs do.
			ByAccount least = head.whole(Spillable::missingBytes);
			boolean atOwnLimit = least.overOwnLimit(this.ledger.used) != null;
			if (atOwnLimit || (this.entitled.contains(line) && least.sharedPart(this.ledger.used) > 0)) {
				sleep(line, atOwnLimit);
			}
		}
		else if (head == null && line.first(most, (any) -> true) == null
				&& (most == account.limit - account.longLived || this.awake.lowerKey(line.earliest) != null)) {
			sleep(line, true);
		}
		return (head == null || head.isAtOwnLimit()) ? null : head;
	}

	private void sleep(Line line, boolean wholly) {
		this.asleep.add(line.account);
		this.entitled.remove(line);
		if (wholly) {
			this.awake.remove(line.earliest, line);
		}
	}

	private @Nullable Ticket overtaker(Bounds bounds) {
		long room = this.ledger.capacity() - this.ledger.used.total + bounds.leaving;
		for (Ticket ticket : this.all) {
			room -= ticket.missing().total();
			if (room < 0 || ticket.isAtOwnLimit()) {
				return null;
			}
			if (fits(ticket, bounds)) {
				return ticket;
			}
		}
		return null;
	}

	private boolean fits(Ticket ticket, Bounds bounds) {
		return ticket.lacksNoLane() && ticket.groupThat(Spillable::isMoving) == null
				&& this.ledger.fits(ticket.missing(), this.ledger.used) && ticket.placedBytes() <= bounds.largestNow;
	}

	/** One that only the limit of a group's account holds up has none for now. */
	private boolean hasHope(Ticket ticket, Bounds bounds) {
		return !ticket.isAtGate() && (ticket.isRun || ticket.bytes <= bounds.largestEver)
				&& this.ledger.fits(ticket.whole(Spillable::heldBytes), this.ledger.longLived,
						this.ledger.capacity() - ticket.stuckBytes)
				&& (ticket.isAtOwnLimit() || ticket.missing().overOwnLimit(this.ledger.used) == null);
	}

	/**
	 * What the ledger does not know.
	 *
	 * @param largestNow the most that the heap may find at present
	 * @param largestEver the largest block that it could have beside the long-lived ones
	 * @param leaving the used bytes that are being moved off the device
	 */
	record Bounds(long largestNow, long largestEver, long leaving) {
	}

}
