package io.cudapool.engine.spill;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Stream;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Need;
import io.cudapool.engine.admission.Relief;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.spill.Group.State;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;

/**
 * Chooses the groups that leave, and moves them off the card.
 */
@Internal
public final class Departures implements Relief {

	private final Groups groups;

	private final Runnable recount;

	/** The groups that are leaving. Guarded by the groups' lock, like the next. */
	private final Set<Group> leaving = new HashSet<>();

	/** The resident groups that were found to have nowhere to go. */
	private final Set<Group> homeless = new HashSet<>();

	private volatile boolean anyHomeless;

	Departures(Groups groups, Background background) {
		this.groups = groups;
		this.recount = background.coalesced("Counting the spill groups that cannot leave", this::recount);
	}

	@Override
	public boolean isEmpty() {
		return this.groups.count() == 0;
	}

	@Override
	public boolean makeRoom(Need need) {
		List<Group> chosen = new ArrayList<>();
		boolean coming = this.groups.locked(() -> {
			Map<Account, Long> going = new HashMap<>();
			this.leaving.forEach((group) -> going.merge(group.account, group.size, Long::sum));
			long own = need.ofOwn() - going.getOrDefault(need.account(), 0L);
			long all = need.inAll() - going.values().stream().mapToLong(Long::longValue).sum();
			// Others' groups stay while its own tenant's limit would hold it up anyway.
			for (boolean ownOnly : new boolean[] { true, false }) {
				for (Group group : this.groups.recency.order()) {
					if ((ownOnly ? own : all) <= 0 || (!ownOnly && own > 0)) {
						break;
					}
					if ((!ownOnly || group.account == need.account()) && !chosen.contains(group)
							&& need.mayTakeFrom(group.account, going.getOrDefault(group.account, 0L))
							&& group.wanters.stream()
								.allMatch((wanter) -> need.mayTakeFrom(wanter.errand, wanter.total))
							&& isReady(group)) {
						going.merge(group.account, group.size, Long::sum);
						own -= (group.account == need.account()) ? group.size : 0;
						all -= group.size;
						if (!group.watched) {
							chosen.add(group);
						}
					}
				}
			}
			chosen.removeIf((group) -> !begin(group));
			return (need.ofOwn() > 0) ? going.containsKey(need.account()) : !going.isEmpty();
		});
		leaveSoon(chosen, need::fail);
		return coming;
	}

	/**
	 * Sends idle groups off until that many bytes are on their way, and returns how many
	 * are.
	 */
	public long shed(long bytes) {
		List<Group> chosen = new ArrayList<>();
		long going = this.groups.locked(() -> {
			long sum = this.leaving.stream().mapToLong(Group::size).sum();
			for (Group group : this.groups.recency.order()) {
				if (sum < bytes && group.wanters.isEmpty() && isReady(group)) {
					sum += group.size;
					if (!group.watched) {
						chosen.add(group);
					}
				}
			}
			chosen.removeIf((group) -> !begin(group));
			return sum;
		});
		leaveSoon(chosen, Departures::warn);
		return going;
	}

	/** Sends off the groups that have not been used for that long. */
	public void spillIdle(long idleNanos) {
		long now = this.groups.clock.getAsLong();
		leaveSoon(this.groups.locked(() -> this.groups.all.values()
			.stream()
			.filter((group) -> now - group.lastUseNanos >= idleNanos && group.wanters.isEmpty() && isReady(group)
					&& !group.watched && begin(group))
			.toList()), Departures::warn);
	}

	/**
	 * Moves every idle group off, waiting for their queued work. Returns their bytes.
	 */
	public long spillAll() {
		long[] bytes = { 0 };
		Cleanup.each(this.groups.locked(() -> List.copyOf(this.groups.all.values())),
				(Group group) -> bytes[0] += spillNow(group));
		return bytes[0];
	}

	long spillNow(Group group) {
		this.groups.device.requireSound();
		Fence.outlast(this.groups.locked(() -> (group.holds == 0) ? group.work : null));
		return this.groups
			.locked(() -> isIdle(group) && group.wanters.isEmpty() && Fence.isOver(group.work) && begin(group))
					? leave(group) : 0;
	}

	private static boolean isIdle(Group group) {
		return group.state == State.RESIDENT && group.holds == 0 && group.size > 0 && !group.closed;
	}

