package io.cudapool.engine.memory;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.IntPredicate;
import java.util.stream.Stream;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.DeviceContext;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.stream.Capture;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.engine.stream.StreamGuard;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Quota;
import io.cudapool.heap.StreamCache.Closing;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Takes one device's blocks back, together with the work that may still use them. Once
 * the device is closed it takes none, and the shutdown frees them all.
 * <p>
 * A release that fails, in the driver or on a full Java heap, still closes the buffer.
 * Its block goes to the {@link FailedReleases}.
 */
@Internal
public final class Releases {

	public final FailedReleases failed = new FailedReleases(this::dispose);

	/** The open buffers that scopes have cut from their reservations, by address. */
	final Map<Long, Span> parts = new ConcurrentHashMap<>();

	final UsageByLabel labels;

	final LongLived longLived;

	/** The other devices that may read the heap's memory. */
	final IntPredicate peers;

	private final Lifecycle device;

	private final Heap heap;

	private final FreeWatch frees;

	public Releases(Lifecycle device, Heap heap, FreeWatch frees, UsageByLabel labels, LongLived longLived,
			IntPredicate peers) {
		this.device = device;
		this.heap = heap;
		this.frees = frees;
		this.labels = labels;
		this.longLived = longLived;
		this.peers = peers;
	}

	/** The span of a block that the caller has just been given. */
	public Span open(DeviceStream home, Block block, long bytes, int flags) {
		if (home.guard != null && bytes > 0) {
			home.guard.noteUse(block);
		}
		return new Span(this, home, block, block.generation(), block.address(), bytes, flags);
	}

	/**
	 * A span over memory that is not the heap's. An empty one never calls its disposer.
	 * @param peers the other devices that may read it; null for those that may read the
	 * heap
	 */
	public Span adopt(DeviceStream home, long address, long bytes, @Nullable Disposer disposer,
			@Nullable IntPredicate peers) {
		Lease lease = new Lease(disposer);
		lease.peers = peers;
		return open(home, Block.foreign(home.cache, address, bytes, lease), bytes, 0);
	}

	public void refundRoom(long bytes, Quota account) {
		if (bytes > 0) {
			this.heap.takeBackRoom(bytes, account);
			this.frees.freed();
		}
	}

	/** A span over another library's memory, whose close waits for the work on it. */
	public Span wrap(DeviceStream home, long address, long bytes) {
		Span span = adopt(home, address, bytes, Fence::outlast, (peer) -> false);
		Lease.attachTo(span.block()).wrapped = true;
		return span;
	}

	/** Ends a hold on a block, and returns whether it had not ended before. */
	public boolean close(DeviceStream home, Block block, long generation) {
		return (block.attachment() != null || home.guard != null) ? closeWithCare(home, block, generation)
				: end(home, block, generation);
	}

	private boolean end(DeviceStream home, Block block, long generation) {
		Closing closing = home.cache.close(block, generation);
		if (closing == Closing.DISPOSE) {
			dispose(home, block);
		}
		return closing != Closing.STALE;
	}

	private boolean closeWithCare(DeviceStream home, Block block, long generation) {
		if (block.size() == 0 || block.generation() != generation) {
			return end(home, block, generation);
		}
		try {
			this.device.unlessBroken(() -> refuseUnsafeClose(home, block, generation));
		}
		catch (OutOfMemoryError ex) {
			Lease lease = Lease.of(block);
			if ((lease == null || !lease.wrapped) && endAndRetain(home, block, generation)) {
				giveUpRecording(home, block);
				relinquish(home, block);
			}
			throw ex;
		}
		if (!endAndRetain(home, block, generation)) {
			return false;
		}
		try {
			// Now, since a borrowed stream may be destroyed before the last reference is
			// gone.
			Cleanup.<DeviceStream>each(borrowedUsers(home, block), (user) -> recordUse(user, block));
		}
		catch (RuntimeException | Error ex) {
			giveUpRecording(home, block);
			throw ex;
		}
		finally {
			relinquish(home, block);
		}
		return true;
	}

	/**
	 * Ends a hold and retains the block for the caller, unless the hold had ended
	 * already.
	 */
	private boolean endAndRetain(DeviceStream home, Block block, long generation) {
		if (!home.cache.retain(block, generation)) {
			return false;
		}
		boolean ended = end(home, block, generation);
		if (!ended) {
			relinquish(home, block);
		}
		return ended;
	}

	private static void giveUpRecording(DeviceStream home, Block block) {
		block.unrecorded = block.size() > 0;
		List<DeviceStream> users = Lease.usersOf(block);
		// By index, since the Java heap may be full.
		for (int i = 0; i <= users.size(); i++) {
			StreamGuard guard = ((i < users.size()) ? users.get(i) : home).guard;
			if (guard != null) {
				guard.forget(block);
			}
		}
	}

	/** Closes a block that could not be handed out. The caller has a failure to throw. */
	@SuppressWarnings("EmptyCatch")
	public void takeBack(DeviceStream home, Block block, long generation) {
		try {
			close(home, block, generation);
		}
		catch (RuntimeException | OutOfMemoryError ex) {
			// The release is tried again later.
		}
	}

	/** Covers work that was queued on a retained block while another thread closed it. */
	static void endUse(DeviceStream user, Block block) {
		try {
			recordUse(user, block);
		}
		catch (CudaDriverException | OutOfMemoryError ex) {
			giveUpRecording(user, block);
		}
	}

	private static void recordUse(DeviceStream user, Block block) {
		StreamGuard guard = user.guard;
		if (guard != null) {
			user.device.unlessBroken(() -> guard.endUse(block));
		}
	}

