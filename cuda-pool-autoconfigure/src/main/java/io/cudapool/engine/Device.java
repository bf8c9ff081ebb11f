package io.cudapool.engine;

import java.lang.System.Logger.Level;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;

import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Admission;
import io.cudapool.engine.admission.Bookings;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Hooks;
import io.cudapool.engine.admission.Need;
import io.cudapool.engine.admission.Obstacle;
import io.cudapool.engine.admission.PendingRoom;
import io.cudapool.engine.admission.Refusals;
import io.cudapool.engine.admission.Relief;
import io.cudapool.engine.admission.Request;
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
import io.cudapool.engine.spill.Groups;
import io.cudapool.engine.spill.Supply;
import io.cudapool.engine.stream.Endings;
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

	public final Bookings bookings;

	public final Models models = new Models(this.labels);

	public final Allocations allocations;

	public final Scopes scopes;

	public final Transfers transfers;

	public final AsyncDownloads asyncDownloads;

	public final Endings endings;

	public final DriverPools driverPools;

	public final Groups groups;

	public final Trimmer trimmer;

	public final Housekeeping housekeeping;

	public final ManagedAccount managed;

	final Events events;

	final Completions completions;

	final PinnedHeap.Owner pinnedOwner;

	private final Background background;

	private final Blocks blocks;

	private final Admission admission;

	private final Runnable shedGroups;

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
		this.completions = this.events.completions;
		Function<DeviceContext, Placement> fallback = config.fallback();
		this.heap = new Heap(config.placement().apply(driver, this.events), config.limit(),
				(fallback != null) ? () -> fallBackOn(fallback.apply(driver)) : null);
		if (config.minFree() > 0) {
			this.heap.growOnlyBy(() -> driver.call(DriverCalls::freeMemory) - config.minFree());
		}
		FlightEvents flight = new FlightEvents(id, this.heap::reserved);
		this.streams = new Streams(this.lifecycle, this.heap, this.events);
		this.modules = new Modules(this.lifecycle, this.streams::queuedWork, this.background);
		this.tenants = new Tenants(id, this.heap);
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
		this.waiters = new Waiters(this.background, flight);
		Relief relief = new LateRelief();
		this.refusals = new Refusals(this.lifecycle, this.heap, this.tenants, relief, this.labels, this.tally, flight,
				config.maxWaiters());
		Obstacle obstacle = new Obstacle(this.lifecycle, this.heap, longLived, this.tenants);
		Hooks hooks = new Hooks(engine.hooks, id, this.background, this::reviewWaiters);
		PendingRoom pendingRoom = new PendingRoom(this.lifecycle, this.heap, this.completions, this.streams::queuedWork,
				this.background, this::serveWaiters);
		this.admission = new Admission(this.lifecycle, this.tenants, this.waiters, obstacle, hooks, relief, pendingRoom,
				this.refusals, frees, this.background, this.blocks::attempt);
		Waiting waiting = new Waiting(this.admission, this.waiters, obstacle, pendingRoom, hooks, relief, this.refusals,
				this.background, config.acquireTimeout());
		this.bookings = new Bookings(this.lifecycle, this.tenants, this.waiters, this.refusals, this.background);
		this.allocations = new Allocations(this.lifecycle, this.blocks, new GrowthPause(this.heap), waiting,
				this.refusals);
		this.pinnedOwner = new PinnedHeap.Owner(this.lifecycle, engine.calls, this.events, this.leaks,
				this.blocks::isZeroing);
		HostCopies copies = new HostCopies(engine.pinned, this.pinnedOwner, engine.bounceBuffers, engine.copyHelpers);
		this.transfers = new Transfers(copies);
		this.endings = new Endings(this.lifecycle, this.completions, this.background.callbacks());
		this.asyncDownloads = new AsyncDownloads(copies, this.streams, this.endings,
				(stream, bytes) -> waiting.isOccupied() ? null
						: this.blocks.attempt(new Request(stream, bytes, this.tenants.anonymous, List.of())).span());
		this.driverPools = new DriverPools(this.lifecycle, engine.calls, this.heap, this.releases, config.shareable());
		Supply supply = new GroupSupply(this.heap, this.streams.defaultStream, this.blocks, this.allocations, waiting,
				this.tenants, this::holdingsOfThisThread, config.acquireTimeout(), this::afterGroupIsIdle);
		this.groups = new Groups(this.lifecycle, this.modules, this.streams, this.releases, this.completions,
				engine.spilled, config.peerFlags(), supply, this.background, engine.clock);
		this.scopes = new Scopes(this.lifecycle, this.streams, this.endings, this.allocations, this.releases, frees,
				config.zeroOnReuse(), this.groups);
		this.trimmer = new Trimmer(this.lifecycle, this.heap, this.tenants, frees, hooks, this.groups.departures,
				flight, config.releaseThreshold());
		this.housekeeping = new Housekeeping(this.lifecycle, this.heap, this.events, this.leaks, this.releases,
				this.trimmer, this.admission, this.modules, engine.clock, config.idleTrim(), config.initialSize(),
				this.groups.departures, engine.spillIdle);
		this.shedGroups = this.background.coalesced("Spilling for a drain or a lowered limit",
				this.trimmer::spillExcess);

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
		if (this.waiters.count() > 0 && !this.admission.isInPass()) {
			Log.quietly("Starting a review", this.admission::reviewSoon);
		}
	}

	private void afterFree() {
		if (!this.admission.isInPass()) {
			this.admission.serve();
			this.trimmer.shedExcess();
		}
	}

	private void afterBudgetChange() {
		reconsiderHits();
		this.admission.failImpossible();
		this.admission.serve();
	}

	private void failWaitersIfBroken() {
		if (!this.lifecycle.isSound()) {
			// The failure may have been met under any lock.
			this.background.execute(this::failWaiters);
		}
	}

	void failWaiters() {
		this.admission.failImpossible();
	}

	private void countLongLived(@Nullable Quota account, long bytes) {
		this.tenants.countLongLived(account, bytes);
		if (bytes > 0 && this.waiters.count() > 0) {
			reviewWaiters();
		}
	}

	private void afterGroupIsIdle() {
		if (!this.waiters.isEmpty()) {
			reviewWaiters();
		}
		if (this.trimmer.isShedding()) {
			this.shedGroups.run();
		}
	}

	private List<Holding> holdingsOfThisThread() {
		return this.scopes.holdings(null);
	}

	private void serveWaiters() {
		this.admission.serve();
	}

	private void reviewWaiters() {
		this.admission.reviewSoon();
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

	/** The spill groups, which are made after the admission that they queue in. */
	private final class LateRelief implements Relief {

		@Override
		public boolean isEmpty() {
			return Device.this.groups.departures.isEmpty();
		}

		@Override
		public long leavingBytes() {
			return Device.this.groups.departures.leavingBytes();
		}

		@Override
		public boolean makeRoom(Need need) {
			return Device.this.groups.departures.makeRoom(need);
		}

		@Override
		public @Nullable Stranded strandedFor(Request request, long ofOwn, long inAll) {
			return Device.this.groups.departures.strandedFor(request, ofOwn, inAll);
		}

	}

}
