package io.cudapool;

import java.util.ArrayList;
import java.util.List;
import java.util.function.IntFunction;

import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * What is known of a held block beyond its place. Most blocks have none, and only those
 * are closed on the fast path. It is made and changed only while the block is pinned or
 * not yet handed out.
 */
final class Lease {

	/** Frees memory that is not the heap's; null for the heap's own. */
	final @Nullable Disposer disposer;

	/** Other devices' access, by ordinal; null to go by the pool's settings. */
	volatile @Nullable IntFunction<PeerAccess> access;

	volatile @Nullable String label;

	volatile boolean longLived;

	/** Whether its owner frees the memory as soon as the buffer is closed. */
	volatile boolean wrapped;

	/** Whether it is a scope's reservation, which only that scope closes. */
	volatile boolean reservation;

	volatile LeakTracker.@Nullable Watch watch;

	/** Work on the buffers that were cut from this block. */
	volatile @Nullable Fence inherited;

	/** The streams other than its home that use the block. */
	private volatile List<CudaStream> users = List.of();

	Lease(@Nullable Disposer disposer) {
		this.disposer = disposer;
	}

	static @Nullable Lease of(Block block) {
		return (Lease) block.attachment();
	}

	static Lease attachTo(Block block) {
		Lease lease = of(block);
		return (lease != null) ? lease : (Lease) block.cache().attach(block, () -> new Lease(null));
	}

	List<CudaStream> users() {
		return this.users;
	}

	void addUser(CudaStream stream) {
		if (this.users.contains(stream)) {
			return;
		}
		synchronized (this) {
			List<CudaStream> kept = new ArrayList<>(this.users);
			// A long-lived buffer must not collect every stream that ever used it.
			kept.removeIf((user) -> user.isFinished() || (user.isClosed() && user.isSameStreamAs(stream)));
			kept.add(stream);
			this.users = List.copyOf(kept);
		}
	}

}
