package io.cudapool.engine.spill;

import java.lang.System.Logger.Level;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Consumer;
import java.util.function.ObjLongConsumer;
import java.util.function.Predicate;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.ByAccount;
import io.cudapool.engine.admission.Evictor;
import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Moves groups off the card: for the admission, for the pool's own chores, and on demand.
 * <p>
 * A group that the host has no room for, and that may not be dropped, is <i>stranded</i>.
 * It counts as long-lived, so that no request holds others up by waiting for it.
 */
@Internal
public final class Evictions implements Evictor {

	/** How long a group is left alone by the pool's own chores after a failed move. */
	private static final long REST_NANOS = 1_000_000_000;

	public final Traffic traffic = new Traffic();

	private final GroupTable table;

	private final Mover mover;

	private final ObjLongConsumer<Account> longLived;

	/** Guarded by the table's lock. */
	private final Set<Group> stranded = new HashSet<>();

	/** The groups that the host has had no room for since it last got some back. */
	private final Set<Group> turnedAway = ConcurrentHashMap.newKeySet();

	/** What was decided under the table's lock, and must be done without it. */
	private final Queue<Runnable> decided = new ConcurrentLinkedQueue<>();

	/** {@code longLived} counts an account's bytes so, or no longer when negative. */
	public Evictions(GroupTable table, Mover mover, ObjLongConsumer<Account> longLived, Runnable review) {
		this.table = table;
		this.mover = mover;
		this.longLived = longLived;
		table.store.onRoom(() -> {
			table.strandedAreStale = true;
			// The waiters of a tenant at its limit sleep until that tenant is named.
			Log.quietly("Waking the waiters",
					() -> List.copyOf(this.turnedAway)
						.stream()
						.filter(this.turnedAway::remove)
						.forEach(table::noteIdle));
			review.run();
		});
	}

	@Override
	public boolean isEmpty() {
		return this.table.count() == 0 && this.table.leaving.total() == 0 && this.table.freeing.total() == 0;
	}

	@Override
	public long leavingBytes() {
		return this.table.leaving.total();
	}

	@Override
	public Answer evict(Shortfall shortfall, Consumer<Throwable> onFailure) {
		return decide(() -> {
			reviewStranded();
			Selection selection = new Selection(this.table, shortfall);
			Set<Group> stuck = new HashSet<>();
			Predicate<Group> fits = (group) -> {
				if (!strandIfStuck(group) && !canLeave(group, selection.hostBytes)) {
					stuck.add(group);
				}
				return group.stranded == 0 && !stuck.contains(group);
			};
			// A group whose work has yet to end goes only if the others are too few.
			if (selection.isWithinReach(0) && (selection.fill(fits.and(this::hasEndedItsWork), new ByAccount())
					|| selection.fill(fits, this.table.freeing))) {
				// Those that may be dropped wait until the others have their host room.
				List<Group> order = selection.chosen.stream()
					.sorted(Comparator.comparing(Group::mayBeDropped))
					.toList();
				for (Group next : order) {
					if (!send(next, onFailure)) {
						break;
					}
				}
				return Answer.COMING;
			}
			long held = this.table.idle.heldBytes;
			return new Answer(false, held > 0 && new Selection(this.table, shortfall).isWithinReach(held),
					stuck.stream().mapToLong(Group::size).sum());
		});
	}

	@Override
	public @Nullable String describeStranded(Shortfall shortfall) {
		return this.table.<@Nullable String>locked(() -> {
			Selection selection = new Selection(this.table, shortfall);
			this.stranded.forEach((group) -> selection.offer(group, Group::isIdle));
			boolean enough = selection.isWithinReach(0) && selection.fill((any) -> true, this.table.freeing);
			HostStore host = this.table.store;
			return (enough && selection.hostBytes > this.table.hostRoom()) ? Text.bytes(selection.hostBytes)
					+ " of idle spill groups cannot leave, because host memory for spills is short ("
					+ Text.bytes(host.usedBytes()) + " used of " + Text.bytes(host.limit()) + ")" : null;
		});
	}

	/**
	 * Sends idle groups off until that many bytes are on their way, and returns how many
	 * are, or will be once their work has ended. Only a drain takes from a guarantee.
	 */
	public long shed(long bytes) {
		long working = sendUnwanted((group) -> leavingBytes() < bytes && (this.table.device.isDraining()
				|| group.account.isBeyondGuaranteeWithout(this.table.leaving.of(group.account))));
		return working + leavingBytes() + this.table.freeing.total();
	}

	/**
	 * Sends off the groups of tenants that are over a lowered limit, and those that have
	 * not been used for that long, unless it is 0.
	 */
	public void tidy(long idleNanos) {
		long now = this.table.clock.getAsLong();
		sendUnwanted((group) -> (idleNanos > 0 && now - group.lastUseNanos >= idleNanos)
				|| group.account.isOverOwnLimitWithout(this.table.leaving.of(group.account)));
	}

