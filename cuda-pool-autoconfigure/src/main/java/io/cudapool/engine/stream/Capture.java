package io.cudapool.engine.stream;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

import io.cudapool.error.Internal;

/**
 * A graph capture that the pool has opened on one of its streams.
 */
@Internal
public abstract class Capture {

	private final Thread capturer = Thread.currentThread();

	private final Set<Modules.Retainer> modules = ConcurrentHashMap.newKeySet();

	final void keepLoaded(Modules.Retainer module) {
		this.modules.add(module);
	}

	/** Lets its kernels' modules be unloaded, once the driver's graph is gone. */
	protected final void releaseModules() {
		this.modules.clear();
	}

	final boolean isByThisThread() {
		return Thread.currentThread().equals(this.capturer);
	}

	/** Takes over the executable graph. Called within the driver call that made it. */
	protected abstract void recorded(long graph);

}
