package io.cudapool.engine.admission;

import java.util.HashMap;
import java.util.Map;

import org.jspecify.annotations.Nullable;

/** The bytes that one request wants of each account's budget. */
final class Demand {

	final Map<Account, Long> parts = new HashMap<>(2);

	long total;

	Demand add(Account account, long bytes) {
		if (bytes > 0) {
			this.parts.merge(account, bytes, Long::sum);
			this.total += bytes;
		}
		return this;
	}

	long of(Account account) {
		return this.parts.getOrDefault(account, 0L);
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
