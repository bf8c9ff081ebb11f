package io.cudapool.engine.admission;

import io.cudapool.error.Internal;

/**
 * Something other than memory that a ticket may wait for, and that only so many callers
 * can have at once: a model's lanes, or a group that is being reloaded.
 */
@Internal
public interface Gate {

	int width();

}
