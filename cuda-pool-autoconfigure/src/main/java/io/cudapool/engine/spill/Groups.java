package io.cudapool.engine.spill;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Listeners;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group.State;
import io.cudapool.engine.stream.Modules;
import io.cudapool.engine.stream.Streams;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.order.Completions;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * One device's spill groups, and the holds on them.
 * <p>
 * The lock guards the state of every group. It is taken after the admission's and the
 * heap's, so nothing under it calls either, and it is never held while memory moves.
 */
@Internal
public final class Groups {

	public final Departures departures;

	public final Traffic spills = new Traffic();

	public final Traffic restores = new Traffic();

	final Lifecycle device;

	final Mover mover;

	final HostStore store;

	final Growth growth;

	final Returns returns;

	final Supply supply;

	final Completions completions;

	final Background background;

	/** Runs the moves. */
	final Executor threads;

	final LongSupplier clock;

	final Recency<Group> recency = new Recency<>();

	final Map<Key, Group> all = new LinkedHashMap<>();

	private final ReentrantLock lock = new ReentrantLock();

	private final Listeners listeners = new Listeners("spill groups");

	private volatile int count;

	/** Wires the parts up, and makes no driver call. */
	public Groups(Lifecycle device, Modules modules, Streams streams, Releases releases, Completions completions,
			HostStore store, Map<Integer, Integer> peerFlags, Supply supply, Background background,
			LongSupplier clock) {
		this.device = device;
		this.store = store;
		this.supply = supply;
		this.completions = completions;
		this.background = background;
		this.threads = background.movers();
		this.clock = clock;
		this.mover = new Mover(device, modules, streams, releases, store, peerFlags, supply::emptyCache, this::makeWay);
		this.growth = new Growth(this, releases);
		this.returns = new Returns(this);
		this.departures = new Departures(this, background);
	}

	private boolean makeWay(Account account, long bytes) {
		return this.departures.makeWay(account, bytes);
	}

	public Group create(String name, Account account) {
		this.device.requireUsable();
		if (name.isBlank()) {
			throw new IllegalArgumentException("The name of a spill group is blank. Give it one.");
		}
		if (!this.device.context.device().supportsVirtualMemory() || !this.supply.isPaged()) {
			throw new UnsupportedOperationException("Spill groups need virtual memory, and device " + this.device.id()
					+ " does not use the paged allocator. Set cuda.pool.allocator to paged or auto, on a device that supports it.");
		}
		Group group = new Group(this, name, account);
		locked(() -> {
			if (this.all.putIfAbsent(new Key(account.name, name), group) != null) {
				throw new IllegalArgumentException("There is a " + group + " on device " + this.device.id()
						+ " already. Close it, or choose another name.");
			}
			this.count = this.all.size();
			group.lastUseNanos = this.clock.getAsLong();
			this.recency.arrived(group);
			return group;
		});
		this.listeners.changed();
		return group;
	}

	/**
	 * Has a listener told after a group is created or closed, until the result is run.
	 */
	public Runnable watch(Runnable afterChange) {
		return this.listeners.add(afterChange);
	}

	/** The open groups that were created first. */
	public List<Group> oldest(int most) {
		return locked(() -> this.all.values().stream().limit(most).toList());
	}

	public int count() {
		return this.count;
	}

	/** The group that this thread is reloading, which its requests hold. */
	public @Nullable Group reloadingHere() {
		Group group = Reloads.runningHere();
		return (group != null && group.groups == this) ? group : null;
	}

	/** Holds groups, all or none, if they are resident and no waiter is owed them. */
	public boolean tryHold(List<Group> wanted) {
		return tryHoldInTurn(wanted, Use.SCOPE);
	}

	boolean tryHoldInTurn(List<Group> wanted, Use use) {
		return tryHold(wanted, use, Thread.currentThread(), false);
	}

	boolean tryHold(List<Group> wanted, Use use, Thread asker, boolean hasQueued) {
		long now = this.clock.getAsLong();
		this.lock.lock();
		try {
			for (Group group : wanted) {
				group.requireOpen();
				if (!group.isUsableBy(asker) || (!hasQueued && group.mustQueue(use))) {
					return false;
				}
			}
			for (Group group : wanted) {
				group.holds++;
				group.lastUseNanos = now;
				if (group.state == State.RESIDENT && use == Use.FILLING) {
					this.recency.filled(group);
				}
				else if (group.state == State.RESIDENT) {
					this.recency.used(group, use == Use.SCOPE);
				}
			}
			return true;
		}
		finally {
			this.lock.unlock();
		}
	}

	/**
	 * Brings groups back and holds them, together with a reservation, without blocking.
	 * It holds nothing while it waits. Cancelling the future gives everything up.
	 * @param reservation a block to get as well, or null
	 * @param holdings what the caller holds already
	 * @param taker takes over the holds and the reservation, or throws and leaves them
	 */
	public CompletableFuture<?> gather(List<Group> wanted, @Nullable Request reservation, List<Holding> holdings,
			Duration timeout, Consumer<@Nullable Span> taker) {
		return new Gathering(this, wanted, reservation, holdings, timeout, Use.SCOPE, taker).start();
	}

