package io.cudapool.engine.base;

import java.lang.System.Logger.Level;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * A scope that an {@link Observer} watches. It adds up the waits, and keeps an observer
 * that throws from disturbing the work. Unobserved scopes have none, and read no clock.
 */
@Internal
public final class Observed {

	private final Observer.Watch watch;

	private final AtomicLong waitedNanos = new AtomicLong();

	private final AtomicBoolean ended = new AtomicBoolean();

	private final int device;

	/** When the wait for a future began, while it lasts. Guarded by the monitor. */
	private @Nullable Long waitingSince;

	private Observed(Observer.Watch watch, int device) {
		this.watch = watch;
		this.device = device;
	}

	/** Returns null if the scope is not to be observed. */
	public static @Nullable Observed begin(Observer observer, Observer.Type type, int device, String tenant,
			@Nullable String label) {
		try {
			Observer.Watch watch = observer.begin(type, device, tenant, label);
			return (watch != null) ? new Observed(watch, device) : null;
		}
		catch (RuntimeException | Error ex) {
			Log.at(Level.WARNING, "Starting a scope's observation failed", ex);
			return null;
		}
	}

	/** Counts a wait that began at a {@link System#nanoTime}, and ends now. */
	public void waitedSince(long start) {
		this.waitedNanos.addAndGet(System.nanoTime() - start);
	}

	/** Counts the time until a future completes as a wait. */
	public void waitsFor(CompletableFuture<?> future) {
		if (!future.isDone()) {
			synchronized (this) {
				this.waitingSince = System.nanoTime();
			}
			Background.afterwards(future, this::endWait);
		}
	}

	private synchronized void endWait() {
		if (this.waitingSince != null) {
			waitedSince(this.waitingSince);
			this.waitingSince = null;
		}
	}

	/** Does some work with the observation as the thread's current one. */
	public <T extends @Nullable Object, E extends Exception> T within(Body<T, E> work) throws E {
		Runnable leave = null;
		try {
			leave = this.watch.enter();
		}
		catch (RuntimeException | Error ex) {
			Log.at(Level.WARNING, "Entering a scope's observation failed", ex);
		}
		try {
			return work.call();
		}
		finally {
			if (leave != null) {
				Log.quietly("Leaving a scope's observation", leave);
			}
		}
	}

	/** As {@link #within}, for work that the observation ends with. */
	public <T extends @Nullable Object, E extends Exception> T around(Body<T, E> work) throws E {
		try {
			return within(work);
		}
		catch (Throwable ex) {
			end(ex);
			throw ex;
		}
		finally {
			end(null);
		}
	}

	/** Ends the observation, unless it has ended. */
	public void end(@Nullable Throwable failure) {
		if (this.ended.compareAndSet(false, true)) {
			endWait();
			Log.quietly("Ending a scope's observation",
					() -> this.watch.end(this.device, this.waitedNanos.get(), failure));
		}
	}

	@FunctionalInterface
	public interface Body<T extends @Nullable Object, E extends Exception> {

		T call() throws E;

	}

}
