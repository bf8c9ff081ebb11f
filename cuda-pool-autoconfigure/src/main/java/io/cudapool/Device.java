package io.cudapool;

import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.driver.DeviceContext;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Placement;
import io.cudapool.order.Events;
import org.jspecify.annotations.Nullable;

/**
 * The parts behind one {@link DevicePool}, and the state that they all go by.
 * <p>
 * A device is <i>sound</i> until it fails or is closed, and <i>usable</i> while it is
 * also not draining. The fast paths read one flag each, {@link #watchesRequests} and
 * {@link #watchesFrees}, which stand for everything that needs more than a plain hit.
 * <p>
 * Lock order: the wait queue's, then {@link #lock}, then the heap's.
 */
final class Device {

	static final Logger LOG = System.getLogger(CudaPools.class.getName());

	final Shared shared;

	final DeviceSetup setup;

	final DeviceContext context;

	final Events events;

	final Placement placement;

	final Heap heap;

	final Tally tally = new Tally();

	final Holders holders = new Holders();

	final Modules modules;

	final Tenants tenants;

	final LeakTracker leaks;

	final Allocations allocations;

	final Releases releases;

	final Refusals refusals;

	final Hooks hooks;

	final Reclaimer reclaimer;

	final WaitQueue waiters;

	final Trimmer trimmer;

	final Streams streams;

	final DevicePool pool;

	/** Each frees memory outside the heap that is still open when the pool closes. */
	final Set<Runnable> closers = ConcurrentHashMap.newKeySet();

	volatile boolean watchesRequests;

	volatile boolean watchesFrees;

	private final ReentrantLock lock = new ReentrantLock();

	private final AtomicReference<@Nullable CudaDriverException> failure = new AtomicReference<>();

	private int freeWatchers;

	private volatile boolean draining;

	private volatile boolean closed;

	/**
	 * Makes no driver call. {@code context} is the caller's, or 0 for the primary one.
	 */
	Device(Shared shared, DeviceSetup setup, long context) {
		this.shared = shared;
		this.setup = setup;
		this.context = new DeviceContext(shared.calls, setup.device, context, this::fail);
		this.events = new Events(this.context);
		this.placement = setup.createPlacement(this.context, this.events);
		this.heap = new Heap(this.placement, setup.limit);
		this.modules = new Modules(this.context);
		this.tenants = new Tenants(this);
		this.leaks = new LeakTracker(this, setup.settings);
		this.allocations = new Allocations(this, setup.settings);
		this.releases = new Releases(this);
		this.refusals = new Refusals(this);
		this.hooks = new Hooks(this);
		this.reclaimer = new Reclaimer(this);
		this.waiters = new WaitQueue(this);
		this.trimmer = new Trimmer(this);
		this.streams = new Streams(this);
		this.pool = new DevicePool(this);
		reconsiderRequests();
	}

	int id() {
		return this.setup.device.id();
	}

	DeviceState state() {
		if (this.closed) {
			return DeviceState.CLOSED;
		}
		if (failure() != null) {
			return DeviceState.FAILED;
		}
		if (this.draining) {
			return DeviceState.DRAINING;
		}
		return this.context.isStarted() ? DeviceState.READY : DeviceState.IDLE;
	}

	@Nullable CudaDriverException failure() {
		return this.failure.get();
	}

	boolean isClosed() {
		return this.closed;
	}

	boolean isDraining() {
		return this.draining;
	}

	boolean isSound() {
		return !this.closed && failure() == null;
	}

	boolean isUsable() {
		return isSound() && !this.draining;
	}

	void requireSound() {
		if (!isSound()) {
			throw unavailable();
		}
	}

	void requireUsable() {
		if (!isUsable()) {
			throw unavailable();
		}
	}

	DeviceUnavailableException unavailable() {
		CudaDriverException cause = failure();
		String why = this.closed ? "'s pool is closed."
				: (cause != null) ? " has failed, and only a restart of the process recovers it: " + cause.getMessage()
						: " is draining and takes no new work. Use another device, or resume this one.";
		return new DeviceUnavailableException("Device " + id() + why, cause);
	}

	/**
	 * Runs clean-up that has no point, and must not throw, on a failed or closed device.
	 */
	void unlessBroken(Runnable cleanUp) {
		try {
			if (isSound()) {
				cleanUp.run();
			}
		}
		catch (CudaPoolException | IllegalStateException ex) {
			if (isSound()) {
				throw ex;
			}
		}
	}

	/** May be called under any lock, so it leaves the waking to another thread. */
	private void fail(CudaDriverException cause) {
		if (this.failure.compareAndSet(null, cause)) {
			this.watchesRequests = true;
			LOG.log(Level.ERROR, "Device " + id() + " has failed, and only a restart recovers it", cause);
			this.shared.background.execute(this::wakeWaiters);
		}
	}

	void markClosed() {
		this.closed = true;
		this.watchesRequests = true;
		wakeWaiters();
	}

	private void wakeWaiters() {
		this.waiters.failIf((request) -> true, (request) -> unavailable());
	}

	void setDraining(boolean draining) {
		this.lock.lock();
		try {
			if (this.draining != draining) {
				this.draining = draining;
				watchFrees(draining ? 1 : -1);
				reconsiderRequests();
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Brings {@link #watchesRequests} up to date. */
	void reconsiderRequests() {
		boolean watch;
		do {
			watch = needsRequests();
			this.watchesRequests = watch;
		}
		while (watch != needsRequests());
	}

	private boolean needsRequests() {
		return !isUsable() || this.allocations.isZeroingAlways() || this.leaks.wantsBuffers();
	}

	/** Adds or removes a reason to have every free reach {@link #afterFree}. */
	void watchFrees(int change) {
		this.lock.lock();
		try {
			this.freeWatchers += change;
			this.watchesFrees = this.freeWatchers > 0;
			if (change > 0) {
				this.heap.suspendCaching();
			}
			else {
				this.heap.resumeCaching();
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	void afterFree() {
		this.trimmer.shedExcess();
		if (this.waiters.isOccupied()) {
			this.waiters.serve();
		}
	}

}
