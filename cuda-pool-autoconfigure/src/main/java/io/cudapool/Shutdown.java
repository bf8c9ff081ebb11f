package io.cudapool;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.driver.DriverCalls;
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

	private final Shared shared;

	private final List<Device> devices;

	private final long deadline;

	/**
	 * Whether the work ended in time. The first answer, the worker's or the clock's,
	 * holds.
	 */
	private final CompletableFuture<Boolean> finished = new CompletableFuture<>();

	Shutdown(Shared shared, List<Device> devices, Duration timeout) {
		this.shared = shared;
		this.devices = devices;
		this.deadline = System.nanoTime() + Math.max(SHORTEST_WAIT_NANOS, Background.nanos(timeout));
	}

	void run() {
		this.devices.forEach(Device::markClosed);
		this.devices.forEach(this::reportWhatIsOpen);
		CompletableFuture<?> freeing = this.shared.background.run(this::freeOnceIdle);
		boolean idle = this.finished.completeOnTimeout(false, this.deadline - System.nanoTime(), TimeUnit.NANOSECONDS)
			.join();
		if (idle) {
			freeing.join();
		}
		else {
			Device.LOG.log(Level.WARNING, "GPU work was still running at shutdown, so the pools' memory is left for"
					+ " the end of the process to free. Raise cuda.pool.shutdown-timeout to wait longer.");
			this.devices.forEach(Shutdown::stopSharing);
		}
		for (Device device : this.devices) {
			device.heap.abandon();
			attempt(device, () -> device.context.close(idle));
		}
	}

	private void freeOnceIdle() {
		boolean sealed = true;
		for (Device device : this.devices) {
			sealed &= device.context.seal(this.deadline);
		}
		if (sealed && this.devices.stream().allMatch(this::awaitQueuedWork) && this.finished.complete(true)) {
			this.devices.forEach(this::free);
		}
	}

	/**
	 * No work runs on a failed device. Any other error proves nothing, so it tries again.
	 */
	private boolean awaitQueuedWork(Device device) {
		while (device.context.isStarted() && device.failure() == null && !this.finished.isDone()) {
			try {
				device.context.run(DriverCalls::synchronizeContext);
				return true;
			}
			catch (CudaDriverException ex) {
				LockSupport.parkNanos(RETRY_NANOS);
			}
		}
		return !this.finished.isDone();
	}

	private void free(Device device) {
		device.closers.stream()
			.sorted(Comparator.comparingInt(Shutdown::turnOf))
			.forEachOrdered((closer) -> attempt(device, closer));
		attempt(device, () -> this.shared.pinned.closeWith(device));
		attempt(device, device.heap::close);
		attempt(device, device.streams::close);
		attempt(device, device.events::close);
		attempt(device, device.modules::close);
	}

	/** Servers and handles go before their pools, and imports before what they import. */
	private static int turnOf(Runnable closer) {
		if (closer instanceof DriverPool pool) {
			return (pool.origin == DriverPool.Origin.IMPORTED) ? 1 : 2;
		}
		return 0;
	}

	/** A server needs nothing of the GPU, and would keep its socket from a successor. */
	private static void stopSharing(Device device) {
		device.closers.stream()
			.filter(PoolServer.Closer.class::isInstance)
			.forEach((closer) -> attempt(device, closer));
	}

	private void reportWhatIsOpen(Device device) {
		long used = device.heap.used();
		if (used > 0) {
			StringBuilder message = new StringBuilder("Device " + device.id() + " is closing with "
					+ MemorySize.format(used) + " in open buffers: " + device.holders.describe(used) + ".");
			device.leaks.reports(false)
				.stream()
				.limit(LEAKS_SHOWN)
				.forEach((report) -> message.append(System.lineSeparator()).append(LeakTracker.describe(report)));
			Device.LOG.log(Level.WARNING, message.toString());
		}
		long pinned = this.shared.pinned.usedBytesOn(device);
		long others = device.closers.stream()
			.filter((closer) -> !(closer instanceof DriverPool pool) || pool.isInUse())
			.count();
		if (pinned > 0 || others > 0) {
			Device.LOG.log(Level.WARNING,
					"Device " + device.id() + " is closing with " + MemorySize.format(pinned)
							+ " in open pinned buffers and " + others
							+ " managed allocations, graphs, driver pools or shares still open.");
		}
	}

	/** One step that fails must not keep the others from freeing what they can. */
	private static void attempt(Device device, Runnable step) {
		try {
			step.run();
		}
		catch (RuntimeException ex) {
			Device.LOG.log((device.failure() != null) ? Level.DEBUG : Level.WARNING,
					"A step in closing device " + device.id() + " failed", ex);
		}
	}

}
