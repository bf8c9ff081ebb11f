package io.cudapool.engine;

import java.lang.System.Logger.Level;
import java.time.Duration;

import io.cudapool.engine.admission.Hooks;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.FlightEvents;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.FreeWatch;
import io.cudapool.engine.spill.Evictions;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.HeapUsage;

/**
 * Gives one device's memory back: on demand, above the release threshold, while draining,
 * and after its limit was lowered.
 */
@Internal
public final class Trimmer {

	private final Lifecycle device;

	private final Heap heap;

	private final FreeWatch frees;

	private final Hooks hooks;

	private final Evictions evictions;

	private final FlightEvents events;

	private final DeviceConfig config;

	private final Runnable spillSoon;

	private volatile long releaseThreshold;

	/**
	 * Whether frees are watched, for a drain or because more is reserved than the limit
	 * allows.
	 */
	private volatile boolean shedding;

	/** How many requests there had been when housekeeping last saw a new one. */
	private long lastActivity = -1;

	private long lastActiveNanos;

	Trimmer(Lifecycle device, Heap heap, FreeWatch frees, Hooks hooks, Evictions evictions, FlightEvents events,
			DeviceConfig config, Background background) {
		this.device = device;
		this.heap = heap;
		this.frees = frees;
		this.hooks = hooks;
		this.evictions = evictions;
		this.events = events;
		this.config = config;
		this.spillSoon = background.coalesced("Spilling for a drain or a lowered limit", this::spillExcess);
		this.releaseThreshold = config.releaseThreshold();
	}

	public long releaseThreshold() {
		return this.releaseThreshold;
	}

	/** Like the methods below, returns the bytes released. */
	public long setReleaseThreshold(long bytes) {
		this.releaseThreshold = bytes;
		return trim(bytes, false);
	}

	/** Follows a change of the limit, or the start or end of a drain. */
	public long reconsider() {
		long released = shedExcess();
		long left = spillExcess();
		if (left > 0) {
			this.hooks.ask(left, this.hooks.moment());
		}
		return released;
	}

	public long trim(long target, boolean wait) {
		long released = this.device.isSound() ? this.heap.trim(target, wait) : 0;
		this.events.trimmed(released);
		return released;
	}

	/**
	 * Gives back what a drain or a lowered limit asks for, as far as is possible now.
	 */
	long shedExcess() {
		long released = 0;
		if (this.shedding || hasExcess()) {
			watchFrees();
			try {
				released = trim(this.device.isDraining() ? 0 : this.heap.limit(), false);
			}
			catch (CudaPoolException | IllegalStateException ex) {
				// The caller only closed a buffer. Housekeeping tries again.
				Log.at(Level.DEBUG, "Could not release memory of device " + this.device.id(), ex);
			}
			watchFrees();
		}
		return released;
	}

	void afterGroupIsIdle() {
		if (this.shedding) {
			this.spillSoon.run();
		}
	}

	/**
	 * Spills groups for a drain or a lowered limit, and returns the bytes that are still
	 * too many.
	 */
	private long spillExcess() {
		if (!hasExcess() || !this.device.isSound()) {
			return 0;
		}
		HeapUsage usage = this.heap.usage();
		long allowed = this.device.isDraining() ? 0 : this.heap.capacity();
		// The free parts of used pages matter only once the used bytes themselves fit.
		long excess = (usage.used() > allowed) ? usage.used() - allowed
				: Math.min(usage.used(), usage.used() + usage.stranded() - allowed);
		return (excess > 0) ? excess - this.evictions.shed(excess) : 0;
	}

	/** Gives back all that is due at some time, for housekeeping. */
	void tidy(long now, Duration spillIdle) {
		reconsider();
		long spare = this.heap.spare();
		if (spare < 0) {
			// Others have left the card less than its min-free.
			trim(Math.max(0, this.heap.reserved() + spare), false);
		}
		this.evictions.tidy(Background.nanos(spillIdle));
		trim(Math.min(this.releaseThreshold, isIdle(now) ? this.config.initialSize() : Long.MAX_VALUE), false);
	}

	private boolean isIdle(long now) {
		if (this.config.idleTrim().isZero()) {
			return false;
		}
		HeapUsage usage = this.heap.usage();
		if (usage.hits() + usage.misses() != this.lastActivity) {
			this.lastActivity = usage.hits() + usage.misses();
			this.lastActiveNanos = now;
		}
		return now - this.lastActiveNanos >= Background.nanos(this.config.idleTrim());
	}

	private boolean hasExcess() {
		return this.device.isDraining() || this.heap.reserved() > this.heap.limit();
	}

	private void watchFrees() {
		this.frees.set(this, () -> {
			this.shedding = hasExcess();
			return this.shedding;
		});
	}

}