	/**
	 * Whether a group can leave: now, or, if it is {@code watched} afterwards, once its
	 * queued work has ended.
	 */
	private boolean isReady(Group group) {
		if (!isIdle(group)) {
			return false;
		}
		if (group.reload == null && hostBytesNeeded(group) > this.groups.store.room()
				+ spareCopies(group).mapToLong(Group::size).sum()) {
			if (this.homeless.add(group)) {
				this.anyHomeless = true;
				recountSoon();
			}
			return false;
		}
		if (!group.watched && !Fence.isOver(group.work)) {
			group.watched = true;
			this.groups.completions.whenPassed(group.work, () -> this.groups.threads.execute(() -> {
				this.groups.locked(() -> group.watched = false);
				this.groups.supply.groupIsIdle();
			}));
		}
		return true;
	}

	private static long hostBytesNeeded(Group group) {
		return group.extents.stream().filter((extent) -> !extent.promised).mapToLong((extent) -> extent.size).sum();
	}

	/**
	 * The other resident groups that keep a copy on the host, which they can do without.
	 */
	private Stream<Group> spareCopies(Group except) {
		return (hostBytesNeeded(except) <= this.groups.store.room()) ? Stream.empty()
				: this.groups.all.values()
					.stream()
					.filter((group) -> group != except && group.state == State.RESIDENT && group.copied);
	}

	/** Marks an idle group as leaving, if it can be copied or dropped. */
	private boolean begin(Group group) {
		HostStore store = this.groups.store;
		long needed = hostBytesNeeded(group);
		List<Group> spares = spareCopies(group).toList();
		if (needed <= store.room() + spares.stream().mapToLong(Group::size).sum()) {
			for (Group spare : spares) {
				if (needed > store.room()) {
					forgetHostCopy(spare);
				}
			}
		}
		if (store.promise(needed)) {
			group.extents.forEach((extent) -> extent.promised = true);
		}
		else if (group.reload != null) {
			forgetHostCopy(group);
		}
		else {
			// Whoever counted on it must look again.
			this.groups.supply.groupIsIdle();
			return false;
		}
		group.state = State.LEAVING;
		group.work = null;
		group.freed = null;
		this.groups.recency.left(group);
		this.leaving.add(group);
		return true;
	}

	void forgetHostCopy(Group group) {
		group.copied = false;
		group.extents.forEach((extent) -> extent.forgetHostCopy(this.groups.store));
	}

	private void leaveSoon(List<Group> chosen, Consumer<Throwable> onFailure) {
		for (Group group : chosen) {
			this.groups.threads.execute(() -> {
				try {
					leave(group, onFailure);
				}
				catch (RuntimeException | Error ex) {
					warn(ex);
				}
			});
		}
	}

	private long leave(Group group) {
		return leave(group, (failure) -> {
			throw Cleanup.unchecked(failure);
		});
	}

	/**
	 * Moves a group that has begun to leave, and returns its bytes. If the copy fails it
	 * stays whole where it was.
	 */
	private long leave(Group group, Consumer<Throwable> onFailure) {
		long start = System.nanoTime();
		List<Extent> extents = this.groups.locked(() -> List.copyOf(group.extents));
		long size = group.size;
		State end = State.RESIDENT;
		try {
			if (extents.get(0).promised && !group.copied) {
				this.groups.mover.copyOut(extents);
				this.groups.locked(() -> group.copied = true);
			}
			end = State.AWAY;
			Cleanup.each(extents, (extent) -> this.groups.mover.unmap(extent, group.account));
			this.groups.spills.count(size, start);
			return size;
		}
		catch (RuntimeException | Error ex) {
			onFailure.accept(ex);
			return 0;
		}
		finally {
			boolean stays = end == State.RESIDENT;
			this.groups.locked(() -> {
				if (stays) {
					forgetHostCopy(group);
				}
				return this.leaving.remove(group);
			});
			this.groups.settle(group, end, null);
		}
	}

	private static void warn(Throwable failure) {
		Log.at(Level.WARNING, "A spill group could not leave the device", failure);
	}

	void recountSoon() {
		if (this.anyHomeless) {
			this.recount.run();
		}
	}

	/**
	 * A group that has nowhere to go counts as long-lived, so that no request holds
	 * others up by waiting for it.
	 */
	private void recount() {
		List<Runnable> changes = new ArrayList<>();
		this.groups.locked(() -> {
			this.homeless.removeIf((group) -> {
				boolean still = group.state == State.RESIDENT && group.reload == null && !group.closed
						&& hostBytesNeeded(group) > this.groups.store.room()
								+ spareCopies(group).mapToLong(Group::size).sum();
				long change = (still ? group.size : 0) - group.stuck;
				group.stuck = still ? group.size : 0;
				if (change != 0) {
					changes.add(() -> this.groups.supply.countLongLived(group.account, change));
				}
				return !still;
			});
			this.anyHomeless = !this.homeless.isEmpty();
			return true;
		});
		if (!changes.isEmpty()) {
			changes.forEach(Runnable::run);
			this.groups.supply.groupIsIdle();
		}
	}

}