	/**
	 * The test sees the effect of the groups before. Returns the bytes of those that must
	 * wait for their work.
	 */
	private long sendUnwanted(Predicate<Group> test) {
		long now = this.table.clock.getAsLong();
		Consumer<Throwable> log = (cause) -> Log.at(Level.WARNING, "A spill group could not leave the device", cause);
		return decide(() -> {
			reviewStranded();
			long working = 0;
			for (Group group : this.table.idle.inOrder()) {
				Long failed = group.failedToLeaveNanos;
				if (group.wanters.isEmpty() && (failed == null || now - failed >= REST_NANOS) && test.test(group)
						&& !strandIfStuck(group) && !send(group, log)) {
					working += group.size;
				}
			}
			return working;
		});
	}

	/** Moves every idle group off, waiting for their queued work. Returns their bytes. */
	public long spillAll() {
		long[] bytes = { 0 };
		Cleanup.each(this.table.oldest(Integer.MAX_VALUE), (Group group) -> bytes[0] += spillNow(group));
		return bytes[0];
	}

	long spillNow(Group group) {
		this.table.device.requireSound();
		Fence.outlast(this.table.locked(() -> (group.holds == 0) ? group.work : null));
		return this.table.locked(() -> group.isIdle() && group.wanters.isEmpty() && begin(group))
				? leave(group, (failure) -> {
					throw Cleanup.unchecked(failure);
				}) : 0;
	}

	/** Stops counting a closed group as long-lived. */
	void forget(Group group) {
		decide(() -> setStranded(group, false));
		this.turnedAway.remove(group);
	}

	private <T> T decide(Supplier<T> decision) {
		try {
			return this.table.locked(decision);
		}
		finally {
			for (Runnable step = this.decided.poll(); step != null; step = this.decided.poll()) {
				step.run();
			}
		}
	}

	/** Whether a group has somewhere to go, beside that many bytes of other groups. */
	private boolean canLeave(Group group, long beside) {
		boolean can = group.mayBeDropped() || group.size + beside <= this.table.hostRoom();
		if (!can) {
			this.turnedAway.add(group);
		}
		return can;
	}

	/** Returns whether a group is stranded now. */
	private boolean strandIfStuck(Group group) {
		return setStranded(group, group.state == Place.RESIDENT && !group.closed && !canLeave(group, 0));
	}

	private void reviewStranded() {
		if (this.table.strandedAreStale) {
			this.table.strandedAreStale = false;
			List.copyOf(this.stranded).forEach(this::strandIfStuck);
		}
	}

	/** Returns {@code stuck}. */
	private boolean setStranded(Group group, boolean stuck) {
		long change = (stuck ? group.size : 0) - group.stranded;
		if (change != 0) {
			this.decided.add(() -> this.longLived.accept(group.account, change));
			group.stranded = stuck ? group.size : 0;
			this.stranded.remove(group);
			if (stuck) {
				this.stranded.add(group);
			}
			this.table.idle.refile(group);
		}
		return stuck;
	}

	/** Whether a group's work has ended. If not, the waiters are told when it has. */
	private boolean hasEndedItsWork(Group group) {
		boolean over = this.mover.isOver(group.work, group.watched ? null : () -> {
			this.table.run(() -> group.watched = false);
			this.table.noteIdle(group);
		});
		group.watched |= !over;
		return over;
	}

	/** Has a mover take an idle group off, if it can go now. */
	private boolean send(Group group, Consumer<Throwable> onFailure) {
		return begin(group) && this.decided.add(() -> {
			try {
				this.mover.threads.execute(() -> leave(group, onFailure));
			}
			catch (RuntimeException | Error ex) {
				onFailure.accept(ex);
				group.settle(Place.RESIDENT, false);
			}
		});
	}

	/** Marks an idle group as leaving, if it can go now. */
	private boolean begin(Group group) {
		if (!canLeave(group, 0) || !hasEndedItsWork(group)) {
			return false;
		}
		if (!this.table.promiseHostRoom(group)) {
			if (!group.mayBeDropped()) {
				// Another device has just taken the room.
				return false;
			}
			this.table.forgetHostCopy(group);
		}
		group.state = Place.LEAVING;
		group.keepsCopy = group.unchanging || group.checked;
		group.work = null;
		group.freed = null;
		this.table.refile(group);
		this.table.leaving.add(group.account, group.size);
		return true;
	}

	/**
	 * Moves a group that has begun to leave, and returns its bytes. If the copy fails it
	 * stays whole where it was.
	 */
	private long leave(Group group, Consumer<Throwable> onFailure) {
		long start = System.nanoTime();
		long size = group.size;
		Place end = Place.RESIDENT;
		try {
			List<Extent> extents = group.copyOfExtents();
			if (group.hasUnknownWork) {
				this.table.device.context.run(DriverCalls::synchronizeContext);
				group.hasUnknownWork = false;
			}
			if (group.checked) {
				long before = group.fingerprint;
				group.fingerprint = this.mover.fingerprints.of(extents);
				this.table.run(() -> group.copied &= group.fingerprint == before);
			}
			if (extents.get(0).promised && !group.copied) {
				this.mover.copyOut(extents);
				this.table.run(() -> group.copied = true);
			}
			end = Place.AWAY;
			Cleanup.each(extents, (extent) -> this.mover.unmap(extent, group.account));
			this.traffic.count(size, start);
			return size;
		}
		catch (RuntimeException | Error ex) {
			group.failedToLeaveNanos = this.table.clock.getAsLong();
			onFailure.accept(ex);
			return 0;
		}
		finally {
			group.settle(end, end == Place.AWAY);
		}
	}

}
