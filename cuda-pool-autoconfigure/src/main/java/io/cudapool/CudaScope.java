package io.cudapool;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

import io.cudapool.driver.Grid;
import org.jspecify.annotations.Nullable;

/**
 * One piece of GPU work: a device, a stream on loan, and buffers that are closed when the
 * scope ends. Its allocations wait on a full pool, as {@code acquire} does. Ending it
 * waits for its queued work, so a fault surfaces in the scope that caused it. Safe for
 * use from any thread.
 *
 * @see CudaPools#call
 * @see CudaPools#scope
 */
public final class CudaScope implements AutoCloseable {

	private final Device device;

	private final @Nullable Tenant tenant;

	private final @Nullable String label;

	private final Duration timeout;

	private final int place;

	private final CudaStream stream;

	/** Guarded by the monitor, like the next two. */
	private final List<DeviceBuffer> buffers = new ArrayList<>(4);

	private int nextPruning = 64;

	private boolean closed;

	private volatile @Nullable Reservation reservation;

	CudaScope(Device device, @Nullable Tenant tenant, @Nullable String label, Duration timeout) {
		device.requireUsable();
		this.device = device;
		this.tenant = tenant;
		this.label = label;
		this.timeout = timeout;
		this.place = device.streams.lend();
		try {
			this.stream = device.streams.streamAt(this.place);
		}
		catch (RuntimeException ex) {
			device.streams.giveBack(this.place);
			throw ex;
		}
	}

	public DevicePool pool() {
		return this.device.pool;
	}

	/**
	 * The scope's stream. Other scopes use it after this one, or under load beside it.
	 */
	public CudaStream stream() {
		requireOpen();
		return this.stream;
	}

	/** A buffer with undefined contents. It may be closed before the scope is. */
	public DeviceBuffer allocate(long bytes) {
		requireOpen();
		Reservation reserved = this.reservation;
		DeviceBuffer part = (reserved != null) ? reserved.take(bytes) : null;
		return (part != null) ? own(part) : acquire(bytes);
	}

	public DeviceBuffer allocateZeroed(long bytes) {
		return allocate(bytes).zero();
	}

	/** A buffer with the remaining elements of an NIO buffer of any type. */
	public DeviceBuffer upload(Buffer data) {
		return allocate(new HostData(data).remainingBytes()).copyFrom(data);
	}

	public DeviceBuffer upload(PinnedBuffer data) {
		return allocate(data.sizeBytes()).copyFrom(data);
	}

	public DeviceBuffer upload(byte[] data) {
		return upload(ByteBuffer.wrap(data));
	}

	public DeviceBuffer upload(short[] data) {
		return upload(ShortBuffer.wrap(data));
	}

	public DeviceBuffer upload(int[] data) {
		return upload(IntBuffer.wrap(data));
	}

	public DeviceBuffer upload(long[] data) {
		return upload(LongBuffer.wrap(data));
	}

	public DeviceBuffer upload(float[] data) {
		return upload(FloatBuffer.wrap(data));
	}

	public DeviceBuffer upload(double[] data) {
		return upload(DoubleBuffer.wrap(data));
	}

	/** Queues a kernel on the scope's stream; see {@link CudaStream#launch}. */
	public void launch(CudaKernel kernel, Grid grid, Object... arguments) {
		stream().launch(kernel, grid, arguments);
	}

	void reserve(long bytes) {
		this.reservation = new Reservation(acquire(bytes));
	}

	private DeviceBuffer acquire(long bytes) {
		DeviceBuffer buffer = own(this.device.allocations.acquire(this.stream, bytes, this.tenant, this, this.timeout));
		return (this.label != null && bytes > 0) ? buffer.label(this.label) : buffer;
	}

	private DeviceBuffer own(DeviceBuffer buffer) {
		synchronized (this) {
			if (!this.closed) {
				if (this.buffers.size() >= this.nextPruning) {
					this.buffers.removeIf(DeviceBuffer::isClosed);
					this.nextPruning = 64 + 2 * this.buffers.size();
				}
				this.buffers.add(buffer);
				return buffer;
			}
		}
		buffer.close();
		throw ended();
	}

	/** The pool's bytes that the scope holds, less those counted as long-lived. */
	synchronized long heldBytes() {
		long held = 0;
		for (DeviceBuffer buffer : this.buffers) {
			Lease lease = Lease.of(buffer.block);
			long size = buffer.block.size();
			if (!buffer.isClosed() && (lease == null || (lease.disposer == null && !lease.longLived))) {
				held += size;
			}
		}
		return held;
	}

	private synchronized void requireOpen() {
		if (this.closed) {
			throw ended();
		}
	}

	private static IllegalStateException ended() {
		return new IllegalStateException("The scope has ended. Use it only inside the call that opened it.");
	}

	/** Closes the buffers, waits for the queued work and gives the stream back. */
	@Override
	public void close() {
		synchronized (this) {
			if (this.closed) {
				return;
			}
			this.closed = true;
		}
		try {
			closeBuffers();
			if (!this.device.isClosed()) {
				this.stream.synchronize();
			}
		}
		finally {
			this.device.streams.giveBack(this.place);
			if (this.device.watchesFrees) {
				// Only now can the pages that its work used be unmapped.
				this.device.afterFree();
			}
		}
	}

	private void closeBuffers() {
		RuntimeException failure = null;
		for (int i = this.buffers.size() - 1; i >= 0; i--) {
			try {
				this.buffers.get(i).close();
			}
			catch (RuntimeException ex) {
				failure = (failure != null) ? failure : ex;
			}
		}
		if (failure != null) {
			throw failure;
		}
	}

	@Override
	public String toString() {
		return "CudaScope[device=" + this.device.id() + ", holding " + MemorySize.format(heldBytes()) + "]";
	}

}
