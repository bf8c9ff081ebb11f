package io.cudapool.engine.admission;

import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.function.ToLongFunction;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Shortfalls.Plea;
import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.stream.StreamGuard;
import org.jspecify.annotations.Nullable;

/**
 * A need that has been handed in. The package's description has its states. Its groups
 * may move while it waits, so its demands are worked out whenever they are asked for.
 */
final class Ticket {

	final Need need;

	final Account account;

	final Rank rank;

	/** Its place in the order. No two tickets that wait have the same. */
	final long arrival;

	final long bytes;

	/** Those of its need, less any that its own thread is reloading. */
	final List<Spillable> groups;

	final @Nullable Lanes lanes;

	final Thread asker = Thread.currentThread();

	/**
	 * Its grant, a failure, or a supplier of one. Only {@link #take} asks that supplier,
	 * so no pass or timer writes a message.
	 */
	final CompletableFuture<Object> outcome = new CompletableFuture<>();

	/** Among the wanters of its groups, until it has an outcome. */
	final Runnable onMove;

	/** Set by the pass that takes its need, before it leaves the queue. */
	volatile @Nullable Grant grant;

	/** Whether its first pass was left to a review, so that it waits untried. */
	volatile boolean deferred;

	/** Whether its first pass is over. */
	volatile boolean tried;

	/**
	 * What the hooks were last asked for it. Like the next, under the admission's lock.
	 */
	Plea plea = Plea.NONE;

	/** Whether groups were last found to be leaving for it. */
	boolean relieved;

	final AtomicReference<State> state = new AtomicReference<>(State.NEW);

	Ticket(Need need, long arrival, Consumer<Ticket> onMove) {
		this.need = need;
		this.account = need.account;
		this.rank = !need.queues ? Rank.UNQUEUED : need.holdings.isEmpty() ? Rank.NEWCOMER : Rank.HOLDER;
		this.arrival = arrival;
		this.bytes = need.bytes;
		this.groups = need.groups.stream().filter((group) -> !group.isReloadedBy(this.asker)).toList();
		this.lanes = need.lanes;
		this.onMove = () -> onMove.accept(this);
	}

	/** What its bytes would add to its account now. */
	long cost() {
		return (this.need.credit != null && !this.need.isRun) ? this.need.credit.costOf(this.bytes) : this.bytes;
	}

	/** What a grant would charge now. */
	ByAccount missing() {
		long own = (this.account.ledger.runs > 0) ? Math.max(cost(), this.need.expected) : cost();
		return withGroups(own, Spillable::missingBytes);
	}

	/** Its cost, and some bytes of each of its groups. */
	ByAccount whole(ToLongFunction<Spillable> ofGroup) {
		return withGroups(cost(), ofGroup);
	}

	private ByAccount withGroups(long own, ToLongFunction<Spillable> ofGroup) {
		ByAccount demand = new ByAccount().add(this.account, own);
		this.groups.forEach((group) -> demand.add(group.account(), ofGroup.applyAsLong(group)));
		return demand;
	}

	/** What the heap would have to find now. */
	long placedBytes() {
		return withGroups(this.need.isRun ? 0 : this.bytes, Spillable::missingBytes).total();
	}

	/** One of its groups that passes a test, if any. */
	@Nullable Spillable groupThat(Predicate<Spillable> test) {
		for (Spillable group : this.groups) {
			if (test.test(group)) {
				return group;
			}
		}
		return null;
	}

	/** Whether it waits for a lane or for another's restore, and so not for memory. */
	boolean isAtGate() {
		return !lacksNoLane() || returning() != null;
	}

	boolean lacksNoLane() {
		return this.lanes == null || this.lanes.hasFree();
	}

	boolean isAtOwnLimit() {
		return missing().of(this.account) > Math.max(0, this.account.limit - this.account.used);
	}

	/** One of its groups that another grant is bringing back, if any. */
	@Nullable Spillable returning() {
		return groupThat((group) -> group.place() == Place.RETURNING);
	}

	/** Whether it only wants groups, and those are all on the card. */
	boolean costsNothing() {
		return this.bytes == 0 && !this.need.isRun && groupThat((group) -> group.place() != Place.RESIDENT) == null;
	}

	boolean queuesForMemory() {
		return this.rank != Rank.UNQUEUED && this.lanes == null;
	}

	/** The count that {@code max-waiters} bounds. */
	AtomicInteger places() {
		return (this.lanes != null) ? this.lanes.queued : this.account.queued;
	}

	boolean hasLeft() {
		State now = this.state.get();
		return now == State.GRANTED || now == State.REFUSED;
	}

	/** Whether users see it among the waiting. */
	boolean isWaiting() {
		State now = this.state.get();
		return now == State.QUEUED || (now == State.NEW && this.deferred);
	}

	/**
	 * Waits for its outcome, and returns the grant. Or it throws the failure, and gives
	 * back a grant whose groups were on their way.
	 */
	Grant take() {
		Object result = this.outcome.join();
		if (result instanceof Grant granted) {
			return granted;
		}
		letGoOfStream();
		if (this.state.get() == State.GRANTED) {
			Objects.requireNonNull(this.grant).discard();
		}
		throw Cleanup.unchecked((Throwable) ((result instanceof Supplier<?> failure) ? failure.get() : result));
	}

	/**
	 * For a ticket that has left with no memory: waits for a try that is under way, and
	 * keeps what that found from vouching for a borrowed stream. Its user may then
	 * destroy the stream.
	 */
	void letGoOfStream() {
		StreamGuard guard = (this.need.block != null) ? this.need.block.stream().guard : null;
		if (guard != null) {
			guard.guarded(() -> {
				Grant found = this.grant;
				if (found != null) {
					found.forgetIn(guard);
				}
				return true;
			});
		}
	}

	enum Rank {

		/** Its maker holds something already, and gives it all back once it is done. */
		HOLDER,

		/** Takes what is free, holds nobody up, and fails when no more is coming. */
		UNQUEUED, NEWCOMER

	}

	enum State {

		NEW, QUEUED, GRANTED, REFUSED

	}

}
