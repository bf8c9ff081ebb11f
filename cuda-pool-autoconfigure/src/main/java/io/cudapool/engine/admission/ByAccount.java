package io.cudapool.engine.admission;

import java.util.HashMap;
import java.util.Map;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Some bytes of each account, such as those that one request wants of their budgets. It
 * has no lock, but any thread may read the total.
 */
@Internal
public final class ByAccount {

	/** An account with no bytes has no entry. */
	public final Map<Account, Long> parts = new HashMap<>(2);

	private volatile long total;

	public ByAccount add(Account account, long bytes) {
		this.parts.put(account, of(account) + bytes);
		this.parts.remove(account, 0L);
		this.total = total() + bytes;
		return this;
	}

	public long of(Account account) {
		return this.parts.getOrDefault(account, 0L);
	}

	public long total() {
		return this.total;
	}

	/** An account whose own limit has no room for its part, beside some usage. */
	@Nullable Account overOwnLimit(Usage usage) {
		for (Map.Entry<Account, Long> part : this.parts.entrySet()) {
			if (part.getValue() > part.getKey().limit - usage.of(part.getKey())) {
				return part.getKey();
			}
		}
		return null;
	}

	/** How much of it lies beyond the guarantees, beside some usage. */
	long sharedPart(Usage usage) {
		long shared = 0;
		for (Map.Entry<Account, Long> part : this.parts.entrySet()) {
			Account account = part.getKey();
			shared += account.sharedPart(usage.of(account) + part.getValue()) - account.sharedPart(usage.of(account));
		}
		return shared;
	}

}
