package io.cudapool.engine.admission;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Stream;

import org.jspecify.annotations.Nullable;

/**
 * Finds the holders to fail so that the others can go on. Like the {@link Policy}, it has
 * no threads or clock.
 * <p>
 * Memory is <i>stuck</i> while it is long-lived or held by a claim that waits. Any other
 * buffer is taken to close in time, and a claim that fits beside the stuck memory to
 * finish and give back what it holds. When no claim that is left fits, one is failed: one
 * that could not fit even alone, or else the last to come among those whose memory the
 * others lack.
 * <p>
 * A claim's <i>followers</i> ask for nothing, but keep their memory until it has
 * finished. They came after it, so they fail before it does, from the last.
 */
final class Deadlocks {

	private static final Comparator<Claim> BY_ARRIVAL = Comparator.comparingLong(Claim::arrival);

	private final Ledger ledger;

	private final Map<Claim, List<Holding>> holdings;

	private final Map<Claim, Deque<Claim>> followers = new HashMap<>();

	/** The followers that were passed over, since their memory would not help. */
	private final Map<Claim, List<Claim>> spared = new HashMap<>();

	private final Set<Claim> deadlocked = new HashSet<>();

	private final Map<Object, Share> shares = new HashMap<>();

	private final Map<Account, Long> heldByAccount = new HashMap<>();

	private final Map<Account, Rest> rests = new HashMap<>();

	private long stuck;

	private long sharedStuck;

	private @Nullable Claim firstToFinish;

	/**
	 * Starts from each waiting holder's claim, with what it holds.
	 * @param followers those of the claims that follow another, in order of arrival
	 */
	Deadlocks(Ledger ledger, Map<Claim, List<Holding>> holdings, Map<Claim, List<Claim>> followers) {
		this.ledger = ledger;
		this.holdings = holdings;
		this.stuck = ledger.longLived();
		this.sharedStuck = ledger.sharedLongLived();
		Set<Claim> following = new HashSet<>();
		followers.forEach((claim, line) -> {
			this.followers.put(claim, new ArrayDeque<>(line));
			following.addAll(line);
		});
		holdings.forEach((claim, held) -> {
			held.forEach((holding) -> this.shares.computeIfAbsent(holding.owner(),
					(owner) -> new Share(holding.account(), holding.heldBytes())).claims++);
			if (!following.contains(claim)) {
				Rest rest = this.rests.computeIfAbsent(claim.account(), (account) -> new Rest());
				rest.bySize.add(claim);
				rest.byArrival.add(claim);
			}
		});
	}

	/**
	 * The claims to fail, if any. Call it once.
	 * @param largestNow the largest block that the heap may have at present
	 * @param largestEver the largest that it could have beside the long-lived ones
	 */
	List<Claim> findVictims(long largestNow, long largestEver) {
		return findVictims(largestNow, largestEver, false);
	}

	/** The claims to fail when none can be served, whatever their sizes say. */
	List<Claim> findVictimsRegardless() {
		return findVictims(-1, Long.MAX_VALUE, true);
	}

	private List<Claim> findVictims(long largestNow, long largestEver, boolean proven) {
		List<Claim> victims = new ArrayList<>(
				unfinished().filter((claim) -> !fitsAlone(claim, largestEver)).sorted(BY_ARRIVAL).toList());
		this.shares.values().forEach((share) -> count(share.account, share.bytes));
		victims.forEach(this::finish);
		// With nothing else left to close, what the heap cannot place now it never will.
		long largest = (proven || this.ledger.used() <= this.stuck) ? largestNow : Long.MAX_VALUE;
		while (!this.rests.isEmpty()) {
			Claim next = anyThatFits(largest);
			if (next != null) {
				this.firstToFinish = (this.firstToFinish != null) ? this.firstToFinish : next;
				finish(next);
			}
			else {
				if (this.deadlocked.isEmpty()) {
					unfinished().forEach(this.deadlocked::add);
				}
				failFor(chooseVictim(), victims);
			}
			largest = Long.MAX_VALUE;
		}
		return victims;
	}

	/** The claims that were found to wait for each other, without their followers. */
	Set<Claim> deadlocked() {
		return this.deadlocked;
	}

	@Nullable Claim firstToFinish() {
		return this.firstToFinish;
	}

	private Stream<Claim> unfinished() {
		return this.rests.values().stream().flatMap((rest) -> rest.byArrival.stream());
	}

