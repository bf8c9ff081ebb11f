package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.TimeUnit;

import io.cudapool.engine.admission.Claim.Rank;
import org.jspecify.annotations.Nullable;

/**
 * One review's look for {@link Deadlocks} among the waiters, and its choice of who loses.
 * <p>
 * A {@link Job} that loses frees only its pieces, and asks again. That ends no deadlock
 * over what callers keep. So when such memory is in one, it looks a second time, as if
 * each job had freed its pieces and asked for its whole need. Whoever loses then has lost
 * for good. If nobody does, the jobs begin again, but for one claim that can then finish.
 * Should the heap have no place for that one even so, somebody loses for good after all.
 */
final class Losers {

	/**
	 * A deadlock's victim gets this long for hooks, or another thread, to free memory.
	 */
	static final long GRACE_NANOS = TimeUnit.MILLISECONDS.toNanos(750);

	/** More than one, since a job that begins again may take back what it gave. */
	private static final int MOST_SPARINGS = 4;

	private final Ledger ledger;

	private final Map<Claim, List<Holding>> holdings = new HashMap<>();

	/** For each job's claim, a claim for each caller behind it that keeps memory. */
	private final Map<Claim, List<Claim>> followers = new HashMap<>();

	/** What the caller of each job's claim keeps. */
	private final Map<Claim, List<Holding>> kept = new HashMap<>();

	private final Map<Claim, Waiter<?>> waiters = new HashMap<>();

	/** The job of each follower, whose waiter is the one ahead of it. */
	private final Map<Claim, Job> inLine = new HashMap<>();

	/** The waiter for which the losers are to begin again, if any. */
	private @Nullable Waiter<?> spared;

	Losers(Ledger ledger, Iterable<Waiter<?>> waiters) {
		this.ledger = ledger;
		for (Waiter<?> waiter : waiters) {
			if (!waiter.isPasser() && !waiter.hasEnded() && waiter.timeoutNanos > 0) {
				add(waiter);
			}
		}
	}

	private void add(Waiter<?> waiter) {
		Claim claim = waiter.claim;
		Job job = waiter.job;
		long age = (job != null) ? job.age() : waiter.age();
		List<Holding> held = stuck(waiter.request.holdings(), age);
		if (job != null) {
			this.kept.put(claim, stuck(job.kept, age));
			job.need = Math.max(job.need, piecesOf(claim, held) + claim.size());
			job.keepersBehind().forEach((follower) -> follow(waiter, follower));
		}
		if (!held.isEmpty() || this.followers.containsKey(claim)) {
			this.holdings.put(claim, held);
			this.waiters.put(claim, waiter);
		}
	}

	private void follow(Waiter<?> ahead, Job job) {
		List<Holding> held = stuck(job.kept, job.age());
		if (!held.isEmpty()) {
			Claim claim = new Claim(job.account(), 0, Rank.HOLDER, -1 - this.inLine.size());
			this.holdings.put(claim, held);
			this.waiters.put(claim, ahead);
			this.inLine.put(claim, job);
			this.followers.computeIfAbsent(ahead.claim, (first) -> new ArrayList<>()).add(claim);
		}
	}

	private static List<Holding> stuck(List<Holding> holdings, long age) {
		return holdings.stream()
			.filter((holding) -> (age > GRACE_NANOS || !holding.isPresumed()) && holding.heldBytes() > 0)
			.toList();
	}

	/** The bytes that a job's claim would give back by beginning again. */
	private long piecesOf(Claim claim, List<Holding> held) {
		List<Holding> staying = this.kept.getOrDefault(claim, held);
		return held.stream()
			.filter((holding) -> staying.stream().noneMatch((other) -> other.owner().equals(holding.owner())))
			.mapToLong(Holding::heldBytes)
			.sum();
	}

	/** The parameters are those of {@link Deadlocks#findVictims}. */
	List<Loser> find(long largestNow, long largestEver) {
		Deadlocks deadlocks = new Deadlocks(this.ledger, this.holdings, this.followers);
		List<Claim> victims = deadlocks.findVictims(largestNow, largestEver);
		Set<Claim> deadlocked = deadlocks.deadlocked();
		if (deadlocked.stream().anyMatch(this::keepsForCallers)) {
			List<Loser> losers = findAfresh(deadlocked);
			if (!losers.isEmpty()) {
				return losers;
			}
		}
		return victims.stream().map((claim) -> loser(claim, keepsForItsCaller(claim))).toList();
	}

	private boolean keepsForItsCaller(Claim claim) {
		return !this.kept.getOrDefault(claim, List.of()).isEmpty();
	}

	private boolean keepsForCallers(Claim claim) {
		return keepsForItsCaller(claim) || this.followers.containsKey(claim);
	}

	private List<Loser> findAfresh(Set<Claim> deadlocked) {
		Map<Claim, List<Holding>> staying = new HashMap<>();
		Map<Claim, List<Claim>> behind = new HashMap<>();
		Map<Claim, Claim> originals = new HashMap<>();
		for (Claim claim : deadlocked) {
			Job job = waiterOf(claim).job;
			if (job == null || keepsForCallers(claim)) {
				Claim whole = (job != null) ? new Claim(claim.account(), job.need, claim.rank(), claim.arrival())
						: claim;
				originals.put(whole, claim);
				staying.put(whole, this.kept.getOrDefault(claim, heldBy(claim)));
				behind.put(whole, this.followers.getOrDefault(claim, List.of()));
				this.followers.getOrDefault(claim, List.of()).forEach((one) -> staying.put(one, heldBy(one)));
			}
		}
		Deadlocks afresh = new Deadlocks(this.ledger, staying, behind);
		List<Claim> victims = afresh.findVictims(Long.MAX_VALUE, Long.MAX_VALUE);
		Claim first = originals.get(afresh.firstToFinish());
		Map<Claim, Loser> losers = new LinkedHashMap<>();
		if (victims.isEmpty() && first != null) {
			this.spared = waiterOf(first);
			deadlocked.stream()
				.filter((claim) -> !claim.equals(first) && piecesOf(claim, heldBy(claim)) > 0)
				.forEach((claim) -> losers.put(claim, loser(claim, false)));
			if (losers.isEmpty() || this.spared.timesSpared >= MOST_SPARINGS) {
				victims = new Deadlocks(this.ledger, staying, behind).findVictimsRegardless();
			}
		}
		victims.stream()
			.map((claim) -> originals.getOrDefault(claim, claim))
			.forEach((claim) -> losers.put(claim, loser(claim, keepsForItsCaller(claim))));
		return List.copyOf(losers.values());
	}

	/** Notes that those found have been failed. */
	void noteFailed() {
		if (this.spared != null) {
			this.spared.timesSpared++;
		}
	}

	private Loser loser(Claim claim, boolean forGood) {
		return new Loser(waiterOf(claim), this.inLine.get(claim), forGood);
	}

	private List<Holding> heldBy(Claim claim) {
		return Objects.requireNonNull(this.holdings.get(claim));
	}

	private Waiter<?> waiterOf(Claim claim) {
		return Objects.requireNonNull(this.waiters.get(claim));
	}

	/**
	 * A waiter to fail, or a job behind it.
	 *
	 * @param behind the job to fail so that the waiter can go on; null for the waiter
	 * @param forGood whether the waiter's own job must not begin again
	 */
	record Loser(Waiter<?> waiter, @Nullable Job behind, boolean forGood) {

	}

}
