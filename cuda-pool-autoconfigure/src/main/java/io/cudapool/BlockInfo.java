package io.cudapool;

import java.util.Locale;

import org.jspecify.annotations.Nullable;

/**
 * One block of a pool, as it was when the blocks were listed.
 */
public interface BlockInfo {

	long address();

	long sizeBytes();

	/** What its holder asked for; 0 unless it is used. */
	long requestedBytes();

	State state();

	/** The handle of a used block's home stream; else 0. */
	long streamHandle();

	@Nullable String label();

	@Nullable String tenant();

	/** What a block is doing. */
	enum State {

		USED, FREE,

		/** Free, but queued GPU work may still use some of it. */
		PENDING;

		/** The name as the endpoint spells it. */
		@Override
		public String toString() {
			return name().toLowerCase(Locale.ROOT);
		}

	}

}
