package io.cudapool.engine.memory;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.StampedLock;
import java.util.function.IntPredicate;

import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * What is known of a held block beyond its place. Most blocks have none, and only those
 * are closed on the fast path. It is made and changed only while the block is retained or
 * not yet handed out.
 */
@Internal
public final class Lease {

	/** Frees memory that is not the heap's; null for the heap's own. */
	public final @Nullable Disposer disposer;

	/** Which other devices may read it; null to go by the pool's settings. */
	volatile @Nullable IntPredicate peers;

	public volatile @Nullable String label;

	public volatile boolean longLived;

	/** Whether its owner frees the memory as soon as the buffer is closed. */
	volatile boolean wrapped;

	/** Set for memory that may leave the device. */
	public volatile @Nullable Residency residency;

	/** Whether it is a scope's reservation, which only that scope closes. */
	volatile boolean reservation;

	volatile LeakTracker.@Nullable Watch watch;

	/** Work on the buffers that were cut from this block. */
	volatile @Nullable Fence inherited;

	/** The streams other than its home that use the block. */
	private volatile List<DeviceStream> users = List.of();

	/** Those of them that were given more than a read-only view. */
	private volatile List<DeviceStream> writers = List.of();

	/** Set once work on it is queued away from its home; see {@link QueueingLocks}. */
	private volatile @Nullable StampedLock queueing;

	Lease(@Nullable Disposer disposer) {
		this.disposer = disposer;
	}

	public static @Nullable Lease of(Block block) {
		return (Lease) block.attachment();
	}

	public static Lease attachTo(Block block) {
		Lease lease = of(block);
		return (lease != null) ? lease : (Lease) block.cache().attach(block, () -> new Lease(null));
	}

	public List<DeviceStream> users() {
		return this.users;
	}

	static List<DeviceStream> usersOf(Block block) {
		Lease lease = of(block);
		return (lease != null) ? lease.users : List.of();
	}

	static List<DeviceStream> writersOf(Block block) {
		Lease lease = of(block);
		return (lease != null) ? lease.writers : List.of();
	}

	static @Nullable Residency residencyOf(Block block) {
		Lease lease = of(block);
		return (lease != null) ? lease.residency : null;
	}

	static @Nullable StampedLock queueingLockOf(Block block) {
		Lease lease = of(block);
		return (lease != null) ? lease.queueing : null;
	}

	/** Gives the block its queueing lock, at a moment when its home queues nothing. */
	void shareBeyond(DeviceStream home) {
		if (this.queueing == null) {
			long stamp = home.queueing.writeLock();
			try {
				if (this.queueing == null) {
					this.queueing = new StampedLock();
				}
			}
			finally {
				home.queueing.unlockWrite(stamp);
			}
		}
	}

	void addUser(DeviceStream stream, boolean writes) {
		if (!(writes ? this.writers : this.users).contains(stream)) {
			synchronized (this) {
				boolean wrote = this.writers.stream().anyMatch(stream::isSameStreamAs);
				this.users = with(this.users, stream);
				this.writers = (writes || wrote) ? with(this.writers, stream) : this.writers;
			}
		}
	}

	private static List<DeviceStream> with(List<DeviceStream> streams, DeviceStream stream) {
		List<DeviceStream> kept = new ArrayList<>(streams);
		// A long-lived buffer must not collect every stream that ever used it.
		kept.removeIf(
				(user) -> user == stream || user.isFinished() || (user.isClosed() && user.isSameStreamAs(stream)));
		kept.add(stream);
		return List.copyOf(kept);
	}

}
