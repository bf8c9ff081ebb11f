package io.cudapool.engine.base;

import java.time.Duration;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The daemon threads that all devices share. Idle threads end by themselves, so nothing
 * is ever rejected and nothing needs shutting down.
 * <p>
 * A <i>chore</i> gets a thread of its own, so one that hangs delays no other; each kind
 * of chore keeps its number bounded. Whatever comes once for each request goes to the
 * timer or to the {@link Callbacks}.
 */
@Internal
public final class Background {

	static final long IDLE_SECONDS = 2;

	/** Far beyond any timeout, yet safe to add to a clock reading. */
	private static final Duration LONGEST = Duration.ofDays(36_500);

	private final ThreadPoolExecutor chores = new ThreadPoolExecutor(0, Integer.MAX_VALUE, IDLE_SECONDS,
			TimeUnit.SECONDS, new SynchronousQueue<>(), daemons("cuda-pool-worker"));

	private final Timer timer = new Timer(daemons("cuda-pool-timer"));

	private final Callbacks callbacks = new Callbacks(daemons("cuda-pool-callback"), this.timer);

	private final Queue<Runnable> sequence = new ConcurrentLinkedQueue<>();

	private final Runnable sequencer = coalesced("Sequencing", () -> {
		for (Runnable step = this.sequence.poll(); step != null; step = this.sequence.poll()) {
			Log.quietly("A step of an asynchronous scope", step);
		}
	});

	private final Callbacks movers = new Callbacks(daemons("cuda-pool-mover"), this.timer);

	public Background() {
		Log.load();
	}

	public static long nanos(Duration time) {
		return ((time.compareTo(LONGEST) > 0) ? LONGEST : time).toNanos();
	}

	/** Runs an action when a future ends, however it does. */
	@SuppressWarnings("FutureReturnValueIgnored")
	public static void afterwards(CompletableFuture<?> future, Runnable action) {
		future.whenComplete((result, error) -> action.run());
	}

	private static ThreadFactory daemons(String name) {
		return (task) -> {
			Thread thread = new Thread(null, task, name, 0, false);
			thread.setDaemon(true);
			return thread;
		};
	}

	public void execute(Runnable chore) {
		this.chores.execute(chore);
	}

	public <T extends @Nullable Object> CompletableFuture<T> supply(Supplier<T> chore) {
		return CompletableFuture.supplyAsync(chore, this.chores);
	}

	/**
	 * A chore that can be started any number of times, and runs on one thread at most.
	 * Each start is followed by a whole run.
	 */
	public Runnable coalesced(String what, Runnable chore) {
		AtomicInteger starts = new AtomicInteger();
		Runnable loop = () -> {
			int seen;
			do {
				seen = starts.get();
				Log.quietly(what, chore);
			}
			while (starts.addAndGet(-seen) > 0);
		};
		return () -> {
			if (starts.getAndIncrement() == 0) {
				try {
					execute(loop);
				}
				catch (RuntimeException | Error ex) {
					starts.set(0);
					throw ex;
				}
			}
		};
	}

	/**
	 * Runs a short step of the library's own after all those given before. The caller
	 * takes no lock.
	 */
	public void inSequence(Runnable step) {
		this.sequence.add(step);
		this.sequencer.run();
	}

	/**
	 * Where the pool does what it needs in order to go on, such as moving spill groups
	 * and closing asynchronous scopes. No code of users' runs there.
	 */
	public Executor movers() {
		return this.movers;
	}

	/** Where users' futures are completed. */
	public Executor callbacks() {
		return this.callbacks;
	}

	/**
	 * Runs a task on the timer's own thread, so it must be short and never block. It is
	 * run again if it meets a full Java heap.
	 */
	public Future<?> after(long delayNanos, Runnable task) {
		return this.timer.schedule(delayNanos, 0, task);
	}

	public Future<?> everySecond(Runnable chore) {
		long second = TimeUnit.SECONDS.toNanos(1);
		return this.timer.schedule(second, second, () -> execute(() -> Log.quietly("A chore", chore)));
	}

}
