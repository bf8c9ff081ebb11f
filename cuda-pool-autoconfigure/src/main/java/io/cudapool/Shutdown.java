package io.cudapool;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;

import io.cudapool.driver.DriverCalls;

/**
 * Closes devices. All stop taking work, then all finish what is queued, and only then is
 * any memory freed, since one device's work may use another's memory.
 */
final class Shutdown {

	private static final int LEAKS_SHOWN = 3;

	/** Even a timeout of 0 gives an idle device the time to say that it is idle. */
	private static final long SHORTEST_WAIT_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

	private final Shared shared;

	private final List<Device> devices;

	private final long deadline;

	Shutdown(Shared shared, List<Device> devices, Duration timeout) {
		this.shared = shared;
		this.devices = devices;
		this.deadline = System.nanoTime() + Math.max(SHORTEST_WAIT_NANOS, Background.nanos(timeout));
	}

	void run() {
		this.devices.forEach(Device::markClosed);
		this.devices.forEach(Shutdown::reportOpenBuffers);
		List<Device> started = this.devices.stream().filter((device) -> device.context.isStarted()).toList();
		boolean finished = awaitQueuedWork(started);
		for (Device device : this.devices) {
			finished &= device.context.seal(finished ? this.deadline : System.nanoTime());
		}
		if (!finished) {
			Device.LOG.log(Level.WARNING, "GPU work was still running at shutdown, so the pools' memory is left for"
					+ " the end of the process to free. Raise cuda.pool.shutdown-timeout to wait longer.");
		}
		for (Device device : this.devices) {
			if (finished) {
				// Covers what was queued between the wait above and the seal.
				attempt(device, () -> synchronize(device));
			}
		}
		for (Device device : this.devices) {
			boolean release = finished;
			if (release) {
				free(device);
			}
			attempt(device, () -> device.context.close(release));
		}
	}

	private static void synchronize(Device device) {
		if (device.context.isStarted() && device.failure() == null) {
			device.context.run(DriverCalls::synchronizeContext);
		}
	}

	private boolean awaitQueuedWork(List<Device> started) {
		CompletableFuture<?>[] waits = started.stream()
			.map((device) -> this.shared.background.run(() -> attempt(device, () -> synchronize(device))))
			.toArray(CompletableFuture[]::new);
		try {
			CompletableFuture.allOf(waits).orTimeout(this.deadline - System.nanoTime(), TimeUnit.NANOSECONDS).join();
			return true;
		}
		catch (CompletionException ex) {
			return false;
		}
	}

	private void free(Device device) {
		List.copyOf(device.closers).forEach((closer) -> attempt(device, closer));
		attempt(device, () -> this.shared.pinned.closeWith(device));
		attempt(device, device.heap::close);
		attempt(device, device.streams::close);
		attempt(device, device.events::close);
		attempt(device, device.modules::close);
	}

	private static void reportOpenBuffers(Device device) {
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
