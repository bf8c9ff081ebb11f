package io.cudapool.engine.base;

import io.cudapool.error.Internal;

/**
 * The counts of one kind of memory.
 */
@Internal
public record Counts(long hits, long misses, long failures) {

	public Counts minus(Counts earlier) {
		return new Counts(Math.max(0, this.hits - earlier.hits), Math.max(0, this.misses - earlier.misses),
				this.failures - earlier.failures);
	}

}
