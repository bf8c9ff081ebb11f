package io.cudapool;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

import io.cudapool.Allocations.Attempt;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.heap.Fence;
import org.jspecify.annotations.Nullable;

/**
 * The two slow ways of making room on a device: asking the application's hooks, and
 * waiting for the GPU work that holds closed buffers back. Both run on background
 * threads, so that whoever needs the room can stop waiting. Its monitor is never held
 * across them.
 */
final class Reclaimer {

	/** How long a hook is waited for. */
	static final long GRACE_NANOS = TimeUnit.SECONDS.toNanos(1);

	private final Device device;

	private final IdentityHashMap<ReclaimHook, Run> runs = new IdentityHashMap<>();

	private volatile CompletableFuture<?> settling = CompletableFuture.completedFuture(null);

	Reclaimer(Device device) {
		this.device = device;
	}

	/** Retries a refused request as room is made, without joining the queue. */
	Attempt reclaimFor(Request request, Attempt refused) {
		Attempt attempt = afterPendingFrees(request, refused);
		if (attempt.buffer() != null || this.device.shared.hooks.isEmpty()) {
			return attempt;
		}
		List<Run> asked = askHooks(request.bytes());
		do {
			if (!asked.isEmpty()) {
				await(CompletableFuture.anyOf(asked.stream().map(Run::done).toArray(CompletableFuture[]::new)),
						asked.stream().mapToLong(Run::nanosLeft).max().orElse(0));
			}
			asked.removeIf((run) -> !run.isAwaited());
			attempt = afterPendingFrees(request, this.device.allocations.attempt(request));
		}
		while (attempt.buffer() == null && !asked.isEmpty());
		return attempt;
	}

	private Attempt afterPendingFrees(Request request, Attempt first) {
		long patience = Math.max(GRACE_NANOS, Background.nanos(this.device.setup.settings.acquireTimeout()));
		long start = System.nanoTime();
		Attempt attempt = first;
		while (attempt.outcome().pending() != null && System.nanoTime() - start < patience) {
			settle(attempt.outcome().pending());
			await(this.settling, patience - (System.nanoTime() - start));
			this.device.requireSound();
			attempt = this.device.allocations.attempt(request);
		}
		return attempt;
	}

	private void await(CompletableFuture<?> future, long nanos) {
		try {
			future.get(nanos, TimeUnit.NANOSECONDS);
		}
		catch (ExecutionException | TimeoutException ex) {
			Device.LOG.log(Level.DEBUG, "Gave up waiting for room on device " + this.device.id(), ex);
		}
		catch (InterruptedException ex) {
			Thread.currentThread().interrupt();
			throw new WaitInterruptedException(
					"Interrupted while memory was reclaimed on device " + this.device.id() + ".", ex);
		}
	}

	/** Waits for GPU work in the background, unless an earlier wait is still on. */
	synchronized void settle(@Nullable Fence pending) {
		if (this.settling.isDone()) {
			this.settling = this.device.shared.background.run(() -> Fence.await(pending));
			Background.afterwards(this.settling, this.device.waiters::serveSoon);
		}
	}

	/** Starts the hooks that are not running, and answers those worth waiting for. */
	synchronized List<Run> askHooks(long bytes) {
		List<Run> asked = new ArrayList<>();
		for (ReclaimHook hook : this.device.shared.hooks) {
			Run run = this.runs.get(hook);
			if (run == null || run.done.isDone()) {
				run = new Run(this.device.shared.background.run(() -> call(hook, bytes)), System.nanoTime());
				Background.afterwards(run.done, this.device.waiters::serveSoon);
				this.runs.put(hook, run);
			}
			asked.add(run);
		}
		asked.removeIf((run) -> !run.isAwaited());
		return asked;
	}

	/** Whether no hook is about to give memory back. */
	synchronized boolean isQuiet() {
		return this.runs.values().stream().noneMatch(Run::isAwaited);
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
	record Run(CompletableFuture<?> done, long started) {

		long nanosLeft() {
			return GRACE_NANOS - (System.nanoTime() - this.started);
		}

		boolean isAwaited() {
			return !this.done.isDone() && nanosLeft() > 0;
		}

	}

}
