package io.cudapool.engine;

import java.util.Map;
import java.util.OptionalLong;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;

import io.cudapool.engine.admission.Tenants;
import io.cudapool.engine.admission.Waiters;
import io.cudapool.engine.base.Counts;
import io.cudapool.engine.base.Failures;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Observer;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.spill.Groups;
import io.cudapool.engine.spill.HostStore;
import io.cudapool.error.Internal;
import io.cudapool.heap.HeapListener;
import org.jspecify.annotations.Nullable;

/**
 * All that the meters, the endpoint, the recorder and the health checks may reach beyond
 * the API. Reading through it gives no idle device a context.
 */
@Internal
public final class WatcherAccess {

	private final Engine engine;

	WatcherAccess(Engine engine) {
		this.engine = engine;
	}

	/** Runs a chore until the result is cancelled. */
	public Future<?> everySecond(Runnable chore) {
		return this.engine.background.everySecond(chore);
	}

	/** Holds whoever watches the scopes. */
	public AtomicReference<@Nullable Observer> observer() {
		return this.engine.observer;
	}

	public Counts pinnedCounts() {
		return this.engine.pinned.counts();
	}

	public Counts managedCounts() {
		return this.engine.managed.counts();
	}

	public Failures pinnedFailures() {
		return this.engine.pinned.failures();
	}

	public Failures managedFailures() {
		return this.engine.managed.failures;
	}

	public HostStore spilled() {
		return this.engine.spilled;
	}

	/** The same for one device. */
	public static final class OfDevice {

		private final Device device;

		OfDevice(Device device) {
			this.device = device;
		}

		/** Like the next two, it takes no lock. */
		public long usedBytes() {
			return this.device.heap.used();
		}

		public long reservedBytes() {
			return this.device.heap.reserved();
		}

		public long limitBytes() {
			return this.device.heap.limit();
		}

		/** What the driver has free; empty for a device that is idle or failing. */
		public OptionalLong cardFreeBytes() {
			Lifecycle lifecycle = this.device.lifecycle;
			return (lifecycle.context.isStarted() && lifecycle.isSound()) ? lifecycle.freeBytes()
					: OptionalLong.empty();
		}

		/** The counts that no reset lowers. */
		public Counts counts() {
			return this.device.tally.sinceStart(this.device.heap.usage());
		}

		public Failures failures() {
			return this.device.tally.failures;
		}

		public long suspectedLeaks() {
			return this.device.leaks.reported();
		}

		public Map<String, Long> bytesByLabel() {
			return this.device.labels.totals();
		}

		public Waiters waiters() {
			return this.device.waiters;
		}

		public Models models() {
			return this.device.models;
		}

		public Groups groups() {
			return this.device.groups;
		}

		/** To read, check and watch. Budgets are changed through the API. */
		public Tenants tenants() {
			return this.device.tenants;
		}

		public void addListener(HeapListener listener) {
			this.device.heap.addListener(listener);
		}

		public void removeListener(HeapListener listener) {
			this.device.heap.removeListener(listener);
		}

		/**
		 * Repeats a step until it answers true. No listener is called during a step, and
		 * requests go on between two.
		 */
		public void betweenEvents(BooleanSupplier step) {
			while (!this.device.heap.locked(step::getAsBoolean)) {
				this.device.heap.giveWay();
			}
		}

	}

}
