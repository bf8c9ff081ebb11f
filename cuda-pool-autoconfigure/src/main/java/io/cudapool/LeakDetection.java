package io.cudapool;

import java.util.Locale;

/**
 * Which buffers are watched for leaks. Watching one costs a stack trace.
 */
public enum LeakDetection {

	OFF,

	/**
	 * Some dozens a second, and every buffer that makes the pool grow, as a leak must
	 * sooner or later.
	 */
	SAMPLED,

	ALL;

	/** The name as a property spells it. */
	@Override
	public String toString() {
		return name().toLowerCase(Locale.ROOT);
	}

}
