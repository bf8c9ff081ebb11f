package io.cudapool.engine.admission;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;

/**
 * What may wake the {@link Policy}'s sleeping lines. Any thread notes a change here, with
 * no lock, once it has made it.
 */
final class Changes {

	private final AtomicBoolean ofPool = new AtomicBoolean();

	private final Queue<Account> eased = new ConcurrentLinkedQueue<>();

	/** Notes that an account's waiters may have more room. */
	void ease(Account account) {
		try {
			if (!account.tickets.isEmpty() && !account.isEased.getAndSet(true)) {
				this.eased.add(account);
			}
		}
		catch (OutOfMemoryError ex) {
			account.isEased.set(false);
			notePoolIf(true);
		}
	}

	/** Notes that what every account can hope for may have changed. */
	void notePoolIf(boolean changed) {
		if (changed) {
			this.ofPool.set(true);
		}
	}

	/** Shows the accounts that were eased, and returns whether the pool has changed. */
	boolean drain(Consumer<Account> action) {
		for (Account account = this.eased.poll(); account != null; account = this.eased.poll()) {
			account.isEased.set(false);
			action.accept(account);
		}
		return this.ofPool.getAndSet(false);
	}

}
