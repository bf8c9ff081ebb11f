package io.cudapool.engine.admission;

import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.error.Internal;
import io.cudapool.heap.Quota;

/**
 * What one model's memory is charged to. A run allocates piece by piece, so its grant
 * <i>promises</i> it bytes instead of a block. The account pays for the greater of what
 * is taken and what is promised, so nobody else can have the promised bytes, and pieces
 * still go back to the heap as soon as they are freed. Guarded by the heap's lock.
 */
@Internal
public final class RunCredit implements Quota {

	private final Account account;

	/** The bytes that outlive their runs, and so are no part of a promise. */
	private final AtomicLong kept = new AtomicLong();

	private long taken;

	private long promised;

	private long unspent;

	public RunCredit(Account account) {
		this.account = account;
	}

	@Override
	public Account payer() {
		return this.account;
	}

	/** Counts bytes that outlive their run, or no longer when negative. Takes no lock. */
	public void keep(long bytes) {
		this.kept.addAndGet(bytes);
	}

	/** What taking that many more bytes would add to the account. */
	long costOf(long bytes) {
		return Math.max(0, bytes - this.unspent);
	}

	@Override
	public boolean admits(long bytes) {
		return costOf(bytes) == 0 || this.account.admits(costOf(bytes));
	}

	@Override
	public void charge(long bytes) {
		this.taken += bytes;
		settle(bytes);
	}

	/** Negative bytes and runs are taken back. */
	void promise(long bytes, int runs) {
		this.promised += bytes;
		this.account.ledger.runs += runs;
		settle(0);
	}

	private void settle(long takenNow) {
		long left = Math.max(0, Math.min(this.promised, this.promised + this.kept.get() - this.taken));
		this.account.charge(takenNow + left - this.unspent);
		this.account.unspentCredit += left - this.unspent;
		this.unspent = left;
	}

}
