package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;
import java.util.function.Consumer;

import io.cudapool.driver.DeviceContext;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.engine.stream.StreamGuard;
import io.cudapool.heap.Block;
import io.cudapool.heap.StreamCache;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Pinned memory that carries a part of one copy on one stream. One thread uses it at a
 * time.
 */
final class Chunk {

	/** A copy of this size takes a few microseconds. */
	private static final int SMALL = 256 << 10;

	final long address;

	private final PinnedHeap.Backing backing;

	private final Staging staging;

	private final DeviceStream stream;

	private final @Nullable StreamCache cache;

	private final Block block;

	/** Whether a queued copy may still use it. */
	private boolean inFlight = true;

	Chunk(PinnedHeap.Backing backing, Staging staging, DeviceStream stream, @Nullable StreamCache cache, Block block) {
		this.backing = backing;
		this.staging = staging;
		this.stream = stream;
		this.cache = cache;
		this.block = block;
		this.address = block.address();
	}

	/** Runs a host access to its first bytes, while no shutdown can free them. */
	void access(int bytes, Consumer<ByteBuffer> action) {
		PinnedHeap.Owner owner = this.backing.owner();
		owner.device().context.enter();
		try {
			action.accept(owner.calls().hostWindow(this.address, bytes));
		}
		finally {
			owner.device().context.exit();
		}
	}

	/** Makes the whole of a copy that it can hold, on the calling thread. */
	void carry(long device, HostData data, boolean upload) {
		int bytes = (int) data.remainingBytes();
		if (upload) {
			access(bytes, (window) -> data.read(0, window));
			queueCopy(device, bytes, true);
			data.skip(bytes);
			return;
		}
		queueCopy(device, bytes, false);
		Timeline timeline = this.stream.timeline;
		if (bytes > SMALL || this.stream.kind != DeviceStream.Kind.LENT || !timeline.endsSoon()) {
			timeline.await(timeline.recordOrWait());
		}
		access(bytes, data::writeFrom);
		landed();
	}

	/** Queues a copy between its first bytes and a device address. */
	void queueCopy(long device, int bytes, boolean upload) {
		this.stream.device.context.queue((driver) -> driver.copy(upload ? device : this.address,
				upload ? this.address : device, bytes, this.stream.handle));
	}

	/** Says that its last copy has ended. */
	void landed() {
		this.inFlight = false;
	}

	/** Gives it back, to be reused once its copies have ended. */
	void close() {
		long size = this.block.size();
		Timeline timeline = this.stream.timeline;
		try {
			if (this.cache != null) {
				this.cache.adopt(this.block);
				if (!this.cache.offer(this.block)) {
					this.backing.heap().give(this.block, this.inFlight ? timeline.stamp() : 0, null);
				}
			}
			else {
				StreamGuard guard = this.stream.guard;
				long stamp = !this.inFlight ? 0
						: (guard != null) ? DeviceContext.twice(guard::record) : timeline.stamp();
				this.backing.heap().give(this.block, 0, Fence.add(null, timeline, stamp));
			}
		}
		finally {
			this.staging.remove(size);
		}
	}

}
