package io.cudapool.engine.admission;

import java.util.Comparator;
import java.util.function.BiPredicate;

import io.cudapool.engine.admission.Claim.Rank;
import io.cudapool.heap.Outcome.Kind;

/**
 * Decides when a waiter is really short of memory, and asks the hooks for that much. It
 * is not while it only waits its turn, its tenant's own limit holds it up, or closed
 * buffers are about to make room. Guarded by the admission's lock.
 */
final class Shortfalls {

	/**
	 * Keeps a hook that only closes what it has just allocated from being asked for ever.
	 */
	private static final int MOST_ROUNDS = 64;

	private final Ledger ledger;

	private final Obstacle obstacle;

	private final Hooks hooks;

	private final Relief relief;

	private final Waiters waiters;

	Shortfalls(Ledger ledger, Obstacle obstacle, Hooks hooks, Relief relief, Waiters waiters) {
		this.relief = relief;
		this.waiters = waiters;
		this.ledger = ledger;
		this.obstacle = obstacle;
		this.hooks = hooks;
	}

	/**
	 * Makes room for some waiters, and asks for the largest shortfall that is left.
	 * @param again whether hooks that have answered them are asked too
	 */
	void ask(Iterable<Waiter<?>> candidates, boolean again) {
		long now = System.nanoTime();
		long most = 0;
		long shortestTime = Long.MAX_VALUE;
		relieveAll(candidates);
		for (Waiter<?> waiter : candidates) {
			long bytes = waiter.isRelieved ? 0 : of(waiter.claim);
			if (bytes > 0 && !waiter.hasEnded()) {
				// Freeing the bytes that were missing need not leave them in one piece.
				boolean ofSpace = this.ledger.shortfall(waiter.claim.account(), waiter.claim.size()) == 0;
				if (!waiter.isShort || (ofSpace && !waiter.isShortOfSpace) || mayGetMore(waiter)) {
					waiter.isShort = true;
					waiter.isShortOfSpace = ofSpace;
					waiter.shortSince = now;
					waiter.freesSeen = this.hooks.frees();
					waiter.rounds++;
				}
				most = Math.max(most, bytes);
				shortestTime = Math.min(shortestTime, now - waiter.shortSince);
			}
		}
		if (most > 0) {
			this.hooks.ask(most, again ? now : now - shortestTime);
		}
	}

	long leavingBytes() {
		return this.relief.leavingBytes();
	}

	boolean canHelp() {
		return !this.hooks.isEmpty() || !this.relief.isEmpty();
	}

	/**
	 * Holders go first, oldest first. Each is served as soon as it fits, and those ahead
	 * may be waiting for what it holds, so if room is made for one, it is for all.
	 */
	private void relieveAll(Iterable<Waiter<?>> candidates) {
		boolean anyHolder = false;
		for (Waiter<?> waiter : candidates) {
			waiter.isRelieved = false;
			anyHolder |= isHolder(waiter);
		}
		if (this.relief.isEmpty()) {
			return;
		}
		if (anyHolder) {
			this.waiters.all()
				.stream()
				.filter(Shortfalls::isHolder)
				.sorted(Comparator.comparingLong((waiter) -> waiter.claim.arrival()))
				.forEachOrdered((waiter) -> waiter.isRelieved = relieve(waiter));
		}
		for (Waiter<?> waiter : candidates) {
			if (!isHolder(waiter)) {
				waiter.isRelieved = relieve(waiter);
			}
		}
	}

	private static boolean isHolder(Waiter<?> waiter) {
		return waiter.claim.rank() == Rank.HOLDER;
	}

	private boolean relieve(Waiter<?> waiter) {
		if (waiter.hasEnded()) {
			return false;
		}
		Errand errand = waiter.request.errand();
		// One that has just been withdrawn is no longer moot.
		if (errand != null && (errand.isMoot.getAsBoolean() || waiter.hasEnded())) {
			return true;
		}
		Kind kind = this.obstacle.of(waiter.claim);
		if (kind == Kind.DRIVER && waiter.claim.size() > this.obstacle.largestEver()) {
			// Other processes leave too little, whatever the pool gives up.
			return false;
		}
		Need need = new Need(this.ledger, waiter, kind == Kind.FRAGMENTED || kind == Kind.DRIVER,
				(cause) -> this.waiters.fail(waiter, () -> cause));
		if (need.inAll() == 0) {
			// A group that has just left may have made room already.
			return true;
		}
		BiPredicate<Need, Outlook> own = (errand != null) ? errand.relief : null;
		return (own != null) ? own.test(need, new Outlook(this.ledger, waiter.claim)) : this.relief.makeRoom(need);
	}

	/**
	 * Hooks give only what is missing, and another request may take that. One that does
	 * not queue is about to fail, so it asks for as long as they give.
	 */
	private boolean mayGetMore(Waiter<?> waiter) {
		return waiter.isPasser() && waiter.freesSeen != this.hooks.frees() && waiter.rounds < MOST_ROUNDS;
	}

	/** Whether the hooks had nothing more to do for a waiter at some moment. */
	boolean hadAnswer(Waiter<?> waiter, long moment) {
		return this.hooks.isEmpty() || waiter.claim.account().isOverOwnLimit(waiter.claim.size())
				|| (waiter.isShort && !mayGetMore(waiter) && this.hooks.hadAnswered(waiter.shortSince, moment));
	}

	private long of(Claim claim) {
		if (claim.account().isOverOwnLimit(claim.size())) {
			return 0;
		}
		Kind kind = this.obstacle.of(claim);
		long missing = this.ledger.shortfall(claim.account(), claim.size());
		return (missing == 0 && (kind == Kind.FRAGMENTED || kind == Kind.DRIVER)) ? claim.size() : missing;
	}

}
