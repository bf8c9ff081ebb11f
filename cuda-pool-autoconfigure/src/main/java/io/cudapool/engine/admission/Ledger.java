package io.cudapool.engine.admission;

/**
 * The arithmetic of one device's budgets. An account's bytes up to its guarantee are its
 * alone, and the rest come from the room that all share.
 * <p>
 * It has no lock of its own: the heap's guards every change. Whoever reads without that
 * lock may see a figure that is about to change, and the heap checks each request again.
 */
final class Ledger {

	/** An empty pool. */
	static final Usage NOTHING = new Usage((account) -> 0, (account, bytes) -> {
	});

	/** What is taken, and the credit that runs have yet to spend. */
	final Usage used = new Usage((account) -> account.used, (account, bytes) -> account.used = bytes);

	final Usage longLived = new Usage((account) -> account.longLived, (account, bytes) -> account.longLived = bytes);

	final Changes changes = new Changes();

	/** How many runs have credit. */
	int runs;

	private volatile long limit;

	private volatile long ofCard = Long.MAX_VALUE;

	private volatile long guaranteed;

	Ledger(long limit) {
		this.limit = limit;
	}

	/** The most that the pool's limit lets be used. */
	long limit() {
		return this.limit;
	}

	/** The least of that and what the card can give. */
	long capacity() {
		return Math.min(this.limit, this.ofCard);
	}

	void setLimit(long bytes) {
		long before = this.limit;
		this.limit = bytes;
		this.changes.notePoolIf(bytes != before);
	}

	void setCard(long bytes) {
		long before = capacity();
		this.ofCard = bytes;
		this.changes.notePoolIf(capacity() != before);
	}

	/** The sum of all guarantees. */
	long guaranteed() {
		return this.guaranteed;
	}

	void setBudget(Account account, long guarantee, long most) {
		long usedBytes = account.used;
		long longLivedBytes = account.longLived;
		long before = account.guaranteed;
		this.used.shared += Math.max(0, usedBytes - guarantee) - account.sharedPart(usedBytes);
		this.longLived.shared += Math.max(0, longLivedBytes - guarantee) - account.sharedPart(longLivedBytes);
		this.guaranteed = guaranteed() + guarantee - before;
		account.guaranteed = guarantee;
		account.limit = most;
		this.changes.notePoolIf(guarantee != before);
		this.changes.ease(account);
	}

	void charge(Account account, long bytes) {
		this.used.add(account, bytes);
		if (bytes < 0) {
			this.changes.ease(account);
		}
	}

	void countLongLived(Account account, long bytes) {
		this.longLived.add(account, bytes);
		this.changes.notePoolIf(bytes != 0);
	}

	/**
	 * Whether the budgets allow a block. Unless some room is spoken for, the pool's own
	 * limit is the heap's to check.
	 */
	boolean admits(Account account, long size) {
		return (this.guaranteed == 0 && this.runs == 0) ? size <= account.limit - account.used
				: size <= room(account, this.used);
	}

	/** The most that an account can be given beside some usage. */
	long room(Account account, Usage usage) {
		return room(account, usage, capacity());
	}

	/** The most that the limits let an account have in an empty pool. */
	long ceiling(Account account) {
		return room(account, NOTHING, this.limit);
	}

	long room(Account account, Usage usage, long capacity) {
		long own = usage.of(account);
		long unguarded = Math.max(0, account.guaranteed - own) + Math.max(0, sharedRoom(capacity) - usage.shared);
		return Math.min(Math.min(account.limit - own, capacity - usage.total), unguarded);
	}

	boolean fits(ByAccount demand, Usage usage) {
		return fits(demand, usage, capacity());
	}

	boolean fits(ByAccount demand, Usage usage, long capacity) {
		return shortfall(demand, usage, capacity) == 0 && demand.overOwnLimit(usage) == null;
	}

	/** How many bytes must go before a demand that is within its own limits fits. */
	long shortfall(ByAccount demand, Usage usage, long capacity) {
		long shared = demand.sharedPart(usage);
		return Math.max(0, Math.max((shared > 0) ? shared - (sharedRoom(capacity) - usage.shared) : 0,
				(demand.total() > 0) ? demand.total() - (capacity - usage.total) : 0));
	}

	private long sharedRoom(long capacity) {
		return Math.max(0, capacity - this.guaranteed);
	}

}
