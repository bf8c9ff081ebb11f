package io.cudapool.engine;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.LongSupplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.LeakTracker;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.spill.Evictions;
import io.cudapool.engine.stream.Modules;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.HeapUsage;
import io.cudapool.order.Events;

/**
 * A device's chores, done about once a second. An idle device has none.
 */
@Internal
public final class Housekeeping {

	private final Lifecycle device;

	private final Heap heap;

	private final Events events;

	private final LeakTracker leaks;

	private final Releases releases;

	private final Trimmer trimmer;

	private final Waiting waiting;

	private final Modules modules;

	private final LongSupplier clock;

	private final long idleNanos;

	private final long initialSize;

	private final Evictions evictions;

	private final long spillIdleNanos;

	private final AtomicBoolean running = new AtomicBoolean();

	private long lastActivity = -1;

	private long lastActive;

	Housekeeping(Lifecycle device, Heap heap, Events events, LeakTracker leaks, Releases releases, Trimmer trimmer,
			Waiting waiting, Modules modules, LongSupplier clock, Duration idleTrim, long initialSize,
			Evictions evictions, Duration spillIdle) {
		this.evictions = evictions;
		this.spillIdleNanos = Background.nanos(spillIdle);
		this.device = device;
		this.heap = heap;
		this.events = events;
		this.leaks = leaks;
		this.releases = releases;
		this.trimmer = trimmer;
		this.waiting = waiting;
		this.modules = modules;
		this.clock = clock;
		this.idleNanos = Background.nanos(idleTrim);
		this.initialSize = initialSize;
	}

	public void run() {
		if (!this.device.context.isStarted() || !this.device.isSound() || this.running.getAndSet(true)) {
			return;
		}
		try {
			Cleanup.each(
					List.<Runnable>of(this.leaks::check, this.leaks::renewCredit, this::probe, this.waiting::remind,
							this.events::collect, this.modules::collect, this::trim, this.releases::retry),
					Runnable::run);
		}
		catch (RuntimeException | OutOfMemoryError ex) {
			Log.at(this.device.isSound() ? Level.WARNING : Level.DEBUG,
					"Housekeeping failed on device " + this.device.id(), ex);
		}
		finally {
			this.running.set(false);
		}
	}

	/** Shows a fault that only the application's own CUDA calls have met so far. */
	private void probe() {
		this.device.context.run(DriverCalls::freeMemory);
	}

	private void trim() {
		this.trimmer.shedExcess();
		this.trimmer.askForExcess();
		this.trimmer.makeWay();
		this.evictions.tidy(this.spillIdleNanos);
		long threshold = this.trimmer.releaseThreshold();
		this.trimmer.trim(isIdle() ? Math.min(threshold, this.initialSize) : threshold, false);
	}

	private boolean isIdle() {
		if (this.idleNanos == 0) {
			return false;
		}
		HeapUsage usage = this.heap.usage();
		long now = this.clock.getAsLong();
		if (usage.hits() + usage.misses() != this.lastActivity) {
			this.lastActivity = usage.hits() + usage.misses();
			this.lastActive = now;
		}
		return now - this.lastActive >= this.idleNanos;
	}

}