	/** As {@link #gather}, and blocks until it is done. */
	public void awaitAndHold(List<Group> wanted, @Nullable Request reservation, List<Holding> holdings,
			Duration timeout, Consumer<@Nullable Span> taker) {
		new Gathering(this, wanted, reservation, holdings, timeout, Use.SCOPE, taker).await();
	}

	void hold(List<Group> wanted, Use use) {
		if (!tryHoldInTurn(wanted, use)) {
			new Gathering(this, wanted, null, this.supply.holdingsOfThisThread(), this.supply.timeout(), use,
					(none) -> {
					})
				.await();
		}
	}

	void release(Group group, @Nullable Fence work) {
		long now = this.clock.getAsLong();
		boolean idle;
		this.lock.lock();
		try {
			group.work = Fence.union(group.work, work);
			group.lastUseNanos = now;
			idle = --group.holds == 0;
			if (idle) {
				group.followed.clear();
			}
		}
		finally {
			this.lock.unlock();
		}
		if (idle && group.closed) {
			this.growth.sweep(group);
		}
		else if (idle) {
			this.supply.groupIsIdle();
		}
	}

	/** Ends a move, and tells whoever waits for the group. */
	void settle(Group group, State state, @Nullable Throwable failure) {
		List<Gathering> wanters = locked(() -> {
			group.state = state;
			if (state == State.RESIDENT && !group.closed) {
				this.recency.arrived(group);
			}
			return List.copyOf(group.wanters);
		});
		Log.quietly("Freeing the unused parts of a spill group", () -> this.growth.sweep(group));
		wanters.forEach((wanter) -> wanter.moved(failure));
		this.departures.recountSoon();
		this.supply.groupIsIdle();
	}

	void close(Group group) {
		List<Runnable> steps = new ArrayList<>();
		locked(() -> {
			if (!group.closed) {
				group.closed = true;
				this.all.remove(new Key(group.account.name, group.name));
				this.count = this.all.size();
				this.recency.forget(group);
				group.buffers.forEach((buffer) -> steps.add(buffer::close));
				group.empties.forEach((buffer) -> steps.add(buffer::close));
				steps.add(() -> this.growth.sweep(group));
				group.wanters.forEach((wanter) -> steps.add(() -> wanter.moved(null)));
				steps.add(this.listeners::changed);
			}
			return true;
		});
		Cleanup.each(steps, Runnable::run);
	}

	public List<Figures> figures() {
		long now = this.clock.getAsLong();
		return locked(() -> this.all.values().stream().map((group) -> figuresAt(now, group)).toList());
	}

	public Figures figuresOf(Group group) {
		long now = this.clock.getAsLong();
		return locked(() -> figuresAt(now, group));
	}

	private static Figures figuresAt(long now, Group group) {
		return new Figures(group.name, group.account.name, group.size, placeOf(group),
				Duration.ofNanos((group.holds > 0) ? 0 : Math.max(0, now - group.lastUseNanos)));
	}

	/**
	 * A leaving group is gone with its first page, since a waiter may have that memory
	 * before the move ends.
	 */
	private static Place placeOf(Group group) {
		boolean whole = group.state == State.RESIDENT
				|| (group.state == State.LEAVING && group.residentBytes() == group.size);
		return whole ? Place.DEVICE : group.copied ? Place.HOST : Place.DROPPED;
	}

	/** Shows each extent that has a page, with its group. */
	public void forEachPage(PageVisitor visitor) {
		locked(() -> {
			this.all.values()
				.forEach((group) -> group.extents.stream()
					.filter((extent) -> extent.page != 0)
					.forEach((extent) -> visitor.visit(group, extent.address, extent.size)));
			return true;
		});
	}

	/** As {@link Fence#isOver}, but an error only means that the work must be watched. */
	static boolean isOver(@Nullable Fence work) {
		try {
			return Fence.isOver(work);
		}
		catch (CudaDriverException ex) {
			Log.at(Level.DEBUG, "Could not tell whether a spill group's work has ended", ex);
			return false;
		}
	}

	<T extends @Nullable Object> T locked(Supplier<T> action) {
		this.lock.lock();
		try {
			return action.get();
		}
		finally {
			this.lock.unlock();
		}
	}

	/** {@code tenant} is empty for a group of the pool itself. */
	public record Figures(String name, String tenant, long size, Place place, Duration idle) {

	}

	public enum Place {

		DEVICE, HOST, DROPPED

	}

	@FunctionalInterface
	public interface PageVisitor {

		void visit(Group group, long address, long size);

	}

	/** Why a group is held. */
	enum Use {

		SCOPE, WORK, FILLING

	}

	record Key(String tenant, String name) {

	}

}
