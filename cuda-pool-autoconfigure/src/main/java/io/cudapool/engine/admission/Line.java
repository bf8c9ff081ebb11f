package io.cudapool.engine.admission;

import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.function.Predicate;

import io.cudapool.engine.admission.Claim.Rank;
import org.jspecify.annotations.Nullable;

/**
 * One account's claims. Those for each model's lanes are kept apart, so that a model with
 * no free lane costs one look however many wait for it.
 */
@SuppressWarnings("EnumOrdinal")
final class Line {

	final Account account;

	/** No claim came earlier. The policy sorts by it, and so alone changes it. */
	long earliest;

	private final Map<@Nullable Lanes, ClaimQueue[]> queues = new HashMap<>(2);

	Line(Account account) {
		this.account = account;
	}

	void add(Claim claim) {
		this.queues.computeIfAbsent(claim.lanes,
				(lanes) -> new ClaimQueue[] { new ClaimQueue(), new ClaimQueue(), new ClaimQueue() })[claim.rank
					.ordinal()]
			.add(claim);
	}

	void remove(Claim claim) {
		ClaimQueue[] byRank = Objects.requireNonNull(this.queues.get(claim.lanes));
		byRank[claim.rank.ordinal()].remove(claim);
		if (byRank[0].isEmpty() && byRank[1].isEmpty() && byRank[2].isEmpty()) {
			this.queues.remove(claim.lanes);
		}
	}

	boolean isEmpty() {
		return this.queues.isEmpty();
	}

	/** As {@link ClaimQueue#first}, among the claims that lack no lane. */
	@Nullable Claim first(Rank rank, long size, long last, Predicate<Claim> test) {
		Claim first = null;
		for (Map.Entry<@Nullable Lanes, ClaimQueue[]> queue : this.queues.entrySet()) {
			if (queue.getKey() == null || queue.getKey().hasFree()) {
				first = earlier(first, queue.getValue()[rank.ordinal()].first(size, last, test));
			}
		}
		return first;
	}

	@Nullable Claim first(Rank rank) {
		return first(rank, Long.MAX_VALUE, Long.MAX_VALUE, (any) -> true);
	}

	/** Whether it has a claim that need not wait for other accounts' earlier ones. */
	boolean mayOvertake() {
		long unused = this.account.guaranteed - this.account.used;
		return first(Rank.HOLDER) != null || first(Rank.UNQUEUED) != null
				|| (unused > 0 && first(Rank.NEWCOMER, unused, Long.MAX_VALUE, (any) -> true) != null);
	}

	static @Nullable Claim earlier(@Nullable Claim one, @Nullable Claim other) {
		return (one == null || (other != null && other.arrival < one.arrival)) ? other : one;
	}

}
