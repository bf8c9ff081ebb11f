package io.cudapool.engine.admission;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Calls the application's reclaim hooks for one device, on background threads, and never
 * one hook twice at once.
 * <p>
 * A hook has <i>answered</i> a shortfall once a call that began after it has ended. An
 * earlier call does not count, as it may have been all but over. A call that hangs counts
 * as an answer after a second.
 */
@Internal
public final class Hooks {

	static final long GRACE_NANOS = TimeUnit.SECONDS.toNanos(1);

	private final List<Hook> hooks;

	private final int device;

	private final Background background;

	private final Runnable afterCall;

	private final Map<Hook, Call> latest = new HashMap<>();

	private final Set<Thread> calling = ConcurrentHashMap.newKeySet();

	private final AtomicLong frees = new AtomicLong();

	/** {@code hooks} may change at any time. */
	public Hooks(List<Hook> hooks, int device, Background background, Runnable afterCall) {
		this.hooks = hooks;
		this.device = device;
		this.background = background;
		this.afterCall = afterCall;
	}

	boolean isEmpty() {
		return this.hooks.isEmpty();
	}

	/** Counts a free, if it is a hook that makes it. */
	void noteFree() {
		if (this.calling.contains(Thread.currentThread())) {
			this.frees.incrementAndGet();
		}
	}

	/** A number that is new whenever a hook has given something up. */
	long frees() {
		return this.frees.get();
	}

	/**
	 * Starts the idle hooks that have yet to answer.
	 * @param since when the shortfall began, by {@link System#nanoTime}
	 */
	public synchronized void ask(long bytes, long since) {
		this.latest.entrySet().removeIf((last) -> last.getValue().done && !this.hooks.contains(last.getKey()));
		for (Hook hook : this.hooks) {
			Call last = this.latest.get(hook);
			if (last == null || (last.done && last.started - since < 0)) {
				Call call = new Call(last);
				this.background.execute(() -> run(hook, bytes, call));
				this.latest.put(hook, call);
			}
		}
	}

	/** Whether every hook had answered at some moment. */
	synchronized boolean hadAnswered(long since, long moment) {
		return this.hooks.stream()
			.map(this.latest::get)
			.allMatch((call) -> call != null
					&& (call.answered(since, moment) || (call.previous != null && call.previous.answered(since, moment))
							|| (!call.done && moment - call.started >= GRACE_NANOS)));
	}

	private void run(Hook hook, long bytes, Call call) {
		this.calling.add(Thread.currentThread());
		Log.quietly("The reclaim hook " + hook.name(), () -> hook.reclaim(this.device, bytes));
		this.calling.remove(Thread.currentThread());
		synchronized (this) {
			call.ended = System.nanoTime();
			call.done = true;
		}
		this.afterCall.run();
	}

	/** One of the application's hooks. Equal ones are the same hook. */
	public interface Hook {

		String name();

		void reclaim(int device, long bytes);

	}

	private static final class Call {

		private final long started = System.nanoTime();

		private @Nullable Call previous;

		private long ended;

		private boolean done;

		Call(@Nullable Call previous) {
			this.previous = previous;
			if (previous != null) {
				previous.previous = null;
			}
		}

		boolean answered(long since, long moment) {
			return this.done && this.started - since >= 0 && moment - this.ended >= 0;
		}

	}

}
