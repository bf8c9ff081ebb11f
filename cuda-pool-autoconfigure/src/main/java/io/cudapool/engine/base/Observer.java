package io.cudapool.engine.base;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Watches scopes from outside the core, as a tracing library does. It is never called
 * under a lock.
 */
@Internal
public interface Observer {

	/**
	 * Called on the thread that asks for the scope.
	 * @param tenant empty for none
	 * @return null to leave this scope unobserved
	 */
	@Nullable Watch begin(Type type, int device, String tenant, @Nullable String label);

	enum Type {

		BLOCKING, ASYNC, MODEL

	}

	/** One scope's observation. */
	interface Watch {

		/** Makes it this thread's current one, until the result is run on this thread. */
		Runnable enter();

		/** Called once, on any thread. */
		void end(int device, long waitedNanos, @Nullable Throwable failure);

	}

}
