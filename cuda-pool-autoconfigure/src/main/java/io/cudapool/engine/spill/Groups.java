package io.cudapool.engine.spill;

import java.time.Duration;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Shortfalls;
import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.admission.Spillable.Use;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Listeners;
import io.cudapool.engine.base.Text;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.PagedPlacement;
import org.jspecify.annotations.Nullable;

/**
 * One device's spill groups, as the rest of the pool makes, holds and lists them.
 */
@Internal
public final class Groups {

	public final Evictions evictions;

	final GroupTable table;

	final Fingerprints fingerprints;

	final Extents extents;

	final Restores restores;

	private final Heap heap;

	private final Waiting waiting;

	private final Shortfalls shortfalls;

	/** What the calling thread's scopes hold. */
	private final Supplier<List<Holding>> holdings;

	private final long timeoutNanos;

	final Listeners listeners = new Listeners("spill groups");

	public Groups(GroupTable table, Mover mover, Evictions evictions, Extents extents, Heap heap, Waiting waiting,
			Shortfalls shortfalls, Supplier<List<Holding>> holdings, Duration timeout, Background background) {
		this.table = table;
		this.fingerprints = mover.fingerprints;
		this.evictions = evictions;
		this.extents = extents;
		this.restores = new Restores(table, mover, background);
		this.heap = heap;
		this.waiting = waiting;
		this.shortfalls = shortfalls;
		this.holdings = holdings;
		this.timeoutNanos = Background.nanos(timeout);
	}

	public Group create(String name, Account account) {
		Group group = tryCreate(name, account);
		if (group == null) {
			throw new IllegalArgumentException("There is a spill group " + Text.quote(name) + " on device "
					+ this.table.device.id() + " already. Close it, or choose another name.");
		}
		return group;
	}

	/** Returns null if the account has a group of that name. */
	public @Nullable Group tryCreate(String name, Account account) {
		Lifecycle device = this.table.device;
		device.requireUsable();
		if (name.isBlank()) {
			throw new IllegalArgumentException("The name of a spill group is blank. Give it one.");
		}
		if (!device.context.device().supportsVirtualMemory() || !(this.heap.placement() instanceof PagedPlacement)) {
			throw new UnsupportedOperationException("Spill groups need virtual memory, and device " + device.id()
					+ " does not use the paged allocator. Set cuda.pool.allocator to paged or auto, on a device that supports it.");
		}
		Group group = new Group(this, name, account);
		if (!this.table.add(group)) {
			return null;
		}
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
		return this.table.oldest(most);
	}

	public int count() {
		return this.table.count();
	}

	public Traffic spills() {
		return this.evictions.traffic;
	}

	public Traffic restores() {
		return this.restores.traffic;
	}

	/**
	 * Holds groups, all or none, if they are resident and no waiter is owed their room.
	 * Work on a group that is held is never put off, since it may be the holder's.
	 */
	public boolean tryHold(List<Group> wanted, Use use) {
		boolean owed = this.shortfalls.areGroupsOwed();
		return this.table.hold(wanted, use, (group) -> group.isReloadingHere()
				|| (group.state == Place.RESIDENT && (!owed || (use != Use.SCOPE && group.holds > 0))));
	}

	/** Gives a ticket the pool's timeout from now, and what this thread holds. */
	UnaryOperator<Ticket> usualTerms() {
		long start = this.waiting.now();
		return (ticket) -> ticket.holding(this.holdings.get()).within(start, this.timeoutNanos);
	}

	/** Blocks until groups are resident, and holds them. */
	void hold(List<Group> wanted, Use use, UnaryOperator<Ticket> terms) {
		if (!tryHold(wanted, use)) {
			this.waiting.await(terms.apply(Ticket.groups(wanted, use))).handOverGroups();
		}
	}

	/** Describes every open group as it is at one moment, oldest first. */
	public <T> List<T> describe(Function<Group, T> description) {
		return this.table.locked(() -> oldest(Integer.MAX_VALUE).stream().map(description).toList());
	}

}
