package io.cudapool;

import java.lang.System.Logger.Level;
import java.util.concurrent.atomic.AtomicBoolean;

import io.cudapool.driver.DriverCalls;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.CudaPoolException;
import io.cudapool.heap.HeapUsage;

/**
 * Decides when one device gives memory back: on demand, above the release threshold, when
 * idle, while draining, and after its limit was lowered.
 */
final class Trimmer {

	private final Device device;

	private final long idleNanos;

	private final AtomicBoolean housekeeping = new AtomicBoolean();

	/** Whether frees are watched because more is reserved than a lowered limit allows. */
	private final AtomicBoolean overLimit = new AtomicBoolean();

	private volatile long releaseThreshold;

	private long lastActivity = -1;

	private long lastActive;

	Trimmer(Device device) {
		this.device = device;
		this.idleNanos = Background.nanos(device.setup.settings.idleTrim());
		this.releaseThreshold = device.setup.bytes(device.setup.settings.releaseThreshold());
	}

	long releaseThreshold() {
		return this.releaseThreshold;
	}

	long setReleaseThreshold(MemorySize threshold) {
		this.releaseThreshold = this.device.setup.bytes(threshold);
		return trim(this.releaseThreshold, false);
	}

	long setLimit(MemorySize limit) {
		this.device.heap.setLimit(this.device.setup.checkLimit(limit));
		long released = shedExcess();
		this.device.waiters.failIf(this.device.allocations::canNeverFit,
				(request) -> this.device.refusals.refuse(request, Reason.TOO_LARGE, " under the new limit"));
		this.device.waiters.serve();
		return released;
	}

	long trim(long target, boolean wait) {
		long released = this.device.isSound() ? this.device.heap.trim(target, wait) : 0;
		FlightEvents.trimmed(this.device, released);
		return released;
	}

	/** Gives back what a drain or a lowered limit asks for, as far as is possible now. */
	long shedExcess() {
		long released = 0;
		watchWhileOverLimit();
		if (this.overLimit.get() || this.device.isDraining()) {
			try {
				released = trim(this.device.isDraining() ? 0 : this.device.heap.limit(), false);
			}
			catch (CudaPoolException | IllegalStateException ex) {
				// The caller only closed a buffer. Housekeeping tries again.
				Device.LOG.log(Level.DEBUG, "Could not release memory of device " + this.device.id(), ex);
			}
			watchWhileOverLimit();
		}
		return released;
	}

	private void watchWhileOverLimit() {
		boolean over = this.device.heap.reserved() > this.device.heap.limit();
		if (this.overLimit.compareAndSet(!over, over)) {
			this.device.watchFrees(over ? 1 : -1);
		}
	}

	/** The device's chores, done about once a second. An idle device has none. */
	void housekeep() {
		if (!this.device.context.isStarted() || !this.device.isSound() || this.housekeeping.getAndSet(true)) {
			return;
		}
		try {
			this.device.leaks.check();
			this.device.leaks.renewCredit();
			this.device.reconsiderRequests();
			// Shows a fault that only the application's own CUDA calls have met so far.
			this.device.context.run(DriverCalls::freeMemory);
			this.device.events.collect();
			shedExcess();
			trim(isIdle() ? Math.min(this.releaseThreshold, this.device.setup.initialSize) : this.releaseThreshold,
					false);
			this.device.waiters.remind();
		}
		catch (RuntimeException ex) {
			Device.LOG.log(this.device.isSound() ? Level.WARNING : Level.DEBUG,
					"Housekeeping failed on device " + this.device.id(), ex);
		}
		finally {
			this.housekeeping.set(false);
		}
	}

	private boolean isIdle() {
		if (this.idleNanos == 0) {
			return false;
		}
		HeapUsage usage = this.device.heap.usage();
		long now = this.device.shared.clock.getAsLong();
		if (usage.hits() + usage.misses() != this.lastActivity) {
			this.lastActivity = usage.hits() + usage.misses();
			this.lastActive = now;
		}
		return now - this.lastActive >= this.idleNanos;
	}

}
