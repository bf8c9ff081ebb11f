package io.cudapool;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

import io.cudapool.driver.DeviceContext;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;
import io.cudapool.heap.StreamCache.Closing;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Takes one device's blocks back, together with the work that may still use them.
 */
final class Releases {

	/** The open buffers that scopes have cut from their reservations, by address. */
	final Map<Long, DeviceBuffer> parts = new ConcurrentHashMap<>();

	private final Device device;

	Releases(Device device) {
		this.device = device;
	}

	/** Ends a hold on a block, and answers whether it had not ended before. */
	boolean close(CudaStream home, Block block, long generation) {
		if (block.attachment() != null || home.kind == CudaStream.Kind.BORROWED) {
			refuseUnsafeClose(home, block, generation);
		}
		Closing closing = home.cache.close(block, generation);
		if (closing == Closing.DISPOSE) {
			dispose(home, block);
		}
		return closing != Closing.STALE;
	}

	boolean free(long address) {
		DeviceBuffer part = this.parts.get(address);
		if (part != null) {
			return close(part.home, part.block, part.generation);
		}
		Heap.Hold hold = this.device.heap.find(address);
		Lease lease = (hold != null) ? Lease.of(hold.block()) : null;
		return hold != null && (lease == null || !lease.reservation)
				&& close((CudaStream) hold.cache().owner(), hold.block(), hold.generation());
	}

	void unpin(CudaStream home, Block block) {
		if (home.cache.unpin(block)) {
			dispose(home, block);
		}
	}

	private void refuseUnsafeClose(CudaStream home, Block block, long generation) {
		Lease lease = Lease.of(block);
		if (block.size() > 0 && block.generation() == generation) {
			this.device.unlessBroken(() -> {
				if (lease != null && lease.wrapped && (block.isPinned() || home.captureInProgress() != null)) {
					throw new IllegalStateException(
							"A graph, or another thread, still uses the wrapped memory, so its owner"
									+ " could not free it. Close the graph first.");
				}
				home.refuseClosingInForeignCapture();
				if (lease != null) {
					lease.users().forEach(CudaStream::refuseClosingInForeignCapture);
				}
			});
		}
	}

	/** Called once for each closed block, when it has no pins. */
	void dispose(CudaStream home, Block block) {
		Lease lease = Lease.of(block);
		if (lease == null && home.kind != CudaStream.Kind.BORROWED && home.captureInProgress() == null) {
			giveBack(block, home.timeline.stamp(), null);
		}
		else if (block.size() > 0 && !isAdoptedByGraph(home, block, lease)) {
			disposeWithCare(home, block, lease);
		}
	}

	private static boolean isAdoptedByGraph(CudaStream home, Block block, @Nullable Lease lease) {
		CudaGraph graph = home.captureInProgress();
		if (graph == null && lease != null) {
			for (CudaStream user : lease.users()) {
				graph = (graph != null) ? graph : user.captureInProgress();
			}
		}
		return graph != null && graph.adopt(block);
	}

	private void disposeWithCare(CudaStream home, Block block, @Nullable Lease lease) {
		Fence others = null;
		if (lease != null) {
			this.device.holders.forget(lease, block.size());
			this.device.leaks.forget(lease);
			block.detach();
			others = Fence.union(null, lease.inherited);
			for (CudaStream user : lease.users()) {
				others = Fence.add(others, user.timeline, stamp(user, true));
			}
		}
		long stamp = stamp(home, false);
		Disposer disposer = (lease != null) ? lease.disposer : null;
		if (disposer != null) {
			Fence pending = Fence.add(others, home.timeline, stamp);
			this.device.unlessBroken(() -> disposer.dispose(pending));
		}
		else if (others != null || !home.cache.offer(block)) {
			giveBack(block, stamp, others);
		}
	}

	/** No work runs on a failed or closed device any more, so it has none to wait for. */
	private static long stamp(CudaStream stream, boolean record) {
		long[] stamp = { 0 };
		stream.device.unlessBroken(() -> stamp[0] = DeviceContext.twice(record ? stream::recordNow : stream::stampNow));
		return stamp[0];
	}

	private void giveBack(Block block, long stamp, @Nullable Fence others) {
		this.device.heap.give(block, stamp, others);
		if (this.device.watchesFrees) {
			this.device.afterFree();
		}
	}

}
