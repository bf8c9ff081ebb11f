package io.cudapool.engine.stream;

import io.cudapool.error.Internal;

/**
 * A graph capture that the pool has opened on one of its streams.
 */
@Internal
public abstract class Capture {

	private final Thread capturer = Thread.currentThread();

	final boolean isByThisThread() {
		return Thread.currentThread().equals(this.capturer);
	}

	/** Takes over the executable graph. Called within the driver call that made it. */
	protected abstract void recorded(long graph);

}