	/** Fails a claim's last follower whose memory it lacks, or else the claim. */
	private void failFor(Claim claim, List<Claim> victims) {
		Deque<Claim> line = this.followers.getOrDefault(claim, new ArrayDeque<>());
		for (Claim last = line.pollLast(); last != null; last = line.pollLast()) {
			if (heldBy(last).stream().anyMatch((holding) -> competes(holding.account(), claim))) {
				victims.add(last);
				release(last);
				return;
			}
			this.spared.computeIfAbsent(claim, (first) -> new ArrayList<>()).add(last);
		}
		// Failing one that holds nothing would free nothing.
		if (!heldBy(claim).isEmpty()) {
			victims.add(claim);
		}
		finish(claim);
	}

	/** Whether a claim could use what an account gave back. */
	private boolean competes(Account holder, Claim claim) {
		Account account = claim.account();
		return holder.equals(account)
				|| (claim.size() <= account.limit - stuckOf(account) && holder.sharedPart(stuckOf(holder)) > 0);
	}

	private boolean fitsAlone(Claim claim, long largestEver) {
		List<Holding> own = heldBy(claim);
		own.forEach((holding) -> count(holding.account(), shareOf(holding).bytes));
		boolean fits = claim.size() <= Math.min(largestEver, room(claim.account()));
		own.forEach((holding) -> count(holding.account(), -shareOf(holding).bytes));
		return fits;
	}

	private @Nullable Claim anyThatFits(long largest) {
		for (Rest rest : this.rests.values()) {
			Claim smallest = rest.bySize.first();
			if (smallest.size() <= Math.min(largest, room(smallest.account()))) {
				return smallest;
			}
		}
		return null;
	}

	/**
	 * A tenant that its own limit holds up pays first, and one within its guarantee last.
	 */
	private Claim chooseVictim() {
		Comparator<Rest> blame = Comparator.comparingInt((rest) -> {
			Claim smallest = rest.bySize.first();
			Account account = smallest.account();
			return (smallest.size() > account.limit - stuckOf(account)) ? 2
					: (account.sharedPart(stuckOf(account)) > 0) ? 1 : 0;
		});
		return Collections.max(this.rests.values(),
				blame.thenComparing((rest) -> rest.byArrival.last(), BY_ARRIVAL)).byArrival
			.last();
	}

	private void finish(Claim claim) {
		Rest rest = Objects.requireNonNull(this.rests.get(claim.account()));
		rest.bySize.remove(claim);
		rest.byArrival.remove(claim);
		if (rest.bySize.isEmpty()) {
			this.rests.remove(claim.account());
		}
		release(claim);
		this.spared.getOrDefault(claim, List.of()).forEach(this::release);
		Deque<Claim> line = this.followers.get(claim);
		if (line != null) {
			line.forEach(this::release);
		}
	}

	private List<Holding> heldBy(Claim claim) {
		return this.holdings.getOrDefault(claim, List.of());
	}

	private void release(Claim claim) {
		for (Holding holding : heldBy(claim)) {
			Share share = shareOf(holding);
			if (--share.claims == 0) {
				count(holding.account(), -share.bytes);
			}
		}
	}

	private void count(Account account, long bytes) {
		long before = stuckOf(account);
		this.heldByAccount.merge(account, bytes, Long::sum);
		this.stuck += bytes;
		this.sharedStuck += account.sharedPart(before + bytes) - account.sharedPart(before);
	}

	private long room(Account account) {
		return this.ledger.room(account, stuckOf(account), this.stuck, this.sharedStuck);
	}

	private long stuckOf(Account account) {
		return account.longLived + this.heldByAccount.getOrDefault(account, 0L);
	}

	private Share shareOf(Holding holding) {
		return Objects.requireNonNull(this.shares.get(holding.owner()));
	}

	/** A holding's bytes, and how many unfinished claims keep them. */
	private static final class Share {

		private final Account account;

		private final long bytes;

		private int claims;

		Share(Account account, long bytes) {
			this.account = account;
			this.bytes = bytes;
		}

	}

	/** One account's unfinished claims. */
	private static final class Rest {

		private final NavigableSet<Claim> bySize = new TreeSet<>(
				Comparator.comparingLong(Claim::size).thenComparing(BY_ARRIVAL));

		private final NavigableSet<Claim> byArrival = new TreeSet<>(BY_ARRIVAL);

	}

}
