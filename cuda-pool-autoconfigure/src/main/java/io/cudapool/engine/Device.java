package io.cudapool.engine;

import java.lang.System.Logger.Level;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Admission;
import io.cudapool.engine.admission.Capacity;
import io.cudapool.engine.admission.Grant;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Hooks;
import io.cudapool.engine.admission.PendingRoom;
import io.cudapool.engine.admission.Refusals;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Shortfalls;
import io.cudapool.engine.admission.Tenants;
import io.cudapool.engine.admission.Waiters;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.FlightEvents;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Observer;
import io.cudapool.engine.base.Tally;
import io.cudapool.engine.memory.FreeWatch;
import io.cudapool.engine.memory.KeptMemory;
import io.cudapool.engine.memory.LeakTracker;
import io.cudapool.engine.memory.LongLived;
import io.cudapool.engine.memory.ManagedAccount;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.memory.OpenBuffers;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.UsageByLabel;
import io.cudapool.engine.sharing.DriverPools;
import io.cudapool.engine.spill.Evictions;
import io.cudapool.engine.spill.Extents;
import io.cudapool.engine.spill.GroupTable;
import io.cudapool.engine.spill.Groups;
import io.cudapool.engine.spill.Mover;
import io.cudapool.engine.stream.CompletionCallbacks;
import io.cudapool.engine.stream.Modules;
import io.cudapool.engine.stream.Streams;
import io.cudapool.engine.transfer.AsyncDownloads;
import io.cudapool.engine.transfer.HostCopies;
import io.cudapool.engine.transfer.PinnedHeap;
import io.cudapool.engine.transfer.Transfers;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Placement;
import io.cudapool.heap.Quota;
import io.cudapool.order.Completions;
import io.cudapool.order.Events;
import org.jspecify.annotations.Nullable;

/**
 * Wires one device's parts together. Each is given only what it uses; where a lower part
 * must call a higher one, it gets one of the private methods here.
 * <p>
 * Lock order: admission's, the free watch's or a borrowed stream's, the heap's, then a
 * stream's cache or timeline.
 */
@Internal
public final class Device {

	public final DeviceConfig config;

	/** For the calls that need no context. */
	public final DriverCalls calls;

	public final Lifecycle lifecycle;

	public final Heap heap;

	public final Tally tally = new Tally();

	public final Refusals refusals;

	private final AtomicReference<@Nullable Observer> observer;

	public final KeptMemory kept = new KeptMemory();

	public final UsageByLabel labels = new UsageByLabel(this.kept);

	public final Streams streams;

	public final Modules modules;

	public final Tenants tenants;

	public final LeakTracker leaks;

	public final Releases releases;

	public final OpenBuffers openBuffers;

	public final Waiters waiters;

	public final Waiting waiting;

	public final GuestAccess guests;

	public final WatcherAccess.OfDevice watchers = new WatcherAccess.OfDevice(this);

	public final Models models = new Models(this.labels);

	public final Blocks blocks;

	public final Allocations allocations;

	public final Scopes scopes;

	public final Transfers transfers;

	public final AsyncDownloads asyncDownloads;

	public final CompletionCallbacks completionCallbacks;

	public final DriverPools driverPools;

	public final Groups groups;

	public final Trimmer trimmer;

	/** Does the chores that are due about once a second, for one caller at a time. */
	public final Runnable housekeeping;

	public final ManagedAccount managed;

	final Runnable startHousekeeping;

	final Events events;

	final PinnedHeap.Owner pinnedOwner;

	private final Background background;

	private final Admission admission;

