package io.cudapool.engine.spill;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.Stream;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Need;
import io.cudapool.engine.admission.Relief;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.spill.Group.State;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Moves groups off the card: for waiters, for the pool's own chores, and on demand.
 */
@Internal
public final class Departures implements Relief {

	/** How long a group is left alone by the pool's own chores after a failed move. */
	private static final long REST_NANOS = 1_000_000_000;

	private final Groups groups;

	private final Runnable recount;

	/**
	 * The groups that are being moved off. Guarded by the groups' lock, like the rest.
	 */
	final Outflow leaving = new Outflow();

	/** The emptied extents that wait for their last work. */
	final Outflow freeing = new Outflow();

	/** The resident groups that were found to have nowhere to go. */
	private final Set<Group> homeless = new HashSet<>();

	private volatile boolean anyHomeless;

	Departures(Groups groups, Background background) {
		this.groups = groups;
		this.recount = background.coalesced("Counting the spill groups that cannot leave", this::recount);
		groups.store.onRoom(this::recountSoon);
	}

	@Override
	public boolean isEmpty() {
		return this.groups.count() == 0 && this.leaving.total() == 0 && this.freeing.total() == 0;
	}

	@Override
	public long leavingBytes() {
		return this.leaving.total();
	}

	@Override
	public boolean makeRoom(Need need) {
		Clearance clearance = new Clearance(this.groups, need, null);
		return this.groups.locked(() -> clearance.isWorthwhile(need.ofOwn(), need.inAll())) && clearance.start();
	}

	@Override
	public @Nullable Stranded strandedFor(Request request, long ofOwn, long inAll) {
		Account account = request.account();
		return this.groups.locked(() -> {
			List<Group> going = thatMayGo(account,
					this.groups.recency.order()
						.stream()
						.filter((group) -> isIdle(group) && (group.account == account || inAll > ofOwn))
						.toList());
			long stranded = going.stream()
				.filter((group) -> !canLeave(group)
						&& group.wanters.stream().noneMatch((wanter) -> wanter.errand == request.errand()))
				.mapToLong(Group::size)
				.sum();
			return (stranded > 0 && suffice(account, going, ofOwn, inAll) && !suffice(account, List.of(), ofOwn, inAll))
					? new Stranded(stranded, this.groups.store.usedBytes(), this.groups.store.limit()) : null;
		});
	}

	/**
	 * Those of some groups that could leave for an account, in turn, without taking from
	 * another's guarantee.
	 */
	List<Group> thatMayGo(Account account, List<Group> some) {
		Outflow gone = new Outflow();
		List<Group> going = new ArrayList<>();
		for (Group group : some) {
			if (group.account == account || group.account
				.isBeyondGuaranteeWithout(this.leaving.of(group.account) + gone.of(group.account))) {
				gone.add(group.account, group.size);
				going.add(group);
			}
		}
		return going;
	}

	/**
	 * Whether enough bytes would go, of an account's own and in all, if some more groups
	 * left.
	 */
	boolean suffice(Account account, List<Group> going, long ofOwn, long inAll) {
		Outflow gone = new Outflow();
		going.forEach((group) -> gone.add(group.account, group.size));
		return gone.of(account) + onTheirWay(account) >= ofOwn && gone.total() + allOnTheirWay() >= inAll;
	}

	long onTheirWay(Account account) {
		return this.leaving.of(account) + this.freeing.of(account);
	}

	long allOnTheirWay() {
		return this.leaving.total() + this.freeing.total();
	}

	boolean isBeyondGuarantee(Group group) {
		return group.account.isBeyondGuaranteeWithout(this.leaving.of(group.account));
	}

