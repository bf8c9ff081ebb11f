package io.cudapool.engine.admission;

import java.util.List;
import java.util.function.Predicate;
import java.util.function.ToLongFunction;

import org.jspecify.annotations.Nullable;

/**
 * A ticket, as the {@link Policy} and the search for {@link Deadlocks} see it. Its groups
 * may move while it waits, so its demands are worked out whenever they are asked for.
 */
class Claim {

	final Account account;

	final Rank rank;

	/** Its place in the order. No two claims that wait have the same. */
	final long arrival;

	/** What it cannot do without, apart from its groups. */
	final long bytes;

	/** What it waits for in place of that, while other runs have credit. */
	final long expected;

	final List<Spillable> groups;

	final @Nullable Lanes lanes;

	Claim(Account account, Rank rank, long arrival, long bytes, long expected, List<Spillable> groups,
			@Nullable Lanes lanes) {
		this.account = account;
		this.rank = rank;
		this.arrival = arrival;
		this.bytes = bytes;
		this.expected = expected;
		this.groups = groups;
		this.lanes = lanes;
	}

	/** The least that a grant will ever charge its account. */
	long leastCost() {
		return this.bytes;
	}

	/** What its bytes would add to its account now. */
	long cost() {
		return this.bytes;
	}

	/** Whether the heap must find its bytes at once, and not only the ledger. */
	boolean isPlaced() {
		return true;
	}

	/** What a grant would charge now. */
	final Demand missing() {
		long own = (this.account.ledger.runs > 0) ? Math.max(cost(), this.expected) : cost();
		return withGroups(own, Spillable::missingBytes);
	}

	/** Its least cost, and some bytes of each of its groups. */
	final Demand whole(ToLongFunction<Spillable> ofGroup) {
		return withGroups(cost(), ofGroup);
	}

	/** The most that a grant could charge, wherever its groups move. */
	final long mostBytes() {
		return withGroups(Math.max(this.bytes, this.expected), Spillable::size).total;
	}

	private Demand withGroups(long own, ToLongFunction<Spillable> ofGroup) {
		Demand demand = new Demand().add(this.account, own);
		this.groups.forEach((group) -> demand.add(group.account(), ofGroup.applyAsLong(group)));
		return demand;
	}

	/** What the heap would have to find now. */
	final long placedBytes() {
		return withGroups(isPlaced() ? this.bytes : 0, Spillable::missingBytes).total;
	}

	/** One of its groups that passes a test, if any. */
	final @Nullable Spillable groupThat(Predicate<Spillable> test) {
		for (Spillable group : this.groups) {
			if (test.test(group)) {
				return group;
			}
		}
		return null;
	}

	/** Whether it waits for a lane or for another's restore, and so not for memory. */
	final boolean isAtGate() {
		return (this.lanes != null && !this.lanes.hasFree()) || groupThat(Spillable::isReturning) != null;
	}

	enum Rank {

		/** Its maker holds something already, and gives it all back once it is done. */
		HOLDER,

		NEWCOMER,

		/** Takes what is free, holds nobody up, and fails when no more is coming. */
		UNQUEUED

	}

}
