package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

import io.cudapool.engine.admission.Claim.Rank;
import org.jspecify.annotations.Nullable;

/**
 * Whose turn it is. It has no threads, locks, clock or driver, and goes by the
 * {@link Ledger} alone.
 * <p>
 * A claim is <i>hopeful</i> if it could be served were every short-lived buffer closed.
 * <ol>
 * <li>Holders that fit are served first, in order of arrival.
 * <li>Then newcomers. A hopeful holder or earlier newcomer <i>blocks</i> a newcomer of
 * its own account. It blocks one of another account too, unless its own limit holds it up
 * or that newcomer is within its guarantee. Only the first hopeful claim of an account
 * blocks other accounts. Nobody blocks while memory is leaving that makes room for all.
 * <li>Then passers that fit.
 * </ol>
 * Each answer looks once at each account that has claims, however many it has.
 */
final class Policy {

	private final Ledger ledger;

	private final Map<Account, Line> lines = new LinkedHashMap<>();

	private long claimed;

	Policy(Ledger ledger) {
		this.ledger = ledger;
	}

	void add(Claim claim) {
		this.claimed += claim.size();
		this.lines.computeIfAbsent(claim.account(), Line::new).queue(claim.rank()).add(claim);
	}

	void remove(Claim claim) {
		Line line = this.lines.get(claim.account());
		if (line != null) {
			this.claimed -= claim.size();
			line.queue(claim.rank()).remove(claim);
			if (line.holders.isEmpty() && line.newcomers.isEmpty() && line.passers.isEmpty()) {
				this.lines.remove(claim.account());
			}
		}
	}

	/**
	 * The claim to serve now, if any.
	 * @param largestNow the largest block that the heap may have at present
	 * @param largestEver the largest that it could have beside the long-lived ones
	 * @param leaving the used bytes that are being moved off the device
	 */
	@Nullable Claim next(long largestNow, long largestEver, long leaving) {
		boolean roomForAll = leaving > 0 && this.claimed <= this.ledger.capacity() - this.ledger.used() + leaving;
		Claim holder = null;
		Claim passer = null;
		Claim guaranteed = null;
		Claim shared = null;
		long blockedFrom = Long.MAX_VALUE;
		for (Line line : this.lines.values()) {
			Account account = line.account;
			long fits = Math.min(largestNow, this.ledger.roomNow(account));
			holder = earlier(holder, line.holders.firstAtMost(fits));
			passer = earlier(passer, line.passers.firstAtMost(fits));
			Claim head = roomForAll ? null : head(line, largestEver);
			long ownBlockedFrom = (head == null) ? Long.MAX_VALUE
					: (head.rank() == Rank.HOLDER) ? Long.MIN_VALUE : head.arrival();
			if (head != null && !account.isOverOwnLimit(head.size())) {
				blockedFrom = Math.min(blockedFrom, ownBlockedFrom);
			}
			shared = earlier(shared, upTo(ownBlockedFrom, line.newcomers.firstAtMost(fits)));
			guaranteed = earlier(guaranteed, upTo(ownBlockedFrom,
					line.newcomers.firstAtMost(Math.min(fits, account.guaranteed - account.used))));
		}
		Claim newcomer = earlier(guaranteed, upTo(blockedFrom, shared));
		return (holder != null) ? holder : (newcomer != null) ? newcomer : passer;
	}

	/**
	 * The queued claims that more memory would help next: in each account, the first and
	 * the first hopeful one.
	 */
	List<Claim> fronts(long largestEver) {
		List<Claim> fronts = new ArrayList<>();
		for (Line line : this.lines.values()) {
			Claim first = line.holders.isEmpty() ? line.newcomers.first() : line.holders.first();
			Claim head = head(line, largestEver);
			if (first != null) {
				fronts.add(first);
			}
			if (head != null && !head.equals(first)) {
				fronts.add(head);
			}
		}
		return fronts;
	}

	/** An account's first hopeful holder, or else its first hopeful newcomer. */
	private @Nullable Claim head(Line line, long largestEver) {
		long hope = Math.min(largestEver, this.ledger.roomEver(line.account));
		Claim holder = line.holders.firstAtMost(hope);
		return (holder != null) ? holder : line.newcomers.firstAtMost(hope);
	}

	private static @Nullable Claim upTo(long arrival, @Nullable Claim claim) {
		return (claim != null && claim.arrival() <= arrival) ? claim : null;
	}

	private static @Nullable Claim earlier(@Nullable Claim one, @Nullable Claim other) {
		return (one == null || (other != null && other.arrival() < one.arrival())) ? other : one;
	}

	/** One account's claims. */
	private static final class Line {

		private final Account account;

		private final ClaimQueue holders = new ClaimQueue();

		private final ClaimQueue newcomers = new ClaimQueue();

		private final ClaimQueue passers = new ClaimQueue();

		Line(Account account) {
			this.account = account;
		}

		ClaimQueue queue(Rank rank) {
			return switch (rank) {
				case HOLDER -> this.holders;
				case NEWCOMER -> this.newcomers;
				case PASSER -> this.passers;
			};
		}

	}

}
