package io.cudapool.engine.memory;

import java.util.ArrayList;
import java.util.List;
import java.util.function.IntPredicate;

import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * What is known of a held block beyond its place. Most blocks have none, and only those
 * are closed on the fast path. It is made and changed only while the block is pinned or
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

	/** Whether it is a scope's reservation, which only that scope closes. */
	volatile boolean reservation;

	volatile LeakTracker.@Nullable Watch watch;

	/** Work on the buffers that were cut from this block. */
	volatile @Nullable Fence inherited;

	/** The streams other than its home that use the block. */
	private volatile List<DeviceStream> users = List.of();

	Lease(@Nullable Disposer disposer) {
		this.disposer = disposer;
	}

	public static @Nullable Lease of(Block block) {
		return (Lease) block.attachment();
	}

	static Lease attachTo(Block block) {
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

	void addUser(DeviceStream stream) {
		if (this.users.contains(stream)) {
			return;
		}
		synchronized (this) {
			List<DeviceStream> kept = new ArrayList<>(this.users);
			// A long-lived buffer must not collect every stream that ever used it.
			kept.removeIf((user) -> user.isFinished() || (user.isClosed() && user.isSameStreamAs(stream)));
			kept.add(stream);
			this.users = List.copyOf(kept);
		}
	}

}
