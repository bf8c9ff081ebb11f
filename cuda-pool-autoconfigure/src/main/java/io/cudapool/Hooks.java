package io.cudapool;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

import org.jspecify.annotations.Nullable;

/**
 * Calls the application's reclaim hooks for one device, on background threads, and never
 * one hook twice at once.
 * <p>
 * A hook has <i>answered</i> a request once a call that began after the request's arrival
 * has ended. An earlier call does not count, as it may have been all but over.
 */
final class Hooks {

	/** How long a call is waited for. */
	static final long GRACE_NANOS = TimeUnit.SECONDS.toNanos(1);

	private final Device device;

	private final IdentityHashMap<ReclaimHook, Call> latest = new IdentityHashMap<>();

	Hooks(Device device) {
		this.device = device;
	}

	/**
	 * Starts the idle hooks that have yet to answer a request.
	 * @param arrival the request's, by {@link System#nanoTime}
	 * @return the calls worth waiting for, after which the caller should ask again
	 */
	synchronized List<Call> ask(Request request, long arrival) {
		List<Call> awaited = new ArrayList<>();
		if (request.isOverTenantLimit()) {
			// One tenant's own limit is no reason to empty everybody's caches.
			return awaited;
		}
		List<ReclaimHook> hooks = this.device.shared.hooks;
		this.latest.entrySet().removeIf((last) -> last.getValue().done.isDone() && !hooks.contains(last.getKey()));
		for (ReclaimHook hook : hooks) {
			Call call = this.latest.get(hook);
			if (call == null || (call.done.isDone() && call.started - arrival < 0)) {
				awaited.add(start(hook, request.bytes(), (call != null) ? call.started : null));
			}
			else if (!call.hasAnswered(arrival) && call.nanosLeft() > 0) {
				awaited.add(call);
			}
		}
		return awaited;
	}

	/** Whether no hook is about to give memory back. */
	synchronized boolean isQuiet() {
		return this.latest.values().stream().allMatch((call) -> call.done.isDone() || call.nanosLeft() <= 0);
	}

	private Call start(ReclaimHook hook, long bytes, @Nullable Long previousStarted) {
		Background background = this.device.shared.background;
		long started = System.nanoTime();
		Call call = new Call(background.run(() -> call(hook, bytes)), started, previousStarted);
		this.latest.put(hook, call);
		Background.afterwards(call.done, () -> this.device.waiters.afterHook(started));
		return call;
	}

	private void call(ReclaimHook hook, long bytes) {
		try {
			hook.reclaim(this.device.pool, bytes);
		}
		catch (RuntimeException | Error ex) {
			Device.LOG.log(Level.WARNING, "The reclaim hook " + hook.getClass().getName() + " failed", ex);
		}
	}

	/** One call of a hook. */
	record Call(CompletableFuture<?> done, long started, @Nullable Long previousStarted) {

		long nanosLeft() {
			return GRACE_NANOS - (System.nanoTime() - this.started);
		}

		private boolean hasAnswered(long arrival) {
			return (this.done.isDone() && this.started - arrival >= 0)
					|| (this.previousStarted != null && this.previousStarted - arrival >= 0);
		}

	}

}
