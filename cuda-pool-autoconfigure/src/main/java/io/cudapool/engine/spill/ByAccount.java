package io.cudapool.engine.spill;

import java.util.HashMap;
import java.util.Map;

import io.cudapool.engine.admission.Account;

/**
 * Some bytes of each account. The table's lock guards all but the reading of the total.
 */
final class ByAccount {

	private final Map<Account, Long> byAccount = new HashMap<>();

	private volatile long total;

	void add(Account account, long bytes) {
		this.byAccount.put(account, of(account) + bytes);
		this.byAccount.remove(account, 0L);
		this.total = total() + bytes;
	}

	long of(Account account) {
		return this.byAccount.getOrDefault(account, 0L);
	}

	long total() {
		return this.total;
	}

}
