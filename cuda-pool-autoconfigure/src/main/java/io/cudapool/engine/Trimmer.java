package io.cudapool.engine;

import java.lang.System.Logger.Level;

import io.cudapool.engine.admission.Hooks;
import io.cudapool.engine.admission.Tenants;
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

	private final Tenants tenants;

	private final FreeWatch frees;

	private final Hooks hooks;

	private final Evictions evictions;

	private final FlightEvents events;

	private volatile long releaseThreshold;

	/**
	 * Whether frees are watched, for a drain or because more is reserved than the limit
	 * allows.
	 */
	private volatile boolean shedding;

	Trimmer(Lifecycle device, Heap heap, Tenants tenants, FreeWatch frees, Hooks hooks, Evictions evictions,
			FlightEvents events, long releaseThreshold) {
		this.device = device;
		this.heap = heap;
		this.tenants = tenants;
		this.frees = frees;
		this.hooks = hooks;
		this.evictions = evictions;
		this.events = events;
		this.releaseThreshold = releaseThreshold;
	}

	public long releaseThreshold() {
		return this.releaseThreshold;
	}

	/** Like the methods below, returns the bytes released. */
	public long setReleaseThreshold(long bytes) {
		this.releaseThreshold = bytes;
		return trim(bytes, false);
	}

	/** {@code written} is the limit's form in an error. */
	public long setLimit(long bytes, Object written) {
		this.tenants.setLimit(bytes, written);
		long released = shedExcess();
		askForExcess();
		return released;
	}

	public long setDraining(boolean draining) {
		this.device.setDraining(draining);
		long released = shedExcess();
		askForExcess();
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
				released = trim(target(), false);
			}
			catch (CudaPoolException | IllegalStateException ex) {
				// The caller only closed a buffer. Housekeeping tries again.
				Log.at(Level.DEBUG, "Could not release memory of device " + this.device.id(), ex);
			}
			watchFrees();
		}
		return released;
	}

	boolean isShedding() {
		return this.shedding;
	}

	/**
	 * Spills groups for a drain or a lowered limit, and asks the hooks for what is still
	 * too much.
	 */
	void askForExcess() {
		long left = spillExcess();
		if (left > 0) {
			this.hooks.ask(left, this.hooks.moment());
		}
	}

	/** Returns the bytes of open buffers that are still too many. */
	long spillExcess() {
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

	/**
	 * Gives free memory back while others leave the card less than its {@code min-free}.
	 */
	void makeWay() {
		long spare = this.heap.spare();
		if (spare < 0) {
			trim(Math.max(0, this.heap.reserved() + spare), false);
		}
	}

	private long target() {
		return this.device.isDraining() ? 0 : this.heap.limit();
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
