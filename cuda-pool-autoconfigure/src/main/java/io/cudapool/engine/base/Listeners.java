package io.cudapool.engine.base;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

import io.cudapool.error.Internal;

/**
 * Those who are told when something has changed. One that throws is logged, and disturbs
 * neither the others nor the change.
 */
@Internal
public final class Listeners {

	/** Copied on write, so that telling them allocates nothing. */
	private volatile Runnable[] all = {};

	private final String step;

	/** {@code subject} names what changes, for the log. */
	public Listeners(String subject) {
		this.step = "Reacting to a change of " + subject;
	}

	/** Has a listener told of each change, until the result is run. */
	public synchronized Runnable add(Runnable listener) {
		this.all = Stream.concat(Stream.of(this.all), Stream.of(listener)).toArray(Runnable[]::new);
		return () -> remove(listener);
	}

	private synchronized void remove(Runnable listener) {
		List<Runnable> rest = new ArrayList<>(List.of(this.all));
		rest.remove(listener);
		this.all = rest.toArray(Runnable[]::new);
	}

	/** Tells each listener on this thread, in the order in which they were added. */
	public void changed() {
		for (Runnable listener : this.all) {
			Log.quietly(this.step, listener);
		}
	}

}
