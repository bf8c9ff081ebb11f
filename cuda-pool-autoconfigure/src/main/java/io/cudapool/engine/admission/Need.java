package io.cudapool.engine.admission;

import java.util.function.Consumer;

import io.cudapool.engine.admission.Claim.Rank;
import io.cudapool.error.Internal;

/**
 * What one waiter lacks, for a {@link Relief} to make room for. Its sizes are valid only
 * during that call.
 */
@Internal
public final class Need {

	/** How long later requests may go on using the memory that it waits for. */
	private static final long PATIENCE_NANOS = 250_000_000;

	private final Ledger ledger;

	private final Waiter<?> waiter;

	private final boolean inPieces;

	private final Consumer<Throwable> onFailure;

	Need(Ledger ledger, Waiter<?> waiter, boolean inPieces, Consumer<Throwable> onFailure) {
		this.ledger = ledger;
		this.waiter = waiter;
		this.inPieces = inPieces;
		this.onFailure = onFailure;
	}

	public Account account() {
		return this.waiter.claim.account();
	}

	/** How many of its own account's bytes must go. */
	public long ofOwn() {
		return Math.max(0, this.waiter.claim.size() - (account().limit - account().used));
	}

	/**
	 * How many bytes must go in all. Where the heap and not a budget refuses it, any will
	 * help.
	 */
	public long inAll() {
		return Math.max(this.inPieces ? 1 : 0,
				Math.max(ofOwn(), this.ledger.shortfall(account(), this.waiter.claim.size())));
	}

	public boolean hasEnded() {
		return this.waiter.hasEnded();
	}

	/** Whether it has waited for so long that nobody new may go first. */
	public boolean isOverdue() {
		return !hasEnded() && this.waiter.age() > PATIENCE_NANOS;
	}

	/**
	 * Whether memory that an errand has gathered so far may be taken. The oldest errand
	 * always gets on, unless its tenant's limit or long-lived memory stops it anyway.
	 * @param total all that the errand needs at once
	 */
	public boolean mayTakeFrom(Errand errand, long total) {
		Waiter<?> other = errand.waiter;
		if (other == null || other.hasEnded()) {
			return false;
		}
		Account theirs = other.claim.account();
		if (total > this.ledger.roomEver(theirs) && other.claim.size() < total) {
			return other != this.waiter;
		}
		return other != this.waiter
				&& (this.waiter.claim.rank() != Rank.NEWCOMER || other.claim.arrival() > this.waiter.claim.arrival()
						|| (theirs != account() && theirs.isOverOwnLimit(other.claim.size())));
	}

	/**
	 * Fails the waiter, since making room for it has failed. It may be called at any
	 * time.
	 */
	public void fail(Throwable cause) {
		this.onFailure.accept(cause);
	}

}