	/**
	 * Makes no driver call. {@code context} is the caller's, or 0 for the primary one.
	 */
	public Device(Engine engine, DeviceConfig config, long context) {
		int id = config.info().id();
		this.config = config;
		this.calls = engine.calls;
		this.background = engine.background;
		this.managed = engine.managed;
		this.lifecycle = new Lifecycle(engine.calls, config.info(), context);
		DeviceContext driver = this.lifecycle.context;
		this.events = new Events(driver);
		Completions completions = this.events.completions;
		Function<DeviceContext, Placement> fallback = config.fallback();
		this.heap = new Heap(config.placement().apply(driver, this.events), config.limit(),
				(fallback != null) ? () -> fallBackOn(fallback.apply(driver)) : null);
		if (config.minFree() > 0) {
			this.heap.growOnlyBy(() -> driver.call(DriverCalls::freeMemory) - config.minFree());
		}
		FlightEvents flight = new FlightEvents(id, this.heap::reserved);
		this.streams = new Streams(this.lifecycle, this.heap, this.events);
		this.modules = new Modules(this.lifecycle, this.streams::queuedWork, this.background);
		this.tenants = new Tenants(id, this.heap, this.tally.failures);
		FreeWatch frees = new FreeWatch(this.heap, this::afterFree);
		LongLived longLived = new LongLived(this.heap, this::countLongLived);
		this.leaks = new LeakTracker(id, config.leakDetection(), config.leakThreshold(), engine.clock,
				this::reconsiderHits);
		this.releases = new Releases(this.lifecycle, this.heap, frees, this.labels, longLived,
				config.peerFlags()::containsKey);
		this.openBuffers = new OpenBuffers(this.heap, this.releases);
		this.blocks = new Blocks(this.lifecycle, this.heap, this.releases, this.tenants, this.leaks, flight,
				config.zeroOnReuse());
		this.observer = engine.observer;
		this.waiters = new Waiters(engine.clock, flight, this.background, this::reviewWaiters);
		GroupTable table = new GroupTable(this.lifecycle, engine.spilled, engine.clock, this::afterGroupIsIdle);
		Mover mover = new Mover(this.lifecycle, this.modules, this.streams, this.releases, engine.spilled,
				config.peerFlags(), () -> this.heap.trim(0, false), completions, this.background.movers());
		Evictions evictions = new Evictions(table, mover,
				(account, bytes) -> this.heap.run(() -> countLongLived(account, bytes)), this.waiters::wake);
		Capacity capacity = new Capacity(this.lifecycle, this.heap, longLived, this.tenants, config.minFree(),
				engine.clock);
		Hooks hooks = new Hooks(engine.hooks, id, this.background, engine.clock, this.waiters::wake);
		Shortfalls shortfalls = new Shortfalls(capacity, hooks, evictions, this.waiters);
		this.refusals = new Refusals(this.lifecycle, this.heap, this.tenants, this.waiters, shortfalls, this.labels,
				this.tally, flight, config.maxWaiters());
		PendingRoom pendingRoom = new PendingRoom(this.lifecycle, this.heap, completions, this.streams::queuedWork,
				this.background, this::serveWaiters);
		this.admission = new Admission(this.lifecycle, this.waiters, capacity,
				new Grant.Sources(this.heap, this.releases, this.blocks::attempt), pendingRoom, shortfalls,
				this.refusals, frees);
		this.waiting = new Waiting(this.admission, this.waiters, capacity, this.refusals, this.background);
		this.allocations = new Allocations(this.blocks, this.waiting, this.refusals, this.background.callbacks(),
				config.acquireTimeout());
		this.pinnedOwner = new PinnedHeap.Owner(this.lifecycle, engine.calls, this.events, this.leaks,
				this.blocks::isZeroing);
		HostCopies copies = new HostCopies(engine.pinned, this.pinnedOwner, engine.bounceBuffers, engine.copyHelpers);
		this.transfers = new Transfers(copies);
		this.completionCallbacks = new CompletionCallbacks(this.lifecycle, completions, this.background.callbacks());
		this.asyncDownloads = new AsyncDownloads(copies, this.streams, this.completionCallbacks,
				(stream, bytes) -> this.waiters.isOccupied() ? null
						: this.blocks.attempt(new Request(stream, bytes, this.tenants.anonymous), null));
		this.driverPools = new DriverPools(this.lifecycle, engine.calls, this.heap, this.releases, config.shareable());
		this.groups = new Groups(table, mover, evictions,
				new Extents(table, mover, this.releases, this.waiting, this.refusals, this.blocks::isZeroing),
				this.heap, this.waiting, shortfalls, this::holdingsOfThisThread, config.acquireTimeout(),
				this.background);
		this.scopes = new Scopes(this.streams,
				new CompletionCallbacks(this.lifecycle, completions, this.background.movers()),
				this.background.movers(), this.allocations, frees, this.groups);
		this.trimmer = new Trimmer(this.lifecycle, this.heap, frees, hooks, evictions, flight, config, this.background);
		List<Runnable> chores = List.of(this.leaks::check, this.leaks::renewCredit, this.waiting::remind,
				this.events::collect, this.modules::collect,
				() -> this.trimmer.tidy(engine.clock.getAsLong(), engine.spillIdle), this.releases.failed::retry);
		this.housekeeping = () -> this.lifecycle
			.unlessBroken(() -> Cleanup.each(driver.isStarted() ? chores : List.<Runnable>of(), Runnable::run));
		this.startHousekeeping = this.background.coalesced("Housekeeping on device " + id, this.housekeeping);
		this.guests = new GuestAccess(this, this.background);

		this.lifecycle.onChange(this::reconsiderHits);
		this.heap.afterEachConstruction(this::afterConstruction);
		this.lifecycle.onChange(this::failWaitersIfBroken);
		this.tenants.watch(this::afterBudgetChange);
	}

	/** Begins to observe a scope on this device, if anyone watches. */
	public @Nullable Observed observe(Observer.Type type, Account account, @Nullable String label) {
		Observer watching = this.observer.get();
		return (watching != null) ? Observed.begin(watching, type, this.lifecycle.id(), account.name, label) : null;
	}

	public int id() {
		return this.lifecycle.id();
	}

	/** A pass goes on by itself. A review would only repeat a build that has failed. */
	private void afterConstruction() {
		if (!this.admission.isInPass()) {
			this.waiters.wake();
		}
	}

	private void afterFree() {
		if (!this.admission.isInPass()) {
			this.admission.serve();
			this.trimmer.shedExcess();
		}
	}

	private void afterBudgetChange(Account account) {
		reconsiderHits();
		this.waiting.budgetChanged(account);
	}

	private void failWaitersIfBroken() {
		if (!this.lifecycle.isSound()) {
			// The failure may have been met under any lock.
			this.background.execute(this.waiting::failImpossible);
		}
	}

	private void countLongLived(@Nullable Quota account, long bytes) {
		this.tenants.countLongLived(account, bytes);
		if (bytes > 0) {
			this.waiters.wake();
		}
	}

	private void afterGroupIsIdle(Account account) {
		this.waiters.wakeFor(account);
		this.trimmer.afterGroupIsIdle();
	}

	private List<Holding> holdingsOfThisThread() {
		return this.scopes.holdings(null);
	}

	private void serveWaiters() {
		this.admission.serve();
	}

	private void reviewWaiters() {
		this.admission.review();
	}

	private void reconsiderHits() {
		this.blocks.reconsider();
	}

	private Placement fallBackOn(Placement placement) {
		Log.at(Level.WARNING, "Device " + id()
				+ " falls back on the segmented allocator, because the driver will not reserve"
				+ " addresses for the paged one. Raise the process's limit on virtual memory (ulimit -v), or lower cuda.pool.limit.");
		this.background.execute(this.tenants::followHeap);
		return placement;
	}

}
