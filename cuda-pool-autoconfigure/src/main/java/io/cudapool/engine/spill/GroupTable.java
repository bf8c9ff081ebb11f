package io.cudapool.engine.spill;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import java.util.function.LongSupplier;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.Stream;

import io.cudapool.driver.MountedLock;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.ByAccount;
import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.admission.Spillable.Use;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * The state of one device's spill groups: where each is, who holds it, and which keep a
 * copy on the host.
 * <p>
 * Its lock guards all of that, and is taken after the admission's and the heap's, so
 * nothing under it calls either, and it is never held while memory moves.
 */
@Internal
public final class GroupTable {

	final Lifecycle device;

	final HostStore store;

	final LongSupplier clock;

	final ReentrantLock lock = new MountedLock();

	private final Map<Key, Group> all = new LinkedHashMap<>();

	final IdleGroups idle = new IdleGroups();

	/** The groups that are being moved off. */
	final ByAccount leaving = new ByAccount();

	/** The emptied extents that wait for their last work. */
	final ByAccount freeing = new ByAccount();

	/** The resident groups that keep a copy on the host, which they can do without. */
	private final Map<Group, Long> spareCopies = new LinkedHashMap<>();

	private long spareBytes;

	/** Whether a group that had nowhere to go may have somewhere by now. */
	volatile boolean strandedAreStale;

	private final Consumer<Account> onIdle;

	private volatile int count;

	/** {@code onIdle} is told whose group may now leave, or has. It takes no lock. */
	public GroupTable(Lifecycle device, HostStore store, LongSupplier clock, Consumer<Account> onIdle) {
		this.device = device;
		this.store = store;
		this.clock = clock;
		this.onIdle = onIdle;
	}

	/** Returns false if its account has a group of that name. */
	boolean add(Group group) {
		return locked(() -> {
			boolean added = this.all.putIfAbsent(new Key(group.account.name, group.name), group) == null;
			this.count = this.all.size();
			return added;
		});
	}

	/** Marks a group closed, and returns its buffers; or null if it was closed. */
	@Nullable List<Span> remove(Group group) {
		return this.<@Nullable List<Span>>locked(() -> {
			if (group.closed) {
				return null;
			}
			List<Span> buffers = Stream.concat(group.buffers.values().stream(), group.empties.stream()).toList();
			this.all.remove(new Key(group.account.name, group.name));
			group.closed = true;
			this.count = this.all.size();
			refile(group);
			return buffers;
		});
	}

	int count() {
		return this.count;
	}

	/** The open groups that were created first. */
	List<Group> oldest(int most) {
		return locked(() -> this.all.values().stream().limit(most).toList());
	}

	/** Holds groups if they all pass a test, which is made under the lock. */
	boolean hold(List<Group> wanted, Use use, Predicate<Group> test) {
		return wanted.isEmpty() || locked(() -> {
			for (Group group : wanted) {
				group.requireOpen();
				if (!test.test(group)) {
					return false;
				}
			}
			int held = 0;
			try {
				for (Group group : wanted) {
					held++;
					group.holds++;
					this.idle.held(group, use);
				}
				return true;
			}
			catch (OutOfMemoryError ex) {
				while (held > 0) {
					release(wanted.get(--held), null);
				}
				throw ex;
			}
		});
	}

	/** Returns whether that was the last hold. */
	boolean release(Group group, @Nullable Fence work) {
		long now = this.clock.getAsLong();
		boolean last;
		this.lock.lock();
		try {
			try {
				group.work = Fence.union(group.work, work);
			}
			catch (OutOfMemoryError ex) {
				group.hasUnknownWork = true;
			}
			group.lastUseNanos = now;
			last = --group.holds == 0;
			if (last) {
				group.followed.clear();
				this.idle.refile(group);
			}
		}
		finally {
			this.lock.unlock();
		}
		if (last) {
			noteIdle(group);
		}
		return last;
	}

	void noteIdle(Group group) {
		this.onIdle.accept(group.account);
	}

	/**
	 * Must follow every change of a group's state, size or copy. The caller has the lock.
	 */
	void refile(Group group) {
		this.idle.refile(group);
		this.spareBytes -= Objects.requireNonNullElse(this.spareCopies.remove(group), 0L);
		if (group.state == Place.RESIDENT && group.copied && !group.closed) {
			long bytes = group.size - group.hostBytesNeeded();
			this.spareCopies.put(group, bytes);
			this.spareBytes += bytes;
		}
		if (group.stranded > 0 || this.spareCopies.containsKey(group)) {
			this.strandedAreStale = true;
		}
	}

	/** The host memory that is free, or only holds spare copies. Needs the lock. */
	long hostRoom() {
		return this.store.room() + this.spareBytes;
	}

	/** Drops other groups' spare copies if that makes the room. Needs the lock. */
	boolean promiseHostRoom(Group group) {
		while (!this.store.promise(group.hostBytesNeeded())) {
			Group other = this.spareCopies.keySet().stream().filter((any) -> any != group).findFirst().orElse(null);
			if (other == null || group.size > hostRoom()) {
				return false;
			}
			forgetHostCopy(other);
		}
		group.extents.forEach((extent) -> extent.promised = true);
		return true;
	}

	/** The caller has the lock. */
	void forgetHostCopy(Group group) {
		group.copied = false;
		group.extents.forEach((extent) -> extent.forgetHostCopy(this.store));
		refile(group);
	}

	<T extends @Nullable Object> T locked(Supplier<T> action) {
		this.lock.lock();
		try {
			return action.get();
		}
		finally {
			this.lock.unlock();
		}
	}

	void run(Runnable action) {
		this.lock.lock();
		try {
			action.run();
		}
		finally {
			this.lock.unlock();
		}
	}

	private record Key(String tenant, String name) {
	}

}
