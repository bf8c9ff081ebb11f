package io.cudapool.engine.spill;

import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.PageCredit;
import io.cudapool.engine.admission.Spillable;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Disposer;
import io.cudapool.engine.memory.Residency;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * A set of buffers with pages of its own, which leaves the card and returns as one. The
 * lock of its {@link GroupTable} guards its state.
 * <p>
 * It may leave only while it is {@code RESIDENT}, nobody <i>holds</i> it, and its
 * {@link #work} has ended. While it is {@code LEAVING} or {@code RETURNING}, one thread
 * moves it and owns its extents.
 */
@Internal
public final class Group implements Residency, Spillable {

	public final String name;

	final Account account;

	final List<Extent> extents = new ArrayList<>();

	/** Its open buffers, by the identity of what gives each one's range back. */
	final IdentityHashMap<Disposer, Span> buffers = new IdentityHashMap<>();

	/** Its buffers of no bytes, which have no extent. */
	final List<Span> empties = new ArrayList<>();

	/** Those of the tickets that want it. */
	final Set<Runnable> wanters = ConcurrentHashMap.newKeySet();

	final IdleGroups.Standing standing = new IdleGroups.Standing();

	/** The streams that were declared to use it, since it was last idle. */
	final Map<Timeline, LongSupplier> followed = new ConcurrentHashMap<>();

	volatile Place state = Place.RESIDENT;

	/** The sum of its extents. */
	volatile long size;

	/** The bytes that count as long-lived, since it has nowhere to go. */
	volatile long stranded;

	int holds;

	/** Queued work that may still use it. */
	@Nullable Fence work;

	/**
	 * The part of that on buffers which were closed, which their successors must follow.
	 */
	@Nullable Fence freed;

	/** Whether a full Java heap kept some work from being noted. */
	boolean hasUnknownWork;

	/** Whether the end of that work is being watched for. */
	boolean watched;

	/** Whether the host has its present contents. */
	boolean copied;

	/** Whether it was written since it got its reload function, and not by that. */
	private boolean modified;

	/** Whether the copy that it last left stays good after it returns. */
	boolean keepsCopy;

	volatile @Nullable Long failedToLeaveNanos;

	/** When its last hold ended. */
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

	private final GroupTable table;

	Group(Groups groups, String name, Account account) {
		this.groups = groups;
		this.table = groups.table;
		this.name = name;
		this.account = account;
		this.lastUseNanos = this.table.clock.getAsLong();
	}

	/** A buffer, for which it may wait as {@code acquire} does. */
	public Span allocate(DeviceStream home, long bytes) {
		return allocate(home, bytes, this.groups.usualTerms());
	}

	/** A buffer, for which it waits on the caller's terms. */
	public Span allocate(DeviceStream home, long bytes, UnaryOperator<Ticket> terms) {
		return this.groups.extents.allocate(this, home, bytes, terms);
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
		this.groups.fingerprints.load();
		this.checked = true;
	}

	public void reloadWith(Runnable function) {
		requireOpen();
		this.table.run(() -> {
			this.reload = function;
			this.modified = false;
			this.table.refile(this);
		});
		this.table.noteIdle(this);
	}

	/**
	 * Sends it off now if it is idle, waiting for its queued work. Returns whether it has
	 * left.
	 */
	public boolean spill() {
		requireOpen();
		return this.groups.evictions.spillNow(this) > 0 || (this.size > 0 && this.state == Place.AWAY);
	}

	public boolean isResident() {
		return !isClosed() && this.state == Place.RESIDENT;
	}

	@Override
	public boolean isClosed() {
		return this.closed || this.table.device.isClosed();
	}

	@Override
	public long size() {
		return this.size;
	}

	/**
	 * A leaving group is gone with its first page, since a waiter may have that memory
	 * before the move ends.
	 */
	public Location location() {
		return this.table.locked(() -> {
			boolean whole = this.state == Place.RESIDENT
					|| (this.state == Place.LEAVING && Extent.residentBytes(this.extents) == this.size);
			return whole ? Location.DEVICE : this.copied ? Location.HOST : Location.DROPPED;
		});
	}

	/** The time since its last use; 0 while it is held. */
	public long idleNanos() {
		return this.table
			.locked(() -> (this.holds > 0) ? 0 : Math.max(0, this.table.clock.getAsLong() - this.lastUseNanos));
	}

	/** The sizes of its pages on the card, by address. */
	public Map<Long, Long> pages() {
		return copyOfExtents().stream()
			.filter((extent) -> extent.page != 0)
			.collect(Collectors.toMap((extent) -> extent.address, (extent) -> extent.size));
	}

	public void close() {
		List<Span> open = this.table.remove(this);
		if (open != null) {
			Cleanup.each(List.<Runnable>of(() -> this.groups.evictions.forget(this),
					() -> Cleanup.each(open, Span::close), () -> this.groups.extents.sweep(this),
					() -> this.wanters.forEach(Runnable::run), this.groups.listeners::changed), Runnable::run);
		}
	}

	@Override
	public boolean tryHold() {
		return this.groups.tryHold(List.of(this), Use.WORK);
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
				device.hold(wanted, Use.WORK, device.usualTerms());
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
		if (this.table.release(this, queued) && this.closed) {
			this.groups.extents.sweep(this);
		}
	}

	@Override
	public boolean hold(Use use, Thread asker) {
		return this.table.hold(List.of(this), use, (group) -> isReloadedBy(asker) || !isMoving());
	}

	@Override
	public CompletableFuture<?> restore(PageCredit credit, Supplier<List<Holding>> waiting) {
		return this.groups.restores.start(this, credit, waiting);
	}

	/** The pages that a failed move left behind are paid for. */
	@Override
	public long missingBytes() {
		return switch (this.state) {
			case LEAVING -> this.size;
			case AWAY -> this.table.locked(() -> this.size - Extent.residentBytes(this.extents));
			default -> 0;
		};
	}

	@Override
	public Place place() {
		return this.state;
	}

	@Override
	public boolean isReloadedBy(Thread thread) {
		return thread.equals(this.reloader);
	}

	@Override
	public Set<Runnable> wanters() {
		return this.wanters;
	}

	/**
	 * Ends a move, and tells whoever waits for the group or its room.
	 * @param wantsCopy whether its copy on the host is kept
	 */
	void settle(Place place, boolean wantsCopy) {
		this.table.run(() -> {
			if (!wantsCopy) {
				this.table.forgetHostCopy(this);
			}
			this.table.leaving.add(this.account, (this.state == Place.LEAVING) ? -this.size : 0);
			this.state = place;
			this.table.refile(this);
		});
		this.wanters.forEach(Runnable::run);
		this.table.noteIdle(this);
		Log.quietly("Freeing the unused parts of a spill group", () -> this.groups.extents.sweep(this));
	}

	boolean isIdle() {
		return this.state == Place.RESIDENT && this.holds == 0 && this.size > 0 && !this.closed;
	}

	List<Extent> copyOfExtents() {
		return this.table.locked(() -> List.copyOf(this.extents));
	}

	long hostBytesNeeded() {
		return this.extents.stream().filter((extent) -> !extent.promised).mapToLong((extent) -> extent.size).sum();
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
			// With no lambda, since a full Java heap must not lose the write.
			this.table.lock.lock();
			try {
				this.modified = true;
				if (this.copied && this.state == Place.RESIDENT) {
					this.table.forgetHostCopy(this);
				}
			}
			finally {
				this.table.lock.unlock();
			}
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
	public Account account() {
		return this.account;
	}

	@Override
	public long heldBytes() {
		return Math.max(0, this.size - this.stranded);
	}

	boolean isReloadingHere() {
		return isReloadedBy(Thread.currentThread());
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

	/** Where its bytes are. */
	public enum Location {

		DEVICE, HOST, DROPPED

	}

}
