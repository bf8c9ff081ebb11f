package io.cudapool.engine.spill;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.ObjLongConsumer;
import java.util.function.Predicate;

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

	private final Sweeper sweeper;

	private final ObjLongConsumer<Account> longLived;

	/** {@code longLived} counts an account's bytes so, or no longer when negative. */
	public Evictions(Sweeper sweeper, ObjLongConsumer<Account> longLived, Runnable review) {
		this.table = sweeper.table;
		this.sweeper = sweeper;
		this.longLived = longLived;
		this.table.store.onRoom(() -> {
			sweeper.table.strandedAreStale = true;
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
		return inRound(onFailure, (round) -> {
			Selection selection = new Selection(this.table, shortfall);
			// A group whose work has yet to end goes only if the others are too few.
			if (selection.isWithinReach(0) && (selection.fill((group) -> round.admit(group, true), new ByAccount())
					|| selection.fill((group) -> round.admit(group, false), this.table.freeing))) {
				selection.chosen.forEach(round::send);
				return Answer.COMING;
			}
			long held = this.table.idle.heldBytes;
			return (held > 0 && new Selection(this.table, shortfall).isWithinReach(held)) ? Answer.IN_USE : Answer.NONE;
		});
	}

	@Override
	public @Nullable String describeStranded(Shortfall shortfall) {
		return this.table.<@Nullable String>locked(() -> {
			Selection selection = new Selection(this.table, shortfall);
			long bytes = this.table.stranded.stream()
				.filter((group) -> selection.offer(group, Group::isIdle))
				.mapToLong(Group::size)
				.sum();
			return (bytes > 0 && shortfall.inAll() > 0 && selection.fill((any) -> true, this.table.freeing))
					? Text.bytes(bytes)
							+ " of idle spill groups cannot leave, because host memory for spills is short ("
							+ Text.bytes(this.table.store.usedBytes()) + " used of "
							+ Text.bytes(this.table.store.limit()) + ")"
					: null;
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
		return inRound((failure) -> Log.at(Level.WARNING, "A spill group could not leave the device", failure),
				(round) -> {
					long working = 0;
					for (Group group : List.copyOf(this.table.idle.inOrder())) {
						Long failed = group.failedToLeaveNanos;
						if (group.wanters.isEmpty() && (failed == null || now - failed >= REST_NANOS)
								&& test.test(group) && round.admit(group, false) && !round.send(group)) {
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
		Round round = new Round();
		this.table.run(() -> round.strand(group, 0));
		round.longLived.parts.forEach(this.longLived::accept);
	}

	/**
	 * Chooses under the table's lock, and then starts the moves and does the counting.
	 */
	private <T> T inRound(Consumer<Throwable> onFailure, Function<Round, T> choice) {
		Round round = new Round();
		try {
			return this.table.locked(() -> {
				round.start();
				try {
					return choice.apply(round);
				}
				finally {
					round.newlyStranded.forEach((group) -> round.strand(group, group.size));
				}
			});
		}
		finally {
			round.longLived.parts.forEach(this.longLived::accept);
			round.sent.forEach((group) -> this.sweeper.threads.execute(() -> leave(group, onFailure)));
		}
	}

	/** The host memory that is free, or only holds other groups' spare copies. */
	private long hostRoomFor(Group group) {
		return this.table.store.room() + this.table.spareBytes - this.table.spareCopies.getOrDefault(group, 0L);
	}

	private boolean canLeave(Group group) {
		return group.mayBeDropped() || group.hostBytesNeeded() <= hostRoomFor(group);
	}

	/** Whether a group's work has ended. If not, the waiters are told when it has. */
	private boolean hasEndedItsWork(Group group) {
		boolean over = this.sweeper.isOver(group.work, group.watched ? null : () -> {
			this.table.run(() -> group.watched = false);
			this.table.noteIdle(group);
		});
		group.watched |= !over;
		return over;
	}

	/** Marks an idle group as leaving, if it can go now. */
	private boolean begin(Group group) {
		if (!canLeave(group) || !hasEndedItsWork(group)) {
			return false;
		}
		if (!promiseHostRoom(group)) {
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

	private boolean promiseHostRoom(Group group) {
		HostStore store = this.table.store;
		long needed = group.hostBytesNeeded();
		while (needed > store.room() && needed <= hostRoomFor(group)) {
			this.table.forgetHostCopy(this.table.spareCopies.keySet()
				.stream()
				.filter((other) -> other != group)
				.findFirst()
				.orElseThrow());
		}
		boolean promised = store.promise(needed);
		if (promised) {
			group.extents.forEach((extent) -> extent.promised = true);
		}
		return promised;
	}

	/**
	 * Moves a group that has begun to leave, and returns its bytes. If the copy fails it
	 * stays whole where it was.
	 */
	private long leave(Group group, Consumer<Throwable> onFailure) {
		long start = System.nanoTime();
		long size = group.size;
		Mover mover = this.sweeper.mover;
		Place end = Place.RESIDENT;
		try {
			List<Extent> extents = group.copyOfExtents();
			if (group.hasUnknownWork) {
				this.table.device.context.run(DriverCalls::synchronizeContext);
				group.hasUnknownWork = false;
			}
			if (group.checked) {
				long before = group.fingerprint;
				group.fingerprint = mover.fingerprints.of(extents);
				this.table.run(() -> group.copied &= group.fingerprint == before);
			}
			if (extents.get(0).promised && !group.copied) {
				mover.copyOut(extents);
				this.table.run(() -> group.copied = true);
			}
			end = Place.AWAY;
			Cleanup.each(extents, (extent) -> mover.unmap(extent, group.account));
			this.traffic.count(size, start);
			return size;
		}
		catch (RuntimeException | Error ex) {
			group.failedToLeaveNanos = this.table.clock.getAsLong();
			onFailure.accept(ex);
			return 0;
		}
		finally {
			this.sweeper.settle(group, end, end == Place.AWAY);
		}
	}

	/** What one choice has decided. */
	private final class Round {

		private final GroupTable table = Evictions.this.table;

		private final List<Group> sent = new ArrayList<>();

		private final Set<Group> newlyStranded = new HashSet<>();

		private final ByAccount longLived = new ByAccount();

		/** What the groups that were admitted but not yet sent will take on the host. */
		private long hostBytes;

		/** Frees the stranded groups that have somewhere to go by now. */
		void start() {
			if (this.table.strandedAreStale) {
				this.table.strandedAreStale = false;
				List.copyOf(this.table.stranded)
					.forEach((group) -> strand(group,
							(group.state == Place.RESIDENT && !group.closed && !canLeave(group)) ? group.size : 0));
			}
		}

		void strand(Group group, long bytes) {
			if (bytes != group.stranded) {
				this.longLived.add(group.account, bytes - group.stranded);
				group.stranded = bytes;
				this.table.stranded.remove(group);
				if (bytes > 0) {
					this.table.stranded.add(group);
				}
				this.table.idle.refile(group);
			}
		}

		/** Whether a group can go with those admitted before: at once, or in the end. */
		boolean admit(Group group, boolean atOnce) {
			long needed = group.mayBeDropped() ? 0 : group.hostBytesNeeded();
			if (!canLeave(group)) {
				this.newlyStranded.add(group);
				return false;
			}
			boolean admitted = (needed == 0 || this.hostBytes + needed <= hostRoomFor(group))
					&& (!atOnce || hasEndedItsWork(group));
			this.hostBytes += admitted ? needed : 0;
			return admitted;
		}

		/** Returns false if it cannot go yet. */
		boolean send(Group group) {
			long needed = group.mayBeDropped() ? 0 : group.hostBytesNeeded();
			boolean begun = begin(group) && this.sent.add(group);
			this.hostBytes -= begun ? needed : 0;
			return begun;
		}

	}

}
