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

import io.cudapool.engine.admission.Claim.Rank;
import org.jspecify.annotations.Nullable;

/**
 * Whose turn it is. It has no threads, locks, clock or driver, and goes by the
 * {@link Ledger} alone.
 * <p>
 * A claim that waits for a lane, or for a group that another is bringing back, takes no
 * part until then. Any other is <i>hopeful</i> if it could be served were every
 * short-lived buffer closed, and no limit but its own account's holds it up.
 * <ol>
 * <li>Holders that fit are served first, in order of arrival.
 * <li>Then newcomers. An account's <i>head</i> is its first hopeful holder, or else its
 * first hopeful newcomer. It <i>blocks</i> that account's later newcomers. It blocks
 * those of other accounts too, unless its own limit holds it up or they are within their
 * guarantees. While memory is leaving that makes room for all, only a head that its own
 * limit holds up still blocks.
 * <li>Then the unqueued claims that fit.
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

	/** The claims that lack no lane. */
	private int contenders;

	/** No less than all the claims could take. */
	private long claimed;

	private final Map<Claim, Long> sizes = new HashMap<>();

	Policy(Ledger ledger) {
		this.ledger = ledger;
	}

	/** Returns whether it is new. If not, its groups may have moved. */
	boolean add(Claim claim) {
		if (this.sizes.containsKey(claim)) {
			wake(claim.account);
			return false;
		}
		long size = claim.mostBytes();
		this.sizes.put(claim, size);
		this.lines.computeIfAbsent(claim.account, Line::new).add(claim);
		count(claim, 1, size);
		return true;
	}

	/** Returns whether it was there. */
	boolean remove(Claim claim) {
		Long size = this.sizes.remove(claim);
		if (size != null) {
			Objects.requireNonNull(this.lines.get(claim.account)).remove(claim);
			count(claim, -1, -size);
			// If it was granted, those who want its groups now wait for their return.
			claim.groups.forEach((group) -> wake(group.account()));
		}
		return size != null;
	}

	private void count(Claim claim, int change, long bytes) {
		Lanes lanes = claim.lanes;
		this.claimed += bytes;
		this.contenders += (lanes == null || lanes.hasFree()) ? change : 0;
		if (lanes != null) {
			lanes.claims += change;
			lanes.account = (change > 0) ? claim.account : lanes.account;
		}
		wake(claim.account);
	}

	/** Changes how many of a model's lanes are busy, and how many it has. */
	void change(Lanes lanes, int busy, int open) {
		this.contenders -= lanes.hasFree() ? lanes.claims : 0;
		lanes.change(busy, open);
		this.contenders += lanes.hasFree() ? lanes.claims : 0;
		if (lanes.account != null) {
			wake(lanes.account);
		}
	}

	/** Whether anybody waits for more than a lane. */
	boolean isContended() {
		return this.contenders > 0;
	}

	/** Must follow any change that may help an account's claims in particular. */
	void wake(Account account) {
		Line line = this.lines.get(account);
		if (line == null) {
			return;
		}
		this.asleep.remove(account);
		this.overtaking.remove(line);
		this.ordered.remove(line.earliest, line);
		Claim first = line.first(Rank.NEWCOMER);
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
	 * The claim to serve now, if any.
	 * @param largestNow the most that the heap may find at present
	 * @param largestEver the largest block that it could have beside the long-lived ones
	 * @param leaving the used bytes that are being moved off the device
	 */
	@Nullable Claim next(long largestNow, long largestEver, long leaving) {
		boolean roomForAll = leaving > 0 && this.claimed <= this.ledger.capacity() - this.ledger.used.total + leaving;
		Predicate<Claim> fits = (claim) -> fits(claim, largestNow);
		Claim holder = null;
		Claim unqueued = null;
		Claim guaranteed = null;
		Claim shared = null;
		long blockedFrom = NEVER;
		for (Line line : linesInPlay(largestEver, roomForAll, fits)) {
			long room = this.ledger.room(line.account, this.ledger.used);
			holder = Line.earlier(holder, line.first(Rank.HOLDER, room, NEVER, fits));
			unqueued = Line.earlier(unqueued, line.first(Rank.UNQUEUED, room, NEVER, fits));
			Claim head = blocker(line, largestEver, roomForAll);
			long last = lastUnblocked(head);
			blockedFrom = blocksOthers(head) ? Math.min(blockedFrom, last) : blockedFrom;
			shared = Line.earlier(shared, line.first(Rank.NEWCOMER, room, last, fits));
			long unused = line.account.guaranteed - line.account.used;
			if (unused > 0) {
				guaranteed = Line.earlier(guaranteed, line.first(Rank.NEWCOMER, Math.min(room, unused), last,
						fits.and((claim) -> claim.missing().sharedPart(this.ledger.used) == 0)));
			}
		}
		Claim newcomer = Line.earlier(guaranteed, (shared != null && shared.arrival <= blockedFrom) ? shared : null);
		return (holder != null) ? holder : (newcomer != null) ? newcomer : unqueued;
	}

	/**
	 * The newcomers that more memory would help next, in order of arrival: the first and
	 * the head of each line that is not blocked. It ends a pass, and sends lines to
	 * sleep.
	 */
	List<Claim> fronts(long largestEver) {
		List<Claim> fronts = new ArrayList<>();
		for (Line line : linesInPlay(largestEver, false, (any) -> false)) {
			Claim first = line.first(Rank.NEWCOMER, NEVER, NEVER, (claim) -> !claim.isAtGate());
			Claim head = head(line, largestEver);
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
		fronts.sort(Comparator.comparingLong((claim) -> claim.arrival));
		return fronts;
	}

	/**
	 * Whether its own limit holds a claim up until its account is woken. Nothing wakes it
	 * for what others' runs, a run's credit or another account's group do to its demand.
	 */
	private boolean staysAtOwnLimit(Claim claim) {
		return claim.leastCost() == claim.bytes && claim.groupThat((group) -> group.account() != claim.account) == null
				&& claim.whole(Spillable::missingBytes).overOwnLimit(this.ledger.used) != null;
	}

	/**
	 * Those that may overtake, and the others up to a claim that no later one can pass:
	 * one that blocks them all, or that fits and is not blocked.
	 */
	private List<Line> linesInPlay(long largestEver, boolean roomForAll, Predicate<Claim> fits) {
		wakeIfSqueezed(largestEver);
		List<Line> inPlay = new ArrayList<>(this.overtaking);
		long last = NEVER;
		for (Line line : this.ordered.values()) {
			if (line.earliest > last) {
				break;
			}
			inPlay.add(line);
			Claim head = blocker(line, largestEver, roomForAll);
			Claim bar = roomForAll ? line.first(Rank.NEWCOMER, this.ledger.room(line.account, this.ledger.used),
					lastUnblocked(head), fits) : blocksOthers(head) ? head : null;
			last = (bar != null) ? Math.min(last, bar.arrival) : last;
		}
		return inPlay;
	}

	/** A line's head, if that blocks anybody. */
	private @Nullable Claim blocker(Line line, long largestEver, boolean roomForAll) {
		Claim head = head(line, largestEver);
		return (roomForAll && blocksOthers(head)) ? null : head;
	}

	/** The last arrival of a newcomer that a head does not block. */
	private static long lastUnblocked(@Nullable Claim head) {
		return (head == null) ? NEVER : (head.rank == Rank.HOLDER) ? Long.MIN_VALUE : head.arrival;
	}

	private boolean fits(Claim claim, long largestNow) {
		return claim.groupThat((group) -> group.isLeaving() || group.isReturning()) == null
				&& this.ledger.fits(claim.missing(), this.ledger.used)
				&& (largestNow == NEVER || claim.placedBytes() <= largestNow);
	}

	private boolean blocksOthers(@Nullable Claim head) {
		return head != null && head.missing().overOwnLimit(this.ledger.used) == null;
	}

	private @Nullable Claim head(Line line, long largestEver) {
		long hope = this.ledger.room(line.account, this.ledger.longLived);
		Predicate<Claim> hopeful = (claim) -> isHopeful(claim, largestEver);
		Claim holder = line.first(Rank.HOLDER, hope, NEVER, hopeful);
		return (holder != null) ? holder : line.first(Rank.NEWCOMER, hope, NEVER, hopeful);
	}

	private boolean isHopeful(Claim claim, long largestEver) {
		return !claim.isAtGate() && (!claim.isPlaced() || claim.bytes <= largestEver)
				&& this.ledger.fits(claim.whole(Spillable::heldBytes), this.ledger.longLived)
				&& claim.groupThat((group) -> group.account() != claim.account && group.missingBytes() > 0
						&& claim.missing().of(group.account()) > group.account().limit - group.account().used) == null;
	}

}
