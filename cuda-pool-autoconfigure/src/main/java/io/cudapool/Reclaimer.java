package io.cudapool;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

import io.cudapool.Allocations.Attempt;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.heap.Fence;
import io.cudapool.heap.Timeline;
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

	/** A request that waits for pending frees looks this often for other ones. */
	private static final long RETRY_NANOS = TimeUnit.MILLISECONDS.toNanos(20);

	private final Device device;

	private final IdentityHashMap<ReclaimHook, Run> runs = new IdentityHashMap<>();

	private final Map<Timeline, CompletableFuture<?>> settling = new HashMap<>();

	Reclaimer(Device device) {
		this.device = device;
	}

	/** Retries a refused request as room is made, without joining the queue. */
	Attempt reclaimFor(Request request, Attempt refused) {
		Attempt attempt = afterPendingFrees(request, refused);
		if (attempt.buffer() != null || this.device.shared.hooks.isEmpty()) {
			return attempt;
		}
		List<Run> asked = askHooks(request);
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
			await(CompletableFuture.anyOf(settle(attempt.outcome().pending())), RETRY_NANOS);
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

	/** Waits for GPU work in the background, with at most one thread for each stream. */
	synchronized CompletableFuture<?>[] settle(@Nullable Fence pending) {
		this.settling.values().removeIf(CompletableFuture::isDone);
		List<CompletableFuture<?>> waits = new ArrayList<>();
		for (Fence fence = pending; fence != null; fence = fence.next()) {
			Fence one = new Fence(fence.timeline(), fence.stamp(), null);
			waits.add(this.settling.computeIfAbsent(one.timeline(), (timeline) -> {
				CompletableFuture<?> wait = this.device.shared.background.run(() -> Fence.outlast(one));
				Background.afterwards(wait, this.device.waiters::serveSoon);
				return wait;
			}));
		}
		return waits.toArray(CompletableFuture[]::new);
	}

	/** Starts the hooks that are not running, and answers those worth waiting for. */
	synchronized List<Run> askHooks(Request request) {
		List<Run> asked = new ArrayList<>();
		if (request.isOverTenantLimit()) {
			// One tenant's own limit is no reason to empty everybody's caches.
			return asked;
		}
		this.runs.values().removeIf((run) -> run.done.isDone());
		for (ReclaimHook hook : this.device.shared.hooks) {
			Run run = this.runs.get(hook);
			if (run == null) {
				run = new Run(this.device.shared.background.run(() -> call(hook, request.bytes())), System.nanoTime());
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
