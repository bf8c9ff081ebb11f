package io.cudapool;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.Objects;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import java.util.function.Function;

import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Page-locked host memory, which any device copies to and from at full speed without
 * blocking the caller: see {@link DeviceBuffer#copyFrom(PinnedBuffer)}. It may be larger
 * than 2 GiB, and is safe for use from any thread.
 * <p>
 * Reads wait for the queued copies into the buffer, and writes for all its queued copies.
 * A closed buffer is not reused before its copies have ended.
 */
public final class PinnedBuffer implements AutoCloseable {

	private final PinnedPool.Backing backing;

	private final @Nullable Block block;

	private final long address;

	private final long size;

	/** Guards the fields below, and keeps the buffer open during an access. */
	private final ReentrantLock lock = new ReentrantLock();

	private @Nullable Fence uploads;

	private @Nullable Fence downloads;

	private volatile boolean closed;

	PinnedBuffer(PinnedPool.Backing backing, @Nullable Block block, long size) {
		this.backing = backing;
		this.block = block;
		this.address = (block != null) ? block.address() : 0;
		this.size = size;
	}

	/** The host address, or 0 when it is empty. Your own copies are not tracked. */
	public long address() {
		requireOpen();
		return this.address;
	}

	public long sizeBytes() {
		return this.size;
	}

	public boolean isClosed() {
		return this.closed || this.backing.owner().isClosed();
	}

	/** Stores the remaining elements of an NIO buffer of any type, and advances it. */
	public PinnedBuffer write(long offset, Buffer source) {
		HostData data = new HostData(source);
		write(offset, data.remainingBytes(), data);
		return this;
	}

	public PinnedBuffer write(long offset, byte[] source) {
		return write(offset, ByteBuffer.wrap(source));
	}

	/** Fills the remaining elements of an NIO buffer of any type, and advances it. */
	public void read(long offset, Buffer target) {
		HostData data = new HostData(target);
		data.requireWritable();
		read(offset, data.remainingBytes(), data);
	}

	public void read(long offset, byte[] target) {
		read(offset, ByteBuffer.wrap(target));
	}

	public byte[] toByteArray() {
		byte[] bytes = new byte[HostData.arrayLength(this.size)];
		read(0, bytes);
		return bytes;
	}

	/**
	 * Waits for the queued copies, and answers a zero-copy view in native byte order.
	 * Nothing checks the view: using it during a later copy corrupts data, and using it
	 * after {@link #close} can crash the JVM.
	 */
	public ByteBuffer unsafeWindow(long offset, int bytes) {
		Objects.checkFromIndexSize(offset, bytes, this.size);
		return whileOpen((pending) -> {
			Fence.await(pending);
			return (bytes == 0) ? ByteBuffer.allocateDirect(0) : window(offset, bytes);
		});
	}

	/** Blocks until the copies that are queued so far have ended. */
	public void synchronize() {
		Fence.await(whileOpen((pending) -> pending));
	}

	void write(long offset, long bytes, HostData source) {
		access(offset, bytes, true, source::readInto);
	}

	void read(long offset, long bytes, HostData target) {
		access(offset, bytes, false, target::writeFrom);
	}

	void zero() {
		access(0, this.size, true, HostWindows::zero);
	}

	private void access(long offset, long bytes, boolean write, Consumer<ByteBuffer> action) {
		Objects.checkFromIndexSize(offset, bytes, this.size);
		whileOpen((pending) -> {
			if (write) {
				Fence.outlast(pending);
			}
			else {
				Fence.await(this.downloads);
			}
			HostWindows.forEach(this::window, offset, bytes, action);
			return true;
		});
	}

	private ByteBuffer window(long offset, int length) {
		return this.backing.owner().shared.calls.hostWindow(this.address + offset, length);
	}

	void copyToDevice(StreamWork work, long target, long bytes) {
		whileOpen((pending) -> {
			this.uploads = copy(work, target, this.address, bytes, this.downloads, this.uploads);
			return true;
		});
	}

	void copyFromDevice(StreamWork work, long source, long bytes) {
		whileOpen((pending) -> {
			this.downloads = copy(work, this.address, source, bytes, pending, this.downloads);
			return true;
		});
	}

	private static @Nullable Fence copy(StreamWork work, long target, long source, long bytes, @Nullable Fence after,
			@Nullable Fence copies) {
		work.requireNoCapture("copy pinned memory");
		if (bytes == 0) {
			return copies;
		}
		CudaStream stream = work.stream();
		Fence.orderBefore(after, stream.timeline);
		work.run((driver) -> driver.copy(target, source, bytes, work.handle()));
		return Fence.add(copies, stream.timeline, stream.timeline.recordOrWait());
	}

	private <T extends @Nullable Object> T whileOpen(Function<@Nullable Fence, T> action) {
		this.lock.lock();
		try {
			requireOpen();
			this.backing.owner().context.enter();
			try {
				return action.apply(Fence.union(this.uploads, this.downloads));
			}
			finally {
				this.backing.owner().context.exit();
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	private void requireOpen() {
		if (isClosed()) {
			throw new IllegalStateException("This pinned buffer of " + MemorySize.format(this.size) + " is closed.");
		}
	}

	/**
	 * Gives the memory back without waiting for its copies. Closing again does nothing.
	 */
	@Override
	public void close() {
		this.lock.lock();
		try {
			if (!this.closed && this.block != null) {
				this.backing.heap().give(this.block, 0, Fence.union(this.uploads, this.downloads));
			}
			this.closed = true;
		}
		finally {
			this.lock.unlock();
		}
	}

	@Override
	public String toString() {
		return "PinnedBuffer[address=0x" + Long.toHexString(this.address) + ", size=" + MemorySize.format(this.size)
				+ (isClosed() ? ", closed" : "") + "]";
	}

}
