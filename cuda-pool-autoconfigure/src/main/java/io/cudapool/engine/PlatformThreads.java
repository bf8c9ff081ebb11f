package io.cudapool.engine;

import java.util.concurrent.CompletionException;
import java.util.concurrent.Semaphore;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.VirtualThreads;
import io.cudapool.engine.base.Background;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Platform threads that run native calls in the place of virtual ones, which could change
 * carriers between two calls, and would pin one during a long call.
 */
@Internal
public final class PlatformThreads {

	private final Background background;

	private final Semaphore permits = new Semaphore(256);

	PlatformThreads(Background background) {
		this.background = background;
	}

	/** Runs an action on this thread, or on a stand-in if this one is virtual. */
	public <T extends @Nullable Object> T call(Supplier<T> action) {
		if (!VirtualThreads.isCurrent()) {
			return action.get();
		}
		this.permits.acquireUninterruptibly();
		try {
			return this.background.supply(action).join();
		}
		catch (CompletionException ex) {
			throw Cleanup.unchecked((ex.getCause() != null) ? ex.getCause() : ex);
		}
		finally {
			this.permits.release();
		}
	}

}
