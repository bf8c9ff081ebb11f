package io.cudapool.engine.spill;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongSupplier;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Need;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Residency;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * A set of buffers with pages of its own, which leaves the card and returns as one. The
 * lock of its {@link Groups} guards its state.
 * <p>
 * It may leave only while it is {@code RESIDENT}, nobody <i>holds</i> it, and its
 * {@link #work} has ended. While it is {@code LEAVING} or {@code RETURNING}, one thread
 * moves it and owns its extents.
 */
@Internal
public final class Group implements Residency, Holding {

	public final String name;

	final Account account;

	final List<Extent> extents = new ArrayList<>();

	final Set<Span> buffers = new HashSet<>();

	/** Its buffers of no bytes, which have no extent. */
	final List<Span> empties = new ArrayList<>();

	/** The requests that are gathering it. */
	final Set<Gathering> wanters = new LinkedHashSet<>();

	/** The streams that were declared to use it, since it was last idle. */
	final Map<Timeline, LongSupplier> followed = new ConcurrentHashMap<>();

	volatile State state = State.RESIDENT;

	/** The sum of its extents. */
	volatile long size;

	/** The bytes that count as long-lived, since it has nowhere to go. */
	volatile long stuck;

	int holds;

	/** Queued work that may still use it. */
	@Nullable Fence work;

	/**
	 * The part of that on buffers which were closed, which their successors must follow.
	 */
	@Nullable Fence freed;

	/** Whether the end of that work is being watched for. */
	boolean watched;

	/** Whether the host has its present contents. */
	boolean copied;

	/** Whether it was written since it got its reload function, and not by that. */
	private boolean modified;

	/** Whether it was unchanging when it last left, so that its copy stays good. */
	boolean leftUnchanging;

	@Nullable Long failedToLeaveNanos;

	/** A waiter that lacks its bytes while it is in use. */
	private volatile @Nullable Need awaited;

	volatile long lastUseNanos;

	volatile boolean unchanging;

	volatile boolean checked;

	/** Of the contents that the host has, if it is checked. */
	long fingerprint;

	volatile boolean closed;

	volatile @Nullable Runnable reload;

	/** The thread that is filling it anew, which alone may use it meanwhile. */
	volatile @Nullable Thread reloader;

	final Groups groups;

	Group(Groups groups, String name, Account account) {
		this.groups = groups;
		this.name = name;
		this.account = account;
	}

	/** A buffer, for which it may wait as {@code acquire} does. */
	public Span allocate(DeviceStream home, long bytes) {
		return this.groups.growth.allocate(this, home, bytes);
	}

	public void markUnchanging() {
		requireOpen();
		this.unchanging = true;
	}

	/**
	 * Keeps its host copy between spills, for contents that seldom change and whose
	 * writes the pool cannot see. Each spill checks that copy by a fingerprint.
	 */
	public void checkCopyAtEachSpill() {
		this.groups.mover.fingerprints.load();
		this.checked = true;
	}

	public void reloadWith(Runnable function) {
		requireOpen();
		this.groups.locked(() -> {
			this.reload = function;
			this.modified = false;
			return true;
		});
		this.groups.departures.recountSoon();
	}

	/**
	 * Sends it off now if it is idle, waiting for its queued work. Returns whether it has
	 * left.
	 */
	public boolean spill() {
		requireOpen();
		return this.groups.departures.spillNow(this) > 0 || (this.size > 0 && this.state == State.AWAY);
	}

	public boolean isResident() {
		return !isClosed() && this.state == State.RESIDENT;
	}

	public boolean isClosed() {
		return this.closed || this.groups.device.isClosed();
	}

	public long size() {
		return this.size;
	}

	public void close() {
		this.groups.close(this);
	}

	@Override
	public boolean tryHold() {
		return this.groups.tryHoldInTurn(List.of(this), Groups.Use.WORK);
	}

	@Override
	public void holdAll(List<Residency> all) {
		Map<Groups, List<Group>> byDevice = new LinkedHashMap<>();
		all.stream()
			.map(Group.class::cast)
			.forEach((group) -> byDevice.computeIfAbsent(group.groups, (key) -> new ArrayList<>()).add(group));
		List<Group> held = new ArrayList<>();
		try {
			byDevice.forEach((device, wanted) -> {
				device.hold(wanted, Groups.Use.WORK);
				held.addAll(wanted);
			});
		}
		catch (RuntimeException | Error ex) {
			held.forEach((group) -> group.release(null));
			throw ex;
		}
	}

	@Override
	public void release(@Nullable Fence queued) {
		this.groups.release(this, queued);
	}

	@Override
	public void requireWritable() {
		if (this.unchanging && !isReloadingHere()) {
			throw new UnsupportedOperationException(
					"Cannot write to " + this + ", which was marked unchanging. Put changing data in another group.");
		}
	}

	/**
	 * Makes its copy on the host stale, and keeps it from being dropped, unless the write
	 * is its reload function's own. The caller holds it.
	 */
	@Override
	public void noteWrite() {
		if (!isReloadingHere()) {
			this.groups.locked(() -> {
				this.modified = true;
				if (this.copied && this.state == State.RESIDENT) {
					this.groups.departures.forgetHostCopy(this);
				}
				return true;
			});
		}
	}

	@Override
	public void follow(Timeline stream, LongSupplier stamp) {
		this.followed.put(stream, stamp);
	}

	/**
	 * Ends a scope's hold. The group stays until the scope's work has ended, and what the
	 * declared streams have queued so far.
	 */
	public void releaseAfterScope(Timeline own, long stamp) {
		Fence queued = Fence.add(null, own, stamp);
		try {
			for (Map.Entry<Timeline, LongSupplier> user : this.followed.entrySet()) {
				if (user.getKey() != own) {
					queued = Fence.add(queued, user.getKey(), user.getValue().getAsLong());
				}
			}
		}
		finally {
			release(queued);
		}
	}

	/** Whether its reload function would give it its present contents again. */
	boolean mayBeDropped() {
		return this.reload != null && !this.modified;
	}

	@Override
	public Object owner() {
		return this;
	}

	@Override
	public Account account() {
		return this.account;
	}

	@Override
	public long heldBytes() {
		return Math.max(0, this.size - this.stuck);
	}

	/** As a holding of a scope that another thread might end. */
	public Holding presumed() {
		return new Presumed(this, this.account, heldBytes());
	}

	boolean isReloadingHere() {
		return Thread.currentThread().equals(this.reloader);
	}

	boolean isUsableBy(Thread thread) {
		return this.state == State.RESIDENT || thread.equals(this.reloader);
	}

	void awaitedBy(Need need) {
		Need earlier = this.awaited;
		if (earlier == null || earlier.hasEnded()) {
			this.awaited = need;
		}
	}

	/**
	 * Whether a new use must queue, lest uses that overlap starve a waiter. Work on a
	 * group that is held never does, since it may be the holder's.
	 */
	boolean mustQueue(Groups.Use use) {
		Need need = this.awaited;
		if (need != null && need.hasEnded()) {
			this.awaited = null;
		}
		return need != null && need.isOverdue() && (use == Groups.Use.SCOPE || this.holds == 0);
	}

	/** The bytes of its pages. Those that a failed move left behind count too. */
	long residentBytes() {
		return Extent.residentBytes(this.extents);
	}

	void requireOpen() {
		if (isClosed()) {
			throw new IllegalStateException("The " + this + " is closed.");
		}
	}

	@Override
	public String toString() {
		return "spill group " + Text.quote(this.name);
	}

	private record Presumed(Object owner, Account account, long heldBytes) implements Holding {

		@Override
		public boolean isPresumed() {
			return true;
		}

	}

	enum State {

		RESIDENT, LEAVING, AWAY, RETURNING

	}

}
