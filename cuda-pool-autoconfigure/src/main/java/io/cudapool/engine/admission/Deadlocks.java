package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;

import org.jspecify.annotations.Nullable;

/**
 * Finds the holders to fail so that the others can go on. Like the {@link Policy}, it has
 * no threads or clock.
 * <p>
 * Memory, or a place in a {@link Gate}, is <i>stuck</i> while it is long-lived or held by
 * a claim that waits. Anything else is taken to come back in time, and a claim that can
 * do without what is stuck to finish and give back what it holds. When no claim that is
 * left can, one is failed: one that could not finish even alone, or else the last to come
 * among those whose memory the others lack. A victim is spared again if the failure of
 * the others is enough. Nobody fails while all that are left only wait for another
 * process to give way.
 */
final class Deadlocks {

	private final Ledger ledger;

	private final Map<Claim, List<Holding>> holdings;

	private final Usage stuck;

	/** The owners of all the holdings. */
	private final Set<Object> owners = new HashSet<>();

	/** By owner, the holdings of the claims that have not finished. */
	private final Map<Object, Share> shares = new HashMap<>();

	private final Map<Gate, Integer> stuckPlaces = new HashMap<>();

	/** The claims that could not finish even alone, until another process gives way. */
	private final Set<Claim> hopeless = new HashSet<>();

	/** Starts from each waiting holder's claim, with what it holds. */
	Deadlocks(Ledger ledger, Map<Claim, List<Holding>> holdings) {
		this.ledger = ledger;
		this.holdings = holdings;
		this.stuck = ledger.longLived.fork();
		holdings.values().forEach((held) -> held.forEach((holding) -> this.owners.add(holding.owner())));
	}

	/**
	 * The claims to fail, if any. Call it once.
	 * @param largestNow the most that the heap may find at present
	 * @param largestEver the largest block that it could have beside the long-lived ones
	 */
	List<Claim> findVictims(long largestNow, long largestEver) {
		List<Claim> impossible = new ArrayList<>();
		List<Claim> possible = new ArrayList<>();
		for (Claim claim : this.holdings.keySet()) {
			count(claim, 1);
			boolean never = !canFinish(claim, this.ledger.limit()) || (claim.isPlaced() && claim.bytes > largestEver);
			(never ? impossible : possible).add(claim);
			if (!never && !canFinish(claim, this.ledger.capacity())) {
				this.hopeless.add(claim);
			}
			count(claim, -1);
		}
		possible.sort(Comparator.<Claim>comparingLong((claim) -> claim.bytes).thenComparing((claim) -> claim.arrival));
		List<Claim> victims = choose(possible, impossible.isEmpty() ? largestNow : Long.MAX_VALUE);
		// The last one chosen ended the deadlock, and may do so without earlier ones.
		for (int i = victims.size() - 2; i >= 0; i--) {
			Set<Claim> rest = new LinkedHashSet<>(possible);
			Claim spared = victims.remove(i);
			victims.forEach(rest::remove);
			if (!canEnd(rest)) {
				victims.add(i, spared);
			}
		}
		victims.addAll(0, impossible);
		return victims;
	}

	/** Fails one claim after another, for as long as the rest are stuck. */
	private List<Claim> choose(List<Claim> claims, long largestNow) {
		List<Claim> victims = new ArrayList<>();
		Set<Claim> rest = new LinkedHashSet<>(claims);
		rest.forEach((claim) -> count(claim, 1));
		// With nothing else left to close, what the heap cannot place now it never will.
		long largest = (this.ledger.used.total <= this.stuck.total) ? largestNow : Long.MAX_VALUE;
		while (!finishAll(rest, largest)) {
			Claim victim = Collections.max(rest,
					Comparator.comparingInt(this::blameOf).thenComparingLong((claim) -> claim.arrival));
			victims.add(victim);
			rest.remove(victim);
			count(victim, -1);
			largest = Long.MAX_VALUE;
		}
		rest.forEach((claim) -> count(claim, -1));
		return victims;
	}

	private boolean canEnd(Set<Claim> rest) {
		rest.forEach((claim) -> count(claim, 1));
		boolean ends = finishAll(rest, Long.MAX_VALUE);
		rest.forEach((claim) -> count(claim, -1));
		return ends;
	}

	/**
	 * Takes out those that can finish, and returns whether only the hopeless are left.
	 */
	private boolean finishAll(Set<Claim> rest, long largestAtFirst) {
		for (long largest = largestAtFirst; !this.hopeless.containsAll(rest); largest = Long.MAX_VALUE) {
			if (!finishSome(rest, largest)) {
				return false;
			}
		}
		return true;
	}

	/** {@code rest} has the smallest first. */
	private boolean finishSome(Set<Claim> rest, long largest) {
		int before = rest.size();
		for (Iterator<Claim> claims = rest.iterator(); claims.hasNext();) {
			Claim claim = claims.next();
			if (canFinish(claim, this.ledger.capacity()) && (rest.size() < before || claim.placedBytes() <= largest)) {
				claims.remove();
				count(claim, -1);
			}
		}
		return rest.size() < before;
	}

	private boolean canFinish(Claim claim, long capacity) {
		return !isStuck(claim.lanes) && claim.groupThat(this::isStuck) == null
				&& this.ledger.fits(demandOf(claim), stuckBeside(claim), capacity);
	}

	private boolean isStuck(@Nullable Gate gate) {
		return gate != null && this.stuckPlaces.getOrDefault(gate, 0) >= gate.width();
	}

	/** A group that somebody holds is on the card, and need not be paid for again. */
	private Demand demandOf(Claim claim) {
		return claim.whole((group) -> this.owners.contains(group) ? 0 : group.heldBytes());
	}

	/**
	 * Such a group stays for a claim that wants it, even after its holders have finished.
	 * So one claim's end never makes another's harder, and any order of them will do.
	 */
	private Usage stuckBeside(Claim claim) {
		Usage usage = claim.groups.isEmpty() ? this.stuck : this.stuck.fork();
		for (Spillable group : claim.groups) {
			if (this.owners.contains(group) && !this.shares.containsKey(group)) {
				usage.add(group.account(), group.heldBytes());
			}
		}
		return usage;
	}

	/**
	 * A hopeless claim pays first, then a tenant that its own limit holds up, and one
	 * within its guarantee last.
	 */
	private int blameOf(Claim claim) {
		if (this.hopeless.contains(claim)) {
			return 3;
		}
		return (demandOf(claim).overOwnLimit(stuckBeside(claim)) != null) ? 2
				: (claim.account.sharedPart(this.stuck.of(claim.account)) > 0) ? 1 : 0;
	}

	/** Counts what a claim holds as stuck, or no longer. */
	private void count(Claim claim, int sign) {
		for (Holding holding : Objects.requireNonNull(this.holdings.get(claim))) {
			Share share = this.shares.computeIfAbsent(holding.owner(),
					// A reload function may wait with holdings of another device.
					(owner) -> new Share((holding.account().ledger == this.ledger) ? holding.heldBytes() : 0));
			share.claims += sign;
			if (share.claims == Math.max(0, sign)) {
				this.stuck.add(holding.account(), sign * share.bytes);
				Gate gate = holding.gate();
				if (gate != null) {
					this.stuckPlaces.merge(gate, sign, Integer::sum);
				}
			}
			if (share.claims == 0) {
				this.shares.remove(holding.owner());
			}
		}
	}

	/** A holding's bytes, and how many unfinished claims keep them. */
	private static final class Share {

		private final long bytes;

		private int claims;

		Share(long bytes) {
			this.bytes = bytes;
		}

	}

}
