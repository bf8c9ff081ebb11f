package io.cudapool.engine.spill;

import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Need;
import io.cudapool.engine.admission.Shortfalls;
import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.admission.Spillable.Use;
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

	final Sweeper sweeper;

	final Growth growth;

	final Restores restores;

	private final Heap heap;

	private final Waiting waiting;

	private final Shortfalls shortfalls;

	/** What the calling thread's scopes hold. */
	private final Supplier<List<Holding>> holdings;

	private final long timeoutNanos;

	final Listeners listeners = new Listeners("spill groups");

	public Groups(Sweeper sweeper, Evictions evictions, Growth growth, Heap heap, Waiting waiting,
			Shortfalls shortfalls, Supplier<List<Holding>> holdings, Duration timeout, Background background) {
		this.table = sweeper.table;
		this.sweeper = sweeper;
		this.evictions = evictions;
		this.growth = growth;
		this.restores = new Restores(sweeper, background);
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
		int held = 0;
		try {
			while (held < wanted.size() && this.table.hold(wanted.get(held), use, (group) -> group.isReloadingHere()
					|| (group.state == Place.RESIDENT && (!owed || (use != Use.SCOPE && group.holds > 0))))) {
				held++;
			}
			return held == wanted.size();
		}
		finally {
			for (int i = 0; held < wanted.size() && i < held; i++) {
				wanted.get(i).release(null);
			}
		}
	}

	/** Gives a need the pool's timeout from now, and what this thread holds. */
	UnaryOperator<Need> usualTerms() {
		long start = this.waiting.now();
		return (need) -> need.holding(this.holdings.get()).within(start, this.timeoutNanos);
	}

	/** Blocks until groups are resident, and holds them. */
	void hold(List<Group> wanted, Use use, UnaryOperator<Need> terms) {
		if (!tryHold(wanted, use)) {
			this.waiting.await(terms.apply(Need.groups(wanted, use))).handOverGroups();
		}
	}

	public List<Figures> figures() {
		return this.table.locked(() -> oldest(Integer.MAX_VALUE).stream().map(this::figuresOf).toList());
	}

	public Figures figuresOf(Group group) {
		long now = this.table.clock.getAsLong();
		return this.table.locked(() -> new Figures(group.name, group.account.name, group.size, placeOf(group),
				Duration.ofNanos((group.holds > 0) ? 0 : Math.max(0, now - group.lastUseNanos))));
	}

	/**
	 * A leaving group is gone with its first page, since a waiter may have that memory
	 * before the move ends.
	 */
	private static Location placeOf(Group group) {
		boolean whole = group.state == Place.RESIDENT
				|| (group.state == Place.LEAVING && Extent.residentBytes(group.extents) == group.size);
		return whole ? Location.DEVICE : group.copied ? Location.HOST : Location.DROPPED;
	}

	/** Shows each extent that has a page, with its group. */
	public void forEachPage(PageVisitor visitor) {
		this.table.run(() -> oldest(Integer.MAX_VALUE).forEach((group) -> group.extents.stream()
			.filter((extent) -> extent.page != 0)
			.forEach((extent) -> visitor.visit(group, extent.address, extent.size))));
	}

	/** {@code tenant} is empty for a group of the pool itself. */
	public record Figures(String name, String tenant, long size, Location place, Duration idle) {
	}

	public enum Location {

		DEVICE, HOST, DROPPED

	}

	@FunctionalInterface
	public interface PageVisitor {

		void visit(Group group, long address, long size);

	}

}