	static List<DeviceStream> borrowedUsers(DeviceStream home, Block block) {
		List<DeviceStream> users = Lease.usersOf(block);
		if (home.guard == null && users.isEmpty()) {
			return users;
		}
		return Stream.concat(Stream.of(home), users.stream()).filter((user) -> user.guard != null).toList();
	}

	private void refuseUnsafeClose(DeviceStream home, Block block, long generation) {
		Lease lease = Lease.of(block);
		if (lease != null && lease.wrapped && (block.references() > 0 || home.captureInProgress() != null)) {
			throw new IllegalStateException("A graph, or another thread, still uses the wrapped memory, so its owner"
					+ " could not free it. Close the graph first.");
		}
		for (DeviceStream user : borrowedUsers(home, block)) {
			Objects.requireNonNull(user.guard).refuseClosingInCapture(() -> block.generation() == generation);
		}
	}

	/**
	 * Records the work so far on a new span's borrowed stream, so that it can be
	 * discarded.
	 */
	public void cover(Span span) {
		try {
			DeviceContext.twice(Objects.requireNonNull(span.home().guard)::record);
		}
		catch (RuntimeException | Error ex) {
			span.takeBack();
			throw ex;
		}
	}

	/**
	 * Closes a span that never reached its user, whose borrowed stream may be gone by
	 * now.
	 */
	public void discard(Span span) {
		if (endAndRetain(span.home(), span.block(), span.generation())) {
			StreamGuard guard = span.home().guard;
			if (guard != null) {
				guard.forget(span.block());
			}
			relinquish(span.home(), span.block());
		}
	}

	/**
	 * Closes the buffer that starts at an address, if it
	 * {@linkplain Block#allowFreeByAddress allows} that, and returns whether one was
	 * open.
	 */
	public boolean free(long address) {
		Heap.Hold hold = this.heap.find(address);
		return hold != null && close((DeviceStream) hold.cache().owner(), hold.block(), hold.generation());
	}

	public boolean isCutFromReservation(Block block) {
		Span part = this.parts.get(block.address());
		return part != null && part.block() == block;
	}

	void relinquish(DeviceStream home, Block block) {
		if (home.cache.relinquish(block)) {
			dispose(home, block);
		}
	}

	/** Called once for each closed block, when nobody retains it. */
	void dispose(DeviceStream home, Block block) {
		Lease lease = Lease.of(block);
		if (block.unrecorded) {
			this.failed.unrecorded.add(block);
		}
		else if (lease == null && home.guard == null && home.captureInProgress() == null) {
			giveBack(block, home.timeline.stamp(), null);
		}
		else if (block.size() > 0) {
			disposeWithCare(home, block, lease);
		}
	}

	private boolean isAdoptedByGraph(DeviceStream home, Block block) {
		Capture capture = home.captureInProgress();
		for (DeviceStream user : Lease.usersOf(block)) {
			capture = (capture != null) ? capture : user.captureInProgress();
		}
		return capture instanceof Graph graph && graph.adopt(() -> dispose(home, block));
	}

	private void disposeWithCare(DeviceStream home, Block block, @Nullable Lease lease) {
		Disposer disposer = (lease != null) ? lease.disposer : null;
		Fence others;
		long stamp;
		Runnable disposal = null;
		// All that can fail comes first, and may be repeated.
		try {
			if (isAdoptedByGraph(home, block)) {
				return;
			}
			others = (lease != null) ? workAwayFromHome(lease) : null;
			stamp = (home.guard != null) ? home.timeline.recorded() : home.timeline.stamp();
			if (disposer != null) {
				Fence pending = Fence.add(others, home.timeline, stamp);
				disposal = () -> disposer.dispose(pending);
			}
			if (lease != null) {
				forget(lease, block);
			}
			if (disposal != null && disposer != null && disposer.isRepeatable()) {
				this.device.unlessBroken(disposal);
				block.detach();
				return;
			}
		}
		catch (RuntimeException | Error ex) {
			this.failed.undisposed.add(block);
			throw ex;
		}
		block.detach();
		if (disposal != null) {
			this.device.unlessBroken(disposal);
		}
		else if (others != null || !home.cache.offer(block)) {
			giveBack(block, stamp, others);
		}
	}

	private @Nullable Fence workAwayFromHome(Lease lease) {
		Fence work = Fence.union(null, lease.inherited);
		for (DeviceStream user : lease.users()) {
			work = Fence.add(work, user.timeline, lastUse(user));
		}
		return work;
	}

	private void forget(Lease lease, Block block) {
		this.labels.forget(lease, block.size());
		this.longLived.remove(lease, block);
		LeakTracker.Watch watch = lease.watch;
		if (watch != null) {
			watch.end();
		}
	}

	/**
	 * A stamp for another stream's work on a closed block. A failed device has none.
	 */
	private long lastUse(DeviceStream user) {
		long[] stamp = { 0 };
		user.device.unlessBroken(() -> stamp[0] = (user.guard != null) ? user.timeline.recorded()
				: DeviceContext.twice(user.timeline::recordOrWait));
		if (user.device.isClosed() && !this.device.isClosed()) {
			// A closing device records nothing more, but its work may still run.
			user.device.awaitWorkEnded();
			return 0;
		}
		return stamp[0];
	}

	private void giveBack(Block block, long stamp, @Nullable Fence others) {
		if (!this.device.isClosed()) {
			this.heap.give(block, stamp, others);
			this.frees.freed();
		}
	}

}