	/**
	 * Sends idle groups off until that many bytes are on their way, and returns how many
	 * are, or will be once their work has ended. Only a drain takes from a guarantee.
	 */
	public long shed(long bytes) {
		Predicate<Group> helps = (group) -> this.leaving.total() < bytes && isUnwanted(group)
				&& (this.groups.device.isDraining() || isBeyondGuarantee(group));
		sendOff(helps, Departures::warn);
		return this.groups.locked(() -> allOnTheirWay() + this.groups.recency.order()
			.stream()
			.filter((group) -> group.watched && isIdle(group) && helps.test(group) && canLeave(group))
			.mapToLong(Group::size)
			.sum());
	}

	/**
	 * Sends off the groups of tenants that are over a lowered limit, and those that have
	 * not been used for that long, unless it is 0.
	 */
	public void tidy(long idleNanos) {
		long now = this.groups.clock.getAsLong();
		sendOff((group) -> isUnwanted(group) && ((idleNanos > 0 && now - group.lastUseNanos >= idleNanos)
				|| group.account.isOverOwnLimitWithout(this.leaving.of(group.account))), Departures::warn);
	}

	private boolean isUnwanted(Group group) {
		Long failed = group.failedToLeaveNanos;
		return group.wanters.isEmpty() && (failed == null || this.groups.clock.getAsLong() - failed >= REST_NANOS);
	}

