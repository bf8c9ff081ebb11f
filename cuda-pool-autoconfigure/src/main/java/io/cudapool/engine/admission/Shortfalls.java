package io.cudapool.engine.admission;

import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;

import io.cudapool.engine.admission.Evictor.Answer;
import io.cudapool.engine.admission.Evictor.Shortfall;
import io.cudapool.engine.admission.Ticket.Rank;
import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome.Kind;
import org.jspecify.annotations.Nullable;

/**
 * Seeks the memory that tickets are really short of: from idle spill groups, and failing
 * that from the hooks. A ticket is not short while it only waits its turn, or closed
 * buffers are about to make room. The admission's lock guards every change.
 */
@Internal
public final class Shortfalls {

	/**
	 * Keeps a hook that only closes what it has just allocated from being asked for ever.
	 */
	private static final int MOST_ROUNDS = 64;

	/** How long new uses of groups may keep those from leaving for a ticket. */
	private static final long PATIENCE_NANOS = TimeUnit.MILLISECONDS.toNanos(250);

	final Hooks hooks;

	final Evictor evictor;

	private final Capacity capacity;

	private final Ledger ledger;

	private final Waiters waiters;

	/** The first ticket that lacks the room of groups which are in use. */
	private volatile @Nullable Ticket starved;

	public Shortfalls(Capacity capacity, Hooks hooks, Evictor evictor, Waiters waiters) {
		this.ledger = capacity.ledger;
		this.capacity = capacity;
		this.hooks = hooks;
		this.evictor = evictor;
		this.waiters = waiters;
	}

	/** Whether new uses of resident groups must queue, so that those can fall idle. */
	public boolean areGroupsOwed() {
		Ticket ticket = this.starved;
		return ticket != null && !ticket.hasLeft() && this.waiters.ageOf(ticket) > PATIENCE_NANOS;
	}

	/**
	 * Makes room for some tickets, the most urgent first, and asks the hooks for the
	 * largest shortfall that is left.
	 */
	void seek(Collection<Ticket> tickets) {
		Set<Spillable> spared = new HashSet<>();
		long most = 0;
		long since = 0;
		for (Ticket ticket : tickets) {
			boolean inPlay = !ticket.hasLeft() && !ticket.isAtGate();
			ticket.relieved = inPlay && evictFor(ticket, spared);
			long bytes = (inPlay && !ticket.relieved && !this.hooks.isEmpty()) ? bytesForHooks(ticket) : 0;
			most = Math.max(most, bytes);
			since = (bytes > 0) ? Math.max(since, ticket.plea.since) : since;
		}
		if (most > 0) {
			this.hooks.ask(most, since);
		}
	}

	/**
	 * Returns whether room is on its way. The groups of such a ticket are then spared.
	 */
	private boolean evictFor(Ticket ticket, Set<Spillable> spared) {
		if (this.evictor.isEmpty()) {
			return false;
		}
		List<Spillable> own = ticket.groups.stream().filter(spared::add).toList();
		Shortfall shortfall = shortfallOf(ticket, spared);
		Answer answer = (shortfall.inAll() == 0) ? Answer.COMING
				: this.evictor.evict(shortfall, (cause) -> this.waiters.failWith(ticket, cause));
		if (answer.stuckBytes() != ticket.stuckBytes) {
			// It holds for the like tickets behind it, which would each take a review.
			this.waiters.all.stream()
				.filter((other) -> other.arrival > ticket.arrival && other.groups.equals(ticket.groups))
				.forEach((other) -> other.stuckBytes = answer.stuckBytes());
			ticket.stuckBytes = answer.stuckBytes();
			ticket.lookAgain.run();
		}
		if (answer.isComing()) {
			return true;
		}
		own.forEach(spared::remove);
		Ticket first = this.starved;
		if (answer.needsGroupsInUse() && (first == null || first.hasLeft())) {
			this.starved = ticket;
		}
		return false;
	}

	/** Words for the idle groups that would have helped, had the host room for them. */
	@Nullable String describeStranded(Ticket ticket) {
		return this.evictor.describeStranded(shortfallOf(ticket, ticket.groups));
	}

	/**
	 * Where the heap and not a budget refuses a ticket, any group's leaving will help.
	 */
	private Shortfall shortfallOf(Ticket ticket, Collection<Spillable> spared) {
		ByAccount demand = ticket.missing();
		ByAccount ofOwn = new ByAccount();
		demand.parts
			.forEach((account, bytes) -> ofOwn.add(account, Math.max(0, bytes - (account.limit - account.used))));
		long inAll = Math.max(ofOwn.total(), this.ledger.shortfall(demand, this.ledger.used, this.ledger.capacity()));
		return new Shortfall(demand.parts.keySet(), ofOwn, Math.max(inAll, lacksSpace(ticket) ? 1 : 0), spared);
	}

	private boolean lacksSpace(Ticket ticket) {
		Kind kind = this.capacity.refusalOf(ticket);
		return kind == Kind.FRAGMENTED || kind == Kind.DRIVER;
	}

	private long bytesForHooks(Ticket ticket) {
		ByAccount demand = ticket.missing();
		long missing = this.ledger.shortfall(demand, this.ledger.used, this.ledger.capacity());
		boolean inPieces = missing == 0 && lacksSpace(ticket);
		if (demand.overOwnLimit(this.ledger.used) != null || (missing == 0 && !inPieces)) {
			return 0;
		}
		Plea last = ticket.plea;
		// Hooks give only what is missing, which may be left in pieces or be taken by
		// another. An unqueued ticket is about to fail, so it asks while they give.
		if (last.round == 0 || (inPieces && !last.inPieces)
				|| (ticket.rank == Rank.UNQUEUED && this.hooks.lastFree > last.since && last.round < MOST_ROUNDS)) {
			ticket.plea = new Plea(this.hooks.moment(), inPieces, last.round + 1);
		}
		return inPieces ? ticket.placedBytes() : missing;
	}

	/**
	 * Whether groups or hooks may yet make room for a ticket that was just sought for.
	 * @param answered what the hooks had {@linkplain Hooks#answered answered} before it
	 * was last tried
	 */
	boolean isHelpComing(Ticket ticket, long answered) {
		return ticket.relieved || (answered < ticket.plea.since && !ticket.isAtGate()
				&& ticket.missing().overOwnLimit(this.ledger.used) == null);
	}

	/**
	 * One shortfall that was put to the hooks.
	 *
	 * @param since only a hook's call that starts after this moment answers it
	 */
	record Plea(long since, boolean inPieces, int round) {

		static final Plea NONE = new Plea(Long.MAX_VALUE, false, 0);

	}

}
