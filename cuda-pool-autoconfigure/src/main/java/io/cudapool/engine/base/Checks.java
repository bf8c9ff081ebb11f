package io.cudapool.engine.base;

import java.time.Duration;

import io.cudapool.error.Internal;
import io.cudapool.error.InvalidSettingException;

/**
 * Checks of the arguments that many calls take.
 */
@Internal
public final class Checks {

	private Checks() {
	}

	public static void requireNotNegative(long bytes) {
		if (bytes < 0) {
			throw new IllegalArgumentException(
					"Cannot allocate " + bytes + " bytes. Did a product overflow? Compute sizes as long.");
		}
	}

	public static void requireNotNegative(String setting, Duration time) {
		if (time.isNegative()) {
			throw new InvalidSettingException(setting, time, "It is negative.", "Write a time such as 30s, or 0.",
					null);
		}
	}

	public static void requireTenantName(String name) {
		if (name.isBlank()) {
			throw new InvalidSettingException("tenants", name, "The name is blank.", "Give the tenant a name.", null);
		}
	}

}
