package io.cudapool;

import java.time.Duration;
import java.util.Locale;

import org.jspecify.annotations.Nullable;

/**
 * An immutable snapshot of one {@link SpillGroup}.
 */
public interface SpillGroupStats {

	String name();

	/** Null for a group of the pool itself. */
	@Nullable String tenant();

	long sizeBytes();

	Place place();

	default boolean resident() {
		return place() == Place.DEVICE;
	}

	/** The time since its last use; zero while it is held. */
	Duration idleTime();

	/** Where a group's bytes are. */
	enum Place {

		DEVICE, HOST,
		/** Nowhere, until its reload function fills it again. */
		DROPPED;

		/** The name as the endpoint spells it. */
		@Override
		public String toString() {
			return name().toLowerCase(Locale.ROOT);
		}

	}

}
