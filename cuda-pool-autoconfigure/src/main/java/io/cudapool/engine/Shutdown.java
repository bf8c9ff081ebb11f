package io.cudapool.engine;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.transfer.PinnedHeap;
import io.cudapool.error.CudaDriverException;

/**
 * Closes devices. All stop taking work, then all finish what is queued, and only then is
 * any memory freed, since one device's work may use another's memory. The waiting happens
 * on another thread, so that the caller can give up on it.
 */
final class Shutdown {

	private static final int LEAKS_SHOWN = 3;

	/** Even a timeout of 0 gives an idle device the time to say that it is idle. */
	private static final long SHORTEST_WAIT_NANOS = TimeUnit.MILLISECONDS.toNanos(500);

	private static final long RETRY_NANOS = TimeUnit.MILLISECONDS.toNanos(10);

	private final Background background;

	private final PinnedHeap pinned;

	private final List<Device> devices;

	private final long patienceNanos;

	/** The devices whose heaps stay, because a guest still has memory there. */
	private volatile List<Device> keeping = List.of();

	private volatile long deadline;

	/**
	 * Whether the work ended in time. The first answer, the worker's or the clock's,
	 * holds.
	 */
	private final CompletableFuture<Boolean> finished = new CompletableFuture<>();

	Shutdown(Background background, PinnedHeap pinned, List<Device> devices, Duration timeout) {
		this.background = background;
		this.pinned = pinned;
		this.devices = devices;
		this.patienceNanos = Math.max(SHORTEST_WAIT_NANOS, Background.nanos(timeout));
	}

	void run() {
		refuseWork();
		this.deadline = System.nanoTime() + this.patienceNanos;
		CompletableFuture<?> freeing = this.background.supply(this::freeOnceIdle);
		boolean idle = this.finished.completeOnTimeout(false, this.deadline - System.nanoTime(), TimeUnit.NANOSECONDS)
			.join();
		this.devices.forEach((device) -> device.lifecycle.markWorkEnded());
		if (idle) {
			freeing.join();
		}
		else {
			Log.at(Level.WARNING, "GPU work was still running at shutdown, so the pools' memory is left for"
					+ " the end of the process to free. Raise cuda.pool.shutdown-timeout to wait longer.");
			// A server would keep its socket from a successor.
			this.devices.forEach((device) -> close(device, Closers.Phase.SHARES));
		}
		for (Device device : this.devices) {
			device.heap.abandon();
			attempt(device, () -> device.lifecycle.context.close(idle && !this.keeping.contains(device)));
			if (idle && this.keeping.contains(device)) {
				attempt(device, device.kept::afterShutdown);
			}
		}
	}

	private void refuseWork() {
		this.devices.forEach((device) -> device.lifecycle.markClosed());
		this.keeping = this.devices.stream().filter((device) -> device.kept.bytes() > 0).toList();
		this.devices.forEach((device) -> attempt(device, device.waiting::failImpossible));
		this.devices.forEach((device) -> attempt(device, () -> reportWhatIsOpen(device)));
	}

	private boolean freeOnceIdle() {
		this.keeping.forEach((device) -> attempt(device, () -> device.heap.trim(0, true)));
		boolean sealed = true;
		for (Device device : this.devices) {
			attempt(device, device.events.completions::close);
			// Under its lock, so that no block is half-way in or out when the driver is
			// sealed.
			device.heap.run(device.heap::abandon);
			sealed &= device.lifecycle.context.seal(this.deadline);
		}
		boolean idle = sealed && this.devices.stream().allMatch(this::awaitQueuedWork) && this.finished.complete(true);
		if (idle) {
			this.devices.forEach(this::free);
		}
		return idle;
	}

	/**
	 * No work runs on a failed device. Any other error proves nothing, so it tries again.
	 */
	private boolean awaitQueuedWork(Device device) {
		while (device.lifecycle.context.isStarted() && device.lifecycle.failure() == null && !this.finished.isDone()) {
			attempt(device, device.streams::endCaptures);
			try {
				device.lifecycle.context.run(DriverCalls::synchronizeContext);
				return true;
			}
			catch (CudaDriverException ex) {
				LockSupport.parkNanos(RETRY_NANOS);
			}
		}
		return !this.finished.isDone();
	}

	private void free(Device device) {
		for (Closers.Phase phase : Closers.Phase.values()) {
			close(device, phase);
		}
		attempt(device, () -> this.pinned.closeWith(device.lifecycle));
		if (!this.keeping.contains(device)) {
			attempt(device, device.heap::close);
		}
		attempt(device, device.streams::close);
		attempt(device, device.events::close);
		attempt(device, device.modules::close);
	}

	private static void close(Device device, Closers.Phase phase) {
		device.lifecycle.closers.in(phase).forEach((closer) -> attempt(device, closer));
	}

	private void reportWhatIsOpen(Device device) {
		long kept = device.kept.bytes() + device.models.all().stream().mapToLong(Models.Usage::usedBytes).sum();
		long used = device.heap.used();
		if (used > kept) {
			StringBuilder message = new StringBuilder("Device " + device.id() + " is closing with " + Text.bytes(used)
					+ " in open buffers: " + device.labels.describe(used) + ".");
			device.leaks.open()
				.stream()
				.limit(LEAKS_SHOWN)
				.forEach((report) -> message.append(System.lineSeparator()).append(report.describe()));
			Log.at(Level.WARNING, message.toString());
		}
		long pinned = Math.max(0,
				this.pinned.usedBytesOn(device.lifecycle) - this.devices.stream()
					.flatMap((any) -> any.models.all().stream())
					.mapToLong(Models.Usage::pinnedBytes)
					.sum());
		long others = device.lifecycle.closers.leftOpen() + (device.driverPools.isHeapPoolOpen() ? 1 : 0);
		if (pinned > 0 || others > 0) {
			Log.at(Level.WARNING,
					"Device " + device.id() + " is closing with " + Text.bytes(pinned) + " in open pinned buffers and "
							+ others + " managed allocations, graphs, driver pools or shares still open.");
		}
	}

	/** One step that fails must not keep the others from freeing what they can. */
	private static void attempt(Device device, Runnable step) {
		try {
			step.run();
		}
		catch (RuntimeException | Error ex) {
			Log.at((device.lifecycle.failure() != null) ? Level.DEBUG : Level.WARNING,
					"A step in closing device " + device.id() + " failed", ex);
		}
	}

}
