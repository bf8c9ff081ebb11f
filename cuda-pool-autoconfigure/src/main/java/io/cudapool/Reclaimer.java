package io.cudapool;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

import io.cudapool.Allocations.Attempt;
import io.cudapool.Hooks.Call;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Waits for room on a device: for the GPU work that holds closed buffers back, and for
 * the application's hooks. Both run on background threads, so that whoever needs the room
 * can stop waiting. Its monitor is never held across them.
 */
final class Reclaimer {

	/** A request that waits for pending frees looks this often for other ones. */
	private static final long RETRY_NANOS = TimeUnit.MILLISECONDS.toNanos(20);

	private final Device device;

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
		long arrival = System.nanoTime();
		List<Call> awaited;
		do {
			awaited = this.device.hooks.ask(request, arrival);
			if (!awaited.isEmpty()) {
				await(CompletableFuture.anyOf(awaited.stream().map(Call::done).toArray(CompletableFuture[]::new)),
						awaited.stream().mapToLong(Call::nanosLeft).max().orElse(0));
			}
			attempt = afterPendingFrees(request, this.device.allocations.attempt(request));
		}
		while (attempt.buffer() == null && !awaited.isEmpty());
		return attempt;
	}

	private Attempt afterPendingFrees(Request request, Attempt first) {
		long patience = Math.max(Hooks.GRACE_NANOS, Background.nanos(this.device.setup.settings.acquireTimeout()));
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

}
