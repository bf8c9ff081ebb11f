package io.cudapool.engine;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.LongSupplier;
import java.util.function.LongUnaryOperator;

import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.admission.Hooks;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Observer;
import io.cudapool.engine.memory.ManagedAccount;
import io.cudapool.engine.spill.HostStore;
import io.cudapool.engine.transfer.BounceBuffers;
import io.cudapool.engine.transfer.CopyHelpers;
import io.cudapool.engine.transfer.PinnedHeap;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * What the devices of one set of pools have in common.
 */
@Internal
public final class Engine {

	public final DriverCalls calls;

	/** By id. */
	public final List<Device> devices = new CopyOnWriteArrayList<>();

	public final List<Hooks.Hook> hooks = new CopyOnWriteArrayList<>();

	public final Background background = new Background();

	public final PlatformThreads platformThreads = new PlatformThreads(this.background);

	public final PinnedHeap pinned;

	public final ManagedAccount managed;

	/** Whoever watches the scopes. */
	final AtomicReference<@Nullable Observer> observer = new AtomicReference<>();

	public final HostStore spilled;

	public final WatcherAccess watchers = new WatcherAccess(this);

	/** How long a spill group may be unused before it leaves; zero for ever. */
	final Duration spillIdle;

	final BounceBuffers bounceBuffers = new BounceBuffers();

	final CopyHelpers copyHelpers = new CopyHelpers(this.background);

	/** Nanoseconds, for leak ages and idle times. */
	final LongSupplier clock;

	/** {@code managedLimit} is given the memory of all the devices together. */
	public Engine(DriverCalls calls, LongSupplier clock, long pinnedLimit, LongUnaryOperator managedLimit,
			long spillLimit, Duration spillIdle) {
		this.spilled = new HostStore(spillLimit);
		this.spillIdle = spillIdle;
		this.calls = calls;
		this.clock = clock;
		this.pinned = new PinnedHeap(pinnedLimit,
				() -> this.devices.stream().map((device) -> device.pinnedOwner).toList(), this.background);
		this.managed = new ManagedAccount(() -> managedLimit
			.applyAsLong(this.devices.stream().mapToLong((device) -> device.config.info().totalBytes()).sum()));
	}

	/** Has each device do its chores every second, until the result is cancelled. */
	public Future<?> startHousekeeping() {
		return this.background.everySecond(() -> this.devices.forEach((device) -> device.startHousekeeping.run()));
	}

	/** Closes some of the devices, or one that was never added. */
	public void shutDown(List<Device> closing, Duration timeout) {
		new Shutdown(this.background, this.pinned, closing, timeout).run();
	}

}
