package io.cudapool.engine.admission;

import java.util.HashMap;
import java.util.Map;
import java.util.function.ObjLongConsumer;
import java.util.function.ToLongFunction;

/** Some bytes of each account, with the sums that the budgets go by. */
final class Usage {

	long total;

	/** What lies beyond the accounts' guarantees. */
	long shared;

	private final ToLongFunction<Account> getter;

	private final ObjLongConsumer<Account> setter;

	Usage(ToLongFunction<Account> getter, ObjLongConsumer<Account> setter) {
		this.getter = getter;
		this.setter = setter;
	}

	long of(Account account) {
		return this.getter.applyAsLong(account);
	}

	void add(Account account, long bytes) {
		long before = of(account);
		this.shared += account.sharedPart(before + bytes) - account.sharedPart(before);
		this.total += bytes;
		this.setter.accept(account, before + bytes);
	}

	/** A copy that can be changed without changing this. */
	Usage fork() {
		Map<Account, Long> changed = new HashMap<>();
		Usage fork = new Usage((account) -> changed.getOrDefault(account, of(account)), changed::put);
		fork.total = this.total;
		fork.shared = this.shared;
		return fork;
	}

}
