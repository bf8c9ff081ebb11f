package io.cudapool.guest.replay;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;

import com.google.errorprone.annotations.concurrent.GuardedBy;
import io.cudapool.driver.MountedLock;
import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.base.Log;
import io.cudapool.heap.OuterCache;
import io.cudapool.heap.Quota;
import io.cudapool.heap.Reach;
import org.jspecify.annotations.Nullable;

/**
 * One model's {@link GraphTable}, with its lock, as a cache that the heap can empty:
 * before anything waits for memory, and on a trim. Its regions count as used until then.
 */
final class GraphCache implements OuterCache {

	private final ReentrantLock lock = new MountedLock();

	@GuardedBy("lock")
	private final GraphTable table;

	private final Quota payer;

	private final GuestAccess device;

	private final Recorder recorder;

	/** The lanes that are yet to be disposed of, dropped or not. */
	private final Set<ReplayLane> living = ConcurrentHashMap.newKeySet();

	private final ReentrantLock disposing = new ReentrantLock();

	private final LongAdder replayed = new LongAdder();

	private volatile boolean open;

	GraphCache(Replays.Model model, GraphTable table, Recorder recorder) {
		this.payer = model.credit().get().payer();
		this.device = model.device();
		this.table = table;
		this.recorder = recorder;
	}

	<T extends @Nullable Object> T ask(Function<GraphTable, T> question) {
		this.lock.lock();
		try {
			return question.apply(this.table);
		}
		finally {
			this.lock.unlock();
		}
	}

	void tell(Consumer<GraphTable> change) {
		ask((locked) -> {
			change.accept(locked);
			return true;
		});
	}

	boolean isOpen() {
		return this.open;
	}

	/** Adds a lane, unless the heap wants its memory back. */
	boolean add(ReplayLane lane) {
		return ask((locked) -> this.open && this.living.add(lane) && locked.lanes.add(lane));
	}

	/** Drops some lanes. A replay that is under way goes on to its end. */
	void drop(Predicate<ReplayLane> which) {
		ask((locked) -> locked.removeLanes(which)).forEach((lane) -> release(lane, false));
	}

	/** Drops every lane, and waits for the replays that are under way. */
	@SuppressWarnings("LockNotBeforeTry")
	void dropAllAndWait() {
		drop((any) -> true);
		for (ReplayLane lane : this.living) {
			lane.lock.lock();
			lane.lock.unlock();
		}
	}

	/** Does something with a lane to itself, unless that has been dropped. */
	void onLane(ReplayLane lane, Runnable action) {
		if (lane.hold()) {
			lane.lock.lock();
			try {
				if (ask((locked) -> locked.lanes.contains(lane))) {
					action.run();
				}
			}
			finally {
				lane.lock.unlock();
				release(lane, false);
			}
		}
	}

	/**
	 * Ends a hold on a lane. {@code inHeap} says whether the caller has the heap's lock.
	 */
	private void release(ReplayLane lane, boolean inHeap) {
		if (lane.release()) {
			Log.quietly("Giving back a replay's memory", () -> lane.memory.giveBackAll(inHeap));
			this.device.inBackground(() -> dispose(lane));
		}
	}

	/** Once this returns, neither the pool nor the driver has anything of the lane. */
	private void dispose(ReplayLane lane) {
		this.disposing.lock();
		try {
			if (this.living.contains(lane)) {
				Log.quietly("Destroying a model's graphs", () -> this.recorder.destroy(lane.graphs.values()));
				Log.quietly("Closing a replay's lane", lane.memory::close);
				this.living.remove(lane);
			}
		}
		finally {
			this.disposing.unlock();
		}
	}

	/** Gives everything back, once the session's last run has ended. */
	void close() {
		drop((any) -> true);
		this.device.cacheHost().detach(this);
		this.living.forEach(this::dispose);
	}

	@Override
	public void setOpen(boolean allowed) {
		this.open = allowed;
	}

	@Override
	public void drain() {
		ask((locked) -> locked.removeLanes((lane) -> true)).forEach((lane) -> release(lane, true));
	}

	@Override
	public Reach reach() {
		return Reach.ALL;
	}

	@Override
	public void drainLarge() {
		// A region goes only as a whole.
	}

	@Override
	public Quota quota() {
		return this.payer;
	}

	@Override
	public long cachedBytes() {
		return 0;
	}

	@Override
	public long cachedBlocks() {
		return 0;
	}

	void countHit() {
		this.replayed.increment();
	}

	/** Each replay is one, or a device that only replays would be trimmed as idle. */
	@Override
	public long hits() {
		return this.replayed.sum();
	}

}
