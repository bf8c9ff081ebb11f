package io.cudapool.engine.admission;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongSupplier;

import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.error.Internal;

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

	public static final long GRACE_NANOS = TimeUnit.SECONDS.toNanos(1);

	private final List<Hook> hooks;

	private final int device;

	private final Background background;

	private final Runnable afterCall;

	private final Map<Hook, Calls> calls = new HashMap<>();

	private final Set<Thread> calling = ConcurrentHashMap.newKeySet();

	private final AtomicLong moments = new AtomicLong();

	/** The moment when a hook last gave something up. */
	volatile long lastFree;

	private final LongSupplier clock;

	/** {@code hooks} may change at any time. */
	public Hooks(List<Hook> hooks, int device, Background background, LongSupplier clock, Runnable afterCall) {
		this.clock = clock;
		this.hooks = hooks;
		this.device = device;
		this.background = background;
		this.afterCall = afterCall;
	}

	boolean isEmpty() {
		return this.hooks.isEmpty();
	}

	/** A number that orders shortfalls and calls, even within one tick of the clock. */
	public long moment() {
		return this.moments.incrementAndGet();
	}

	/** Notes a free, if it is a hook that makes it. */
	void noteFree() {
		if (this.calling.contains(Thread.currentThread())) {
			this.lastFree = moment();
		}
	}

	/**
	 * Starts the idle hooks that have yet to answer.
	 * @param since the {@link #moment} when the shortfall began
	 */
	public synchronized void ask(long bytes, long since) {
		this.calls.entrySet().removeIf((entry) -> !entry.getValue().running && !this.hooks.contains(entry.getKey()));
		for (Hook hook : this.hooks) {
			Calls its = this.calls.computeIfAbsent(hook, (key) -> new Calls());
			if (!its.running && its.started < since) {
				long now = moment();
				this.background.execute(() -> run(hook, bytes, its, now));
				its.running = true;
				its.runningSinceNanos = this.clock.getAsLong();
			}
		}
	}

	/** Has the next shortfall ask every hook, even for what it has answered. */
	synchronized void forgetAnswers() {
		this.calls.values().forEach((its) -> its.started = 0);
	}

	/** Every hook has answered the shortfalls that began before this moment. */
	synchronized long answered() {
		long now = this.clock.getAsLong();
		return this.hooks.stream()
			.map(this.calls::get)
			.filter((its) -> its == null || !its.running || now - its.runningSinceNanos < GRACE_NANOS)
			.mapToLong((its) -> (its != null) ? its.started : 0)
			.min()
			.orElse(Long.MAX_VALUE);
	}

	private void run(Hook hook, long bytes, Calls its, long started) {
		this.calling.add(Thread.currentThread());
		Log.quietly("The reclaim hook " + hook.name(), () -> hook.reclaim(this.device, bytes));
		this.calling.remove(Thread.currentThread());
		synchronized (this) {
			its.started = started;
			its.running = false;
		}
		this.afterCall.run();
	}

	/** One of the application's hooks. Equal ones are the same hook. */
	public interface Hook {

		String name();

		void reclaim(int device, long bytes);

	}

	/** What is known of one hook's calls. The monitor guards it. */
	private static final class Calls {

		/** The moment when the last call that has ended began. */
		private long started;

		private boolean running;

		private long runningSinceNanos;

	}

}
