package io.cudapool.engine.admission;

import io.cudapool.engine.admission.Claim.Rank;
import io.cudapool.error.Internal;

/**
 * What the budgets say of the whole of an {@link Errand}, which waits for only a part.
 * Like a {@link Need}, it is valid only during one call. Across accounts it errs towards
 * lacking too little.
 */
@Internal
public final class Outlook {

	private final Ledger ledger;

	private final Claim claim;

	Outlook(Ledger ledger, Claim claim) {
		this.ledger = ledger;
		this.claim = claim;
	}

	/** How many of the waiting account's bytes must go before it can have that many. */
	public long ofOwn(long own) {
		Account account = this.claim.account();
		return Math.max(0, own - (account.limit - account.used));
	}

	/**
	 * How many bytes must go in all.
	 * @param own what the waiting account has yet to get
	 * @param all what all accounts have yet to get
	 */
	public long inAll(long own, long all) {
		return Math.max(Math.max(ofOwn(own), this.ledger.shortfall(this.claim.account(), own)),
				all - (this.ledger.capacity() - this.ledger.used()));
	}

	/** Whether the account could not have that many beside the long-lived bytes. */
	public boolean isHopeless(long own) {
		return own > this.ledger.roomEver(this.claim.account());
	}

	/** Whether the errand's maker holds memory while it waits. */
	public boolean isHolder() {
		return this.claim.rank() == Rank.HOLDER;
	}

}
