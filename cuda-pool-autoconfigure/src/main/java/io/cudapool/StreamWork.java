package io.cudapool;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.IntFunction;

import io.cudapool.driver.DriverCalls;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * One operation being queued on a stream; the ordering rules live here. Until it is
 * closed the stream cannot be destroyed and its buffers cannot be reused, whatever other
 * threads do.
 *
 * @hidden
 */
@Internal
public final class StreamWork implements AutoCloseable {

	private final CudaStream stream;

	private final @Nullable CudaGraph graph;

	private final List<DeviceBuffer> pinned = new ArrayList<>(4);

	/** The streams that this one has been made to wait for. */
	private final List<CudaStream> awaited = new ArrayList<>(0);

	public StreamWork(CudaStream stream) {
		this.stream = stream;
		this.graph = stream.enter();
	}

	/** Work on a buffer's home stream, or on the default stream once that is closed. */
	public static StreamWork at(DeviceBuffer buffer) {
		buffer.address();
		return new StreamWork(actingHome(buffer));
	}

	private static CudaStream actingHome(DeviceBuffer buffer) {
		return buffer.home.isClosed() ? buffer.pool().defaultStream() : buffer.home;
	}

	CudaStream stream() {
		return this.stream;
	}

	/** The stream's handle, for the duration of this work. */
	public long handle() {
		return this.stream.handle;
	}

	/**
	 * Declares a buffer and answers its address. Another stream waits for the home
	 * stream, and the home stream for the others. Those others do not wait for each
	 * other, so many streams can read one buffer side by side.
	 */
	public long use(DeviceBuffer buffer) {
		return use(buffer, false);
	}

	/** As {@link #use}, but waits for every stream that uses the buffer. */
	public long useAlone(DeviceBuffer buffer) {
		return use(buffer, true);
	}

	private long use(DeviceBuffer buffer, boolean alone) {
		buffer.pin();
		this.pinned.add(buffer);
		buffer.home.device.requireSound();
		if (!canRead(buffer, this.stream.pool())) {
			throw new IllegalArgumentException("A stream of device " + this.stream.pool().id() + " cannot use " + buffer
					+ ". Copy it to that device, or grant it cuda.pool.peer-access.");
		}
		if (this.graph != null) {
			// A capture cannot wait for outside work; each launch of the graph does.
			this.graph.keep(buffer);
		}
		else {
			order(buffer, alone);
		}
		return buffer.address;
	}

	/** Declares a buffer that is pinned already. */
	void order(DeviceBuffer buffer, boolean alone) {
		boolean away = buffer.home != this.stream;
		if (away) {
			waitFor(buffer.home);
		}
		Lease lease = away ? Lease.attachTo(buffer.block) : Lease.of(buffer.block);
		if (lease != null) {
			CudaStream home = actingHome(buffer);
			for (CudaStream user : lease.users()) {
				if (alone || home == this.stream || home == user) {
					waitFor(user);
				}
			}
		}
		if (lease != null && away) {
			lease.addUser(this.stream);
		}
	}

	void waitFor(CudaStream other) {
		if (!other.isSameStreamAs(this.stream) && !this.awaited.contains(other)) {
			other.requireNoForeignCapture();
			other.timeline.orderBefore(other.stampNow(), this.stream.timeline);
			this.awaited.add(other);
		}
	}

	static boolean canRead(DeviceBuffer buffer, DevicePool pool) {
		if (buffer.pool().id() == pool.id()) {
			return true;
		}
		Lease lease = Lease.of(buffer.block);
		IntFunction<PeerAccess> access = (lease != null) ? lease.access : null;
		return ((access != null) ? access.apply(pool.id())
				: buffer.home.device.setup.accessOf(pool.id())) != PeerAccess.NONE;
	}

	/** Refuses what a graph cannot hold, such as a wait or a copy of Java memory. */
	public void requireNoCapture(String what) {
		if (this.graph != null) {
			throw new IllegalStateException(
					"Cannot " + what + " while the stream is in graph capture. Do it before or after the capture.");
		}
	}

	public void run(Consumer<DriverCalls> call) {
		this.stream.device.context.run(call);
	}

	/** Blocks until the stream is idle. */
	public void synchronize() {
		requireNoCapture("wait for the stream");
		this.stream.timeline.synchronize();
	}

	@Override
	public void close() {
		try {
			this.pinned.forEach(DeviceBuffer::unpin);
		}
		finally {
			this.stream.exit();
		}
	}

}
