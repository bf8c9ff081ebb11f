package io.cudapool.guest;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

import io.cudapool.CudaPools;
import io.cudapool.Internals;
import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.memory.KeptMemory;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * What libtorch holds of one set of pools. Its blocks get no {@code DeviceBuffer}, so the
 * leak detector never watches them.
 */
final class TorchMemory {

	private static final String LABEL = "libtorch";

	private final CudaPools pools;

	/** By number, those that libtorch has used. */
	private final Map<Integer, TorchFront> devices = new ConcurrentHashMap<>();

	/** With what rests in the front caches. */
	private final SpanTable held = new SpanTable();

	/** Spares a lookup where libtorch stays on one device. */
	private volatile @Nullable TorchFront latest;

	TorchMemory(CudaPools pools) {
		this.pools = pools;
	}

	boolean isOf(CudaPools other) {
		return this.pools == other;
	}

	boolean isClosed() {
		return isClosed(this.pools);
	}

	static boolean isClosed(CudaPools pools) {
		return pools.pools().stream().allMatch((pool) -> Internals.guests(pool).lifecycle.isClosed());
	}

	/** Returns the address as {@link TorchFront#mark} gives it. */
	long allocate(long bytes, int id, long handle) {
		TorchFront front = front(id);
		GuestAccess device = front.device;
		DeviceStream stream = device.stream(handle);
		front.makeWayFor(bytes);
		Span span = device.allocate(stream, bytes);
		try {
			this.held.put(span);
			// This fails once the device is closed, so a shutdown counts every block that
			// libtorch gets.
			span.requireOpen();
			return TorchFront.mark(span);
		}
		catch (RuntimeException | Error ex) {
			if (!free(span.address(), false)) {
				span.close();
			}
			throw ex;
		}
	}

	private TorchFront front(int id) {
		TorchFront front = this.latest;
		if (front == null || front.device.id() != id) {
			front = this.devices.get(id);
			front = (front != null) ? front : startFront(id);
			this.latest = front;
		}
		return front;
	}

	/** One at a time, so that of any two devices the later one sees the earlier. */
	private synchronized TorchFront startFront(int id) {
		TorchFront started = this.devices.get(id);
		if (started != null) {
			return started;
		}
		GuestAccess device = Internals.guests(this.pools.require(id));
		for (TorchFront other : this.devices.values()) {
			device.openIfLinked(other.device);
			other.device.openIfLinked(device);
		}
		TorchFront front = new TorchFront(device, this.held);
		device.keep(new Held(front));
		front.start();
		this.devices.put(id, front);
		return front;
	}

	boolean isEmpty() {
		return this.held.isEmpty();
	}

	/** Returns false for an address that is not of these pools. */
	boolean free(long address, boolean frontIsFull) {
		Span span = this.held.remove(address);
		if (span == null) {
			return false;
		}
		span.close();
		if (span.home().device.isClosed()) {
			front(span.home().device.id()).outliving.free(address);
		}
		else if (frontIsFull) {
			front(span.home().device.id()).empty();
		}
		return true;
	}

	/** Ignores memory that is not the pool's, as libtorch's own allocator does. */
	void recordStream(long address, long handle) {
		Span span = this.held.get(address);
		if (span == null || span.isClosed()) {
			return;
		}
		if (handle == 0) {
			// libtorch does not say whose default stream it means.
			this.devices.values().forEach((front) -> span.noteUseOn(front.device.stream(0)));
		}
		else {
			span.noteUseOn(streamOf(handle, front(span.home().device.id()).device));
		}
	}

	/** A copy between devices records a stream of the other one. */
	private DeviceStream streamOf(long handle, GuestAccess likeliest) {
		try {
			return likeliest.stream(handle);
		}
		catch (IllegalArgumentException ex) {
			for (TorchFront front : this.devices.values()) {
				DeviceStream stream = (front.device != likeliest) ? adoptIfOwn(front.device, handle) : null;
				if (stream != null) {
					return stream;
				}
			}
			throw ex;
		}
	}

	private static @Nullable DeviceStream adoptIfOwn(GuestAccess device, long handle) {
		try {
			return device.stream(handle);
		}
		catch (IllegalArgumentException ex) {
			return null;
		}
	}

	void emptyCache() {
		this.devices.keySet().forEach((id) -> this.pools.require(id).emptyCache());
	}

	private final class Held implements KeptMemory.Holder {

		private final TorchFront front;

		Held(TorchFront front) {
			this.front = front;
		}

		@Override
		public String label() {
			return LABEL;
		}

		@Override
		public long bytes() {
			long all = TorchMemory.this.held.on(this.front.device)
				.stream()
				.mapToLong((span) -> span.block().size())
				.sum();
			// Read last: a closed cache only shrinks, so a shutdown never counts too
			// little.
			return Math.max(0, all - this.front.cachedBytes());
		}

		@Override
		public boolean holds(Block block) {
			Span span = TorchMemory.this.held.get(block.address());
			return span != null && span.block() == block;
		}

		@Override
		public void afterShutdown() {
			this.front.outliving.start(TorchMemory.this.held);
		}

	}

}
