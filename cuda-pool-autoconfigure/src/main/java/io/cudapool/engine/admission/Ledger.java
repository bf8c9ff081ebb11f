package io.cudapool.engine.admission;

/**
 * The arithmetic of one device's budgets. An account's bytes up to its guarantee are its
 * alone, and the rest come from the room that all share.
 * <p>
 * It has no lock of its own: the heap's guards every change. Whoever reads without that
 * lock may see a figure that is about to change, and the heap checks each request again.
 */
final class Ledger {

	private volatile long capacity;

	private volatile long guaranteed;

	private long used;

	private long sharedUsed;

	private long longLived;

	private long sharedLongLived;

	Ledger(long capacity) {
		this.capacity = capacity;
	}

	long capacity() {
		return this.capacity;
	}

	void setCapacity(long capacity) {
		this.capacity = capacity;
	}

	/** The sum of all guarantees. */
	long guaranteed() {
		return this.guaranteed;
	}

	long used() {
		return this.used;
	}

	long longLived() {
		return this.longLived;
	}

	long sharedLongLived() {
		return this.sharedLongLived;
	}

	void setBudget(Account account, long guarantee, long limit) {
		long usedBefore = account.sharedPart(account.used);
		long longLivedBefore = account.sharedPart(account.longLived);
		this.guaranteed = guaranteed() + guarantee - account.guaranteed;
		account.guaranteed = guarantee;
		account.limit = limit;
		this.sharedUsed += account.sharedPart(account.used) - usedBefore;
		this.sharedLongLived += account.sharedPart(account.longLived) - longLivedBefore;
	}

	void charge(Account account, long bytes) {
		this.sharedUsed += account.sharedPart(account.used + bytes) - account.sharedPart(account.used);
		account.used += bytes;
		this.used += bytes;
	}

	void countLongLived(Account account, long bytes) {
		this.sharedLongLived += account.sharedPart(account.longLived + bytes) - account.sharedPart(account.longLived);
		account.longLived += bytes;
		this.longLived += bytes;
	}

	/**
	 * Whether the budgets allow a block. The pool's own limit is the heap's to check.
	 */
	boolean admits(Account account, long size) {
		return !account.isOverOwnLimit(size)
				&& (this.guaranteed == 0 || size <= unguarded(account, account.used, this.sharedUsed));
	}

	/** The most that an account can be given now. */
	long roomNow(Account account) {
		return room(account, account.used, this.used, this.sharedUsed);
	}

	/** The most that it could be given if every short-lived buffer closed. */
	long roomEver(Account account) {
		return room(account, account.longLived, this.longLived, this.sharedLongLived);
	}

	/** The most that it could be given in an empty pool. */
	long ceiling(Account account) {
		return room(account, 0, 0, 0);
	}

	/**
	 * The most that an account can be given beside some holdings.
	 * @param own the account's part of them
	 * @param total all of them
	 * @param shared what lies beyond their accounts' guarantees
	 */
	long room(Account account, long own, long total, long shared) {
		return Math.min(Math.min(account.limit - own, this.capacity - total), unguarded(account, own, shared));
	}

	/** How many bytes must close before a request within its own limit fits. */
	long shortfall(Account account, long size) {
		long beyondGuarantee = size - Math.max(0, account.guaranteed - account.used);
		long shared = (beyondGuarantee > 0) ? beyondGuarantee - (sharedRoom() - this.sharedUsed) : 0;
		return Math.max(0, Math.max(shared, size - (this.capacity - this.used)));
	}

	/** What others' guarantees leave to an account. */
	private long unguarded(Account account, long own, long shared) {
		return Math.max(0, account.guaranteed - own) + Math.max(0, sharedRoom() - shared);
	}

	private long sharedRoom() {
		return Math.max(0, this.capacity - this.guaranteed);
	}

}
