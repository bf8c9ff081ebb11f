package io.cudapool.engine.admission;

import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;
import java.util.function.ToLongFunction;
import java.util.stream.Stream;

import io.cudapool.engine.admission.Shortfalls.Plea;
import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.base.Observed;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * All that one call must have before it can go on. One thread fills it in through the
 * public methods, and hands it to {@link Waiting} once. Its groups may move while it
 * waits, so its demands are worked out whenever they are asked for.
 */
@Internal
public final class Ticket {

	final Account account;

	/** What it cannot do without, apart from its groups. */
	final long bytes;

	final Thread asker = Thread.currentThread();

	@Nullable Request block;

	/** What it is promised to, if it is a run's; else what may pay for its block. */
	@Nullable RunCredit credit;

	/** Whether it asks for credit, which the ledger must find but the heap need not. */
	boolean isRun;

	/** What it waits for in place of its bytes, while other runs have credit. */
	long expected;

	@Nullable Lanes lanes;

	/** The groups that its grant will hold. */
	List<Spillable> wanted = List.of();

	/**
	 * Those of them that it may wait for: all but any that its own thread is reloading.
	 */
	List<Spillable> groups = List.of();

	Spillable.Use use = Spillable.Use.SCOPE;

	List<Holding> holdings = List.of();

	Rank rank = Rank.NEWCOMER;

	long start;

	long timeoutNanos;

	@Nullable BooleanSupplier cancelled;

	@Nullable Grant replaced;

	boolean isPiece;

	@Nullable Observed observed;

	/** Its place in the order. No two tickets that wait have the same. */
	long arrival;

	/**
	 * Has a review look at it. It is among its groups' wanters until it has an outcome.
	 */
	Runnable lookAgain = () -> {
	};

	final AtomicReference<State> state = new AtomicReference<>(State.NEW);

	/**
	 * Its grant, a failure, or a supplier of one. Only its taker asks that supplier, so
	 * no pass or timer writes a message.
	 */
	final CompletableFuture<Object> outcome = new CompletableFuture<>();

	/** Set by the pass that fills it, before it leaves the queue. */
	volatile @Nullable Grant grant;

	/** Whether its first pass was left to a review, so that it waits untried. */
	volatile boolean deferred;

	/** Whether its first pass is over. */
	volatile boolean tried;

	/** What the hooks were last asked for it. Under the admission's lock. */
	Plea plea = Plea.NONE;

	/** Whether groups were last found to be leaving for it. Under the same lock. */
	boolean relieved;

	/** The idle groups that were last found unable to leave for it. */
	volatile long stuckBytes;

	private Ticket(Account account, long bytes) {
		this.account = account;
		this.bytes = bytes;
	}

	public static Ticket block(Request request) {
		Ticket ticket = new Ticket(request.account(), request.size());
		ticket.block = request;
		ticket.credit = (request.quota() instanceof RunCredit credit) ? credit : null;
		return ticket;
	}

	/** Bytes for new pages of a spill group. */
	public static Ticket pages(Account account, long bytes) {
		return new Ticket(account, bytes);
	}

	public static Ticket groups(List<? extends Spillable> groups, Spillable.Use use) {
		return pages(groups.get(0).account(), 0).using(groups, use);
	}

	/**
	 * Credit for a call that allocates piece by piece. It waits for the expected bytes
	 * only while other such calls are under way, so a wrong guess never strands it.
	 * @param least what it is known to need
	 */
	public static Ticket credit(RunCredit credit, long least, long expected, @Nullable Lanes lanes) {
		Ticket ticket = new Ticket(credit.payer(), least);
		ticket.isRun = true;
		ticket.credit = credit;
		ticket.expected = Math.min(Math.max(least, expected), Request.LARGEST);
		ticket.lanes = lanes;
		return ticket;
	}

	public Ticket using(List<? extends Spillable> named, Spillable.Use why) {
		this.wanted = List.copyOf(named);
		this.groups = this.wanted.stream().filter((group) -> !group.isReloadedBy(this.asker)).toList();
		this.use = why;
		return this;
	}

	/** Names what stays in use while it waits. */
	public Ticket holding(List<Holding> held) {
		this.holdings = held;
		if (this.rank != Rank.UNQUEUED) {
			this.rank = held.isEmpty() ? Rank.NEWCOMER : Rank.HOLDER;
		}
		return this;
	}

	public Ticket alsoHolding(Holding held) {
		return (held.heldBytes() > 0) ? holding(Stream.concat(this.holdings.stream(), Stream.of(held)).toList()) : this;
	}

	/** Sets the deadline. {@code since} is by {@link Waiting#now}. */
	public Ticket within(long since, long nanos) {
		this.start = since;
		this.timeoutNanos = nanos;
		return this;
	}

	/**
	 * Has it take what is free out of turn, and wait only while room is being made for
	 * it.
	 */
	public Ticket withoutQueueing() {
		this.rank = Rank.UNQUEUED;
		return this;
	}

	/** Has it end with a {@link CancellationException} soon after a flag is set. */
	public Ticket cancelledWhen(@Nullable BooleanSupplier flag) {
		this.cancelled = flag;
		return this;
	}

	/** Has it give an earlier grant back, and queue in that one's place. */
	public Ticket inPlaceOf(@Nullable Grant earlier) {
		this.replaced = earlier;
		return this;
	}

	/**
	 * Makes it part of a load or a run, which may do without it or begin again. Its
	 * refusal is then for that to count.
	 */
	public Ticket asPiece() {
		this.isPiece = true;
		return this;
	}

	public Ticket observedBy(@Nullable Observed observer) {
		this.observed = observer;
		return this;
	}

	/** What its bytes would add to its account now. */
	long cost() {
		return (this.credit != null && !this.isRun) ? this.credit.costOf(this.bytes) : this.bytes;
	}

	/** What a grant would charge now. */
	ByAccount missing() {
		long own = (this.account.ledger.runs > 0) ? Math.max(cost(), this.expected) : cost();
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
		return withGroups(this.isRun ? 0 : this.bytes, Spillable::missingBytes).total();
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
		return this.bytes == 0 && !this.isRun && groupThat((group) -> group.place() != Place.RESIDENT) == null;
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
