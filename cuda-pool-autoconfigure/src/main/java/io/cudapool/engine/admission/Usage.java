package io.cudapool.engine.admission;

import java.util.HashMap;
import java.util.Map;

/** Some bytes of each account, with the sums that the budgets go by. */
abstract class Usage {

	long total;

	/** What lies beyond the accounts' guarantees. */
	long shared;

	abstract long of(Account account);

	abstract void set(Account account, long bytes);

	final void add(Account account, long bytes) {
		long before = of(account);
		this.shared += account.sharedPart(before + bytes) - account.sharedPart(before);
		this.total += bytes;
		set(account, before + bytes);
	}

	/** A copy that can be changed without changing this. */
	final Usage fork() {
		Usage base = this;
		Usage fork = new Usage() {

			private final Map<Account, Long> changed = new HashMap<>();

			@Override
			long of(Account account) {
				return this.changed.getOrDefault(account, base.of(account));
			}

			@Override
			void set(Account account, long bytes) {
				this.changed.put(account, bytes);
			}

		};
		fork.total = this.total;
		fork.shared = this.shared;
		return fork;
	}

}
