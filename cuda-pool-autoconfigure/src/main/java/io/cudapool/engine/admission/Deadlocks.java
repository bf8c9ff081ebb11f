package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;

/**
 * Finds the holders to fail so that the others can go on. Like the {@link Policy}, it has
 * no threads or clock.
 * <p>
 * Memory, or a place at a {@linkplain Holding#gate gate}, is <i>stuck</i> while it is
 * long-lived or held by a ticket that waits. Anything else is taken to come back in time,
 * and a ticket that can do without what is stuck to finish and give back what it holds.
 * When no ticket that is left can, one is failed: one that could not finish even alone,
 * or else the last to come among those whose memory the others lack. A victim is spared
 * again if the failure of the others is enough. Nobody fails while all that are left only
 * wait for another process to give way.
 */
final class Deadlocks {

	private final Ledger ledger;

	private final Map<Ticket, List<Holding>> holdings;

	private final Usage stuck;

	/** By owner, the bytes of all the holdings. */
	private final Map<Object, Long> sizes = new HashMap<>();

	/** By owner, how many tickets that have not finished keep a holding. */
	private final Map<Object, Integer> keepers = new HashMap<>();

	private final Map<Object, Integer> stuckPlaces = new HashMap<>();

	/** The tickets that could not finish even alone, until another process gives way. */
	private final Set<Ticket> hopeless = new HashSet<>();

	/** Starts from each waiting holder's ticket, with what it holds. */
	Deadlocks(Ledger ledger, Map<Ticket, List<Holding>> holdings) {
		this.ledger = ledger;
		this.holdings = holdings;
		this.stuck = ledger.longLived.fork();
		// A reload function may wait with holdings of another device.
		holdings.values()
			.forEach((held) -> held.forEach((holding) -> this.sizes.merge(holding.owner(),
					(holding.account().ledger == ledger) ? holding.heldBytes() : 0, Math::max)));
	}

	/**
	 * The tickets to fail, if any. Call it once.
	 * @param largestNow the most that the heap may find at present
	 * @param largestEver the largest block that it could have beside the long-lived ones
	 */
	List<Ticket> findVictims(long largestNow, long largestEver) {
		List<Ticket> impossible = new ArrayList<>();
		List<Ticket> possible = new ArrayList<>();
		for (Ticket ticket : this.holdings.keySet()) {
			count(ticket, 1);
			boolean never = !canFinish(ticket, this.ledger.limit()) || (!ticket.isRun && ticket.bytes > largestEver);
			(never ? impossible : possible).add(ticket);
			if (!never && !canFinish(ticket, this.ledger.capacity())) {
				this.hopeless.add(ticket);
			}
			count(ticket, -1);
		}
		possible
			.sort(Comparator.<Ticket>comparingLong((ticket) -> ticket.bytes).thenComparing((ticket) -> ticket.arrival));
		List<Ticket> victims = choose(possible, impossible.isEmpty() ? largestNow : Long.MAX_VALUE, possible.size());
		// The last one chosen ended the deadlock, and may do so without earlier ones.
		for (int i = victims.size() - 2; i >= 0; i--) {
			List<Ticket> rest = new ArrayList<>(possible);
			Ticket spared = victims.remove(i);
			rest.removeAll(new HashSet<>(victims));
			if (!choose(rest, Long.MAX_VALUE, 1).isEmpty()) {
				victims.add(i, spared);
			}
		}
		victims.addAll(0, impossible);
		return victims;
	}

	/** Fails one ticket after another, up to so many, while the rest are stuck. */
	private List<Ticket> choose(List<Ticket> tickets, long largestNow, int most) {
		List<Ticket> victims = new ArrayList<>();
		Set<Ticket> rest = new LinkedHashSet<>(tickets);
		rest.forEach((ticket) -> count(ticket, 1));
		// With nothing else left to close, what the heap cannot place now it never will.
		long largest = (this.ledger.used.total <= this.stuck.total) ? largestNow : Long.MAX_VALUE;
		while (victims.size() < most && !finishAll(rest, largest)) {
			Ticket victim = Collections.max(rest,
					Comparator.comparingInt(this::blameOf).thenComparingLong((ticket) -> ticket.arrival));
			victims.add(victim);
			rest.remove(victim);
			count(victim, -1);
			largest = Long.MAX_VALUE;
		}
		rest.forEach((ticket) -> count(ticket, -1));
		return victims;
	}

	/**
	 * Takes out those that can finish, and returns whether only the hopeless are left.
	 * {@code rest} has the smallest first.
	 */
	private boolean finishAll(Set<Ticket> rest, long largestAtFirst) {
		int atFirst = rest.size();
		for (int before = -1; before != rest.size() && !this.hopeless.containsAll(rest);) {
			before = rest.size();
			for (Ticket ticket : List.copyOf(rest)) {
				if (canFinish(ticket, this.ledger.capacity())
						&& (rest.size() < atFirst || ticket.placedBytes() <= largestAtFirst)) {
					rest.remove(ticket);
					count(ticket, -1);
				}
			}
		}
		return this.hopeless.containsAll(rest);
	}

	private boolean canFinish(Ticket ticket, long capacity) {
		return (ticket.lanes == null || !isStuck(ticket.lanes, ticket.lanes.open))
				&& ticket.groupThat((group) -> isStuck(group, 1)) == null
				&& this.ledger.fits(demandOf(ticket), stuckBeside(ticket), capacity);
	}

	private boolean isStuck(Object gate, int places) {
		return this.stuckPlaces.getOrDefault(gate, 0) >= places;
	}

	/** A group that somebody holds is on the card, and need not be paid for again. */
	private ByAccount demandOf(Ticket ticket) {
		return ticket.whole((group) -> this.sizes.containsKey(group) ? 0 : group.heldBytes());
	}

	/**
	 * Such a group stays for a ticket that wants it, even after its holders have
	 * finished. So one ticket's end never makes another's harder, and any order of them
	 * will do.
	 */
	private Usage stuckBeside(Ticket ticket) {
		Usage usage = ticket.groups.isEmpty() ? this.stuck : this.stuck.fork();
		for (Spillable group : ticket.groups) {
			if (this.sizes.containsKey(group) && this.keepers.getOrDefault(group, 0) == 0) {
				usage.add(group.account(), group.heldBytes());
			}
		}
		return usage;
	}

	/**
	 * A hopeless ticket pays first, then a tenant that its own limit holds up, and one
	 * within its guarantee last.
	 */
	private int blameOf(Ticket ticket) {
		if (this.hopeless.contains(ticket)) {
			return 3;
		}
		return (demandOf(ticket).overOwnLimit(stuckBeside(ticket)) != null) ? 2
				: (ticket.account.sharedPart(this.stuck.of(ticket.account)) > 0) ? 1 : 0;
	}

	/** Counts what a ticket holds as stuck, or no longer. */
	private void count(Ticket ticket, int sign) {
		for (Holding holding : Objects.requireNonNull(this.holdings.get(ticket))) {
			if (this.keepers.merge(holding.owner(), sign, Integer::sum) == Math.max(0, sign)) {
				this.stuck.add(holding.account(), sign * this.sizes.getOrDefault(holding.owner(), 0L));
				Object gate = holding.gate();
				if (gate != null) {
					this.stuckPlaces.merge(gate, sign, Integer::sum);
				}
			}
		}
	}

}