	/**
	 * Starts to move each group that passes a test and can leave at once, least recently
	 * used first. The test sees the effect of those before. The gatherings that lose a
	 * group stand aside until all have gone, or they would take the room back piece by
	 * piece.
	 */
	void sendOff(Predicate<Group> test, Consumer<Throwable> onFailure) {
		List<Group> chosen = new ArrayList<>();
		Set<Gathering> losers = new HashSet<>();
		try {
			this.groups.locked(() -> {
				for (Group group : this.groups.recency.order()) {
					if (isIdle(group) && test.test(group) && begin(group)) {
						chosen.add(group);
						group.wanters.stream().filter(losers::add).forEach(Gathering::standAside);
					}
				}
				return true;
			});
		}
		finally {
			AtomicInteger moving = new AtomicInteger(chosen.size());
			for (Group group : chosen) {
				this.groups.threads.execute(() -> {
					losers.forEach((loser) -> loser.errand.withdraw());
					Log.quietly("Spilling " + group, () -> leave(group, onFailure));
					if (moving.decrementAndGet() == 0) {
						losers.forEach(Gathering::resume);
					}
				});
			}
		}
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

	/**
	 * Moves idle groups off for bytes that the limit allows but the card lacks, unless
	 * all of them would be too few. Returns whether any has left.
	 */
	boolean makeWay(Account account, long bytes) {
		Predicate<Group> mayGo = (group) -> isIdle(group) && isUnwanted(group) && canLeave(group)
				&& (group.account == account || isBeyondGuarantee(group));
		List<Group> idle = this.groups.locked(() -> this.groups.recency.order().stream().filter(mayGo).toList());
		long gone = 0;
		if (idle.stream().mapToLong(Group::size).sum() >= bytes) {
			for (Group group : idle) {
				if (gone < bytes && this.groups.locked(() -> mayGo.test(group) && begin(group))) {
					gone += leave(group, Departures::warn);
				}
			}
		}
		return gone > 0;
	}

	long spillNow(Group group) {
		this.groups.device.requireSound();
		Fence.outlast(this.groups.locked(() -> (group.holds == 0) ? group.work : null));
		if (!this.groups.locked(() -> isIdle(group) && group.wanters.isEmpty() && begin(group))) {
			return 0;
		}
		return leave(group, (failure) -> {
			throw Cleanup.unchecked(failure);
		});
	}

	static boolean isIdle(Group group) {
		return group.state == State.RESIDENT && group.holds == 0 && group.size > 0 && !group.closed;
	}

	/** Whether a group can be copied or dropped. */
	private boolean canLeave(Group group) {
		return group.mayBeDropped() || fitsOnHost(group);
	}

	/** As {@link #canLeave}, and has an idle one that cannot counted as long-lived. */
	boolean hasSomewhereToGo(Group group) {
		boolean can = canLeave(group);
		if (!can && isIdle(group)) {
			noteHomeless(group);
		}
		return can;
	}

	private boolean fitsOnHost(Group group) {
		long missing = hostBytesNeeded(group) - this.groups.store.room();
		return missing <= 0 || missing <= spareCopies(group).mapToLong(Group::size).sum();
	}

	/** Whether a group's work has ended. If not, the waiters are told when it has. */
	private boolean hasEndedItsWork(Group group) {
		if (Groups.isOver(group.work)) {
			return true;
		}
		if (!group.watched) {
			group.watched = true;
			this.groups.completions.whenPassed(group.work, () -> this.groups.threads.execute(() -> {
				this.groups.locked(() -> group.watched = false);
				this.groups.supply.groupIsIdle();
			}));
		}
		return false;
	}

	private static long hostBytesNeeded(Group group) {
		return group.extents.stream().filter((extent) -> !extent.promised).mapToLong((extent) -> extent.size).sum();
	}

	/**
	 * The other resident groups that keep a copy on the host, which they can do without.
	 */
	private Stream<Group> spareCopies(Group except) {
		return this.groups.all.values()
			.stream()
			.filter((group) -> group != except && group.state == State.RESIDENT && group.copied);
	}

	/** Marks an idle group as leaving, if it can go now. */
	private boolean begin(Group group) {
		if (!hasSomewhereToGo(group) || !hasEndedItsWork(group)) {
			return false;
		}
		if (!promiseHostRoom(group)) {
			if (!group.mayBeDropped()) {
				// Another device has just taken the room.
				noteHomeless(group);
				return false;
			}
			forgetHostCopy(group);
		}
		group.state = State.LEAVING;
		group.leftUnchanging = group.unchanging || group.checked;
		group.work = null;
		group.freed = null;
		this.groups.recency.left(group);
		this.leaving.add(group.account, group.size);
		return true;
	}

	private boolean promiseHostRoom(Group group) {
		HostStore store = this.groups.store;
		long needed = hostBytesNeeded(group);
		if (needed > store.room() && fitsOnHost(group)) {
			spareCopies(group).takeWhile((spare) -> needed > store.room()).forEach(this::forgetHostCopy);
		}
		boolean promised = store.promise(needed);
		if (promised) {
			group.extents.forEach((extent) -> extent.promised = true);
		}
		return promised;
	}

	void forgetHostCopy(Group group) {
		group.copied = false;
		group.extents.forEach((extent) -> extent.forgetHostCopy(this.groups.store));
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
			if (group.checked) {
				long before = group.fingerprint;
				group.fingerprint = this.groups.mover.fingerprint(extents);
				this.groups.locked(() -> group.copied &= group.fingerprint == before);
			}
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
					group.failedToLeaveNanos = this.groups.clock.getAsLong();
				}
				this.leaving.add(group.account, -size);
				return true;
			});
			this.groups.settle(group, end, null);
		}
	}

	private static void warn(Throwable failure) {
		Log.at(Level.WARNING, "A spill group could not leave the device", failure);
	}

	private void noteHomeless(Group group) {
		if (this.homeless.add(group)) {
			this.anyHomeless = true;
			recountSoon();
		}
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
		boolean housed = this.groups.locked(() -> {
			boolean any = this.homeless.removeIf((group) -> {
				boolean still = group.state == State.RESIDENT && !group.closed && !canLeave(group);
				long change = (still ? group.size : 0) - group.stuck;
				group.stuck = still ? group.size : 0;
				if (change != 0) {
					changes.add(() -> this.groups.supply.countLongLived(group.account, change));
				}
				return !still;
			});
			this.anyHomeless = !this.homeless.isEmpty();
			return any;
		});
		if (housed || !changes.isEmpty()) {
			changes.forEach(Runnable::run);
			this.groups.supply.groupIsIdle();
		}
	}

}
