package io.cudapool;

import java.lang.ref.Reference;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;
import java.util.Objects;
import java.util.function.Consumer;

import io.cudapool.heap.Block;

/**
 * Bytes on a device. Safe for use from any thread.
 * <p>
 * A buffer has a <i>home stream</i>, on which its copies run. It may be closed as soon as
 * its last work is queued: the memory is not reused before that work has ended. For this
 * the pool must know every other stream that uses the buffer. The library's own copies
 * and launches tell it; for your own CUDA calls, use {@link #useOn}.
 * <p>
 * Copies start at the buffer's first byte; {@link #slice} it to start elsewhere. A closed
 * buffer throws {@link IllegalStateException} on use, and never reaches its memory's next
 * owner.
 */
public final class DeviceBuffer implements DeviceMemory, AutoCloseable {

	/** A slice or a view, which does not own the block. */
	static final int VIEW = 1;

	static final int READ_ONLY = 2;

	/** The pool had to create or map memory for it. */
	static final int MISS = 4;

	final CudaStream home;

	final Block block;

	final long generation;

	final long address;

	final int flags;

	private final long size;

	/** The buffer of a block that the caller has just been given. */
	DeviceBuffer(CudaStream home, Block block, long size, int flags) {
		this(home, block, block.generation(), block.address(), size, flags);
	}

	private DeviceBuffer(CudaStream home, Block block, long generation, long address, long size, int flags) {
		this.home = home;
		this.block = block;
		this.generation = generation;
		this.address = address;
		this.size = size;
		this.flags = flags;
	}

	@Override
	public DeviceBuffer asBuffer() {
		return this;
	}

	@Override
	public long address() {
		if (isClosed()) {
			throw closed();
		}
		return this.address;
	}

	@Override
	public long sizeBytes() {
		return this.size;
	}

	public DevicePool pool() {
		return this.home.pool();
	}

	/** The home stream. */
	public CudaStream stream() {
		return this.home;
	}

	/** Whether the buffer, or its pool, was closed. */
	public boolean isClosed() {
		return this.block.generation() != this.generation || this.home.device.isClosed();
	}

	public boolean isReadOnly() {
		return (this.flags & READ_ONLY) != 0;
	}

	/**
	 * A part of this buffer. It is valid while this one is, and closing it does nothing.
	 */
	public DeviceBuffer slice(long offset, long bytes) {
		Objects.checkFromIndexSize(offset, bytes, this.size);
		return new DeviceBuffer(this.home, this.block, this.generation, address() + offset, bytes, this.flags | VIEW);
	}

	/** A view that copies and {@link #zero} refuse to write to. Kernels are on trust. */
	public DeviceBuffer asReadOnly() {
		return new DeviceBuffer(this.home, this.block, this.generation, address(), this.size,
				this.flags | VIEW | READ_ONLY);
	}

	/**
	 * Declares that work on another stream is about to use this buffer. That stream waits
	 * for what the home stream has queued so far, and the memory is not reused before the
	 * work that it has queued when the buffer is closed.
	 */
	public DeviceBuffer useOn(CudaStream stream) {
		try (StreamWork work = new StreamWork(stream)) {
			work.use(this);
		}
		return this;
	}

	/** Queues the zeroing of every byte. */
	public DeviceBuffer zero() {
		Transfers.zero(this);
		return this;
	}

	/** Queues a copy of all of {@code source}, which may be on another device. */
	public DeviceBuffer copyFrom(DeviceMemory source) {
		Transfers.copy(this, source.asBuffer());
		return this;
	}

	/** Queues a copy of all of this buffer to the start of {@code target}. */
	public void copyTo(DeviceMemory target) {
		Transfers.copy(target.asBuffer(), this);
	}

	/**
	 * Queues a copy of all of a pinned buffer, and returns at once. The pinned buffer may
	 * be closed straight away; it is not reused before the copy has ended.
	 */
	public DeviceBuffer copyFrom(PinnedBuffer source) {
		Transfers.upload(this, source);
		return this;
	}

	/**
	 * Queues a copy that fills a pinned buffer, and returns at once. Reading the pinned
	 * buffer waits for it.
	 */
	public void copyTo(PinnedBuffer target) {
		Transfers.download(target, this);
	}

	/**
	 * Queues a copy of the remaining elements of an NIO buffer of any type, and advances
	 * its position. It may be changed once this returns.
	 */
	public DeviceBuffer copyFrom(Buffer source) {
		Transfers.upload(this, new HostData(source));
		return this;
	}

	/**
	 * Fills the remaining elements of an NIO buffer of any type, and advances its
	 * position. Waits for the work that is queued on this buffer.
	 */
	public void copyTo(Buffer target) {
		Transfers.download(new HostData(target), this);
	}

	public DeviceBuffer copyFrom(byte[] source) {
		return copyFrom(ByteBuffer.wrap(source));
	}

	public DeviceBuffer copyFrom(short[] source) {
		return copyFrom(ShortBuffer.wrap(source));
	}

	public DeviceBuffer copyFrom(int[] source) {
		return copyFrom(IntBuffer.wrap(source));
	}

	public DeviceBuffer copyFrom(long[] source) {
		return copyFrom(LongBuffer.wrap(source));
	}

	public DeviceBuffer copyFrom(float[] source) {
		return copyFrom(FloatBuffer.wrap(source));
	}

	public DeviceBuffer copyFrom(double[] source) {
		return copyFrom(DoubleBuffer.wrap(source));
	}

	public void copyTo(byte[] target) {
		copyTo(ByteBuffer.wrap(target));
	}

	public void copyTo(short[] target) {
		copyTo(ShortBuffer.wrap(target));
	}

	public void copyTo(int[] target) {
		copyTo(IntBuffer.wrap(target));
	}

	public void copyTo(long[] target) {
		copyTo(LongBuffer.wrap(target));
	}

	public void copyTo(float[] target) {
		copyTo(FloatBuffer.wrap(target));
	}

	public void copyTo(double[] target) {
		copyTo(DoubleBuffer.wrap(target));
	}

	/** All the bytes. Waits for the work that is queued on this buffer. */
	public byte[] toByteArray() {
		byte[] bytes = new byte[HostData.arrayLength(this.size)];
		copyTo(bytes);
		return bytes;
	}

	/** Names the buffer in block lists, leak reports and out-of-memory errors. */
	public DeviceBuffer label(String label) {
		Objects.requireNonNull(label, "label");
		withLease((lease) -> this.home.device.holders.label(lease, this.block.size(), label));
		return this;
	}

	/**
	 * Says that the buffer is meant to stay open, as a model's weights are. It is then
	 * not suspected of leaking for its age, and waiting scopes do not count on its
	 * closing.
	 */
	public DeviceBuffer markLongLived() {
		withLease((lease) -> this.home.device.holders.markLongLived(lease, this.block.size()));
		return this;
	}

	/**
	 * Gives the memory back. Closing again does nothing.
	 * @throws IllegalStateException if a borrowed stream that uses the buffer is being
	 * captured; the buffer then stays open
	 */
	@Override
	public void close() {
		if ((this.flags & VIEW) == 0) {
			try {
				this.home.device.releases.close(this.home, this.block, this.generation);
			}
			finally {
				// Or the leak detector could see it collected before it is closed.
				Reference.reachabilityFence(this);
			}
		}
	}

	/** Keeps the block from being reused until {@link #unpin}, even if it is closed. */
	void pin() {
		if (this.home.device.isClosed() || !this.home.cache.pin(this.block, this.generation)) {
			throw closed();
		}
	}

	void unpin() {
		this.home.device.releases.unpin(this.home, this.block);
	}

	void withLease(Consumer<Lease> action) {
		pin();
		try {
			action.accept(Lease.attachTo(this.block));
		}
		finally {
			unpin();
		}
	}

	private IllegalStateException closed() {
		return new IllegalStateException(
				"This buffer of " + MemorySize.format(this.size) + " is closed" + (this.home.device.isClosed()
						? ", because its pool is." : ". A scope closes its buffers when it ends."));
	}

	@Override
	public String toString() {
		return "DeviceBuffer[device=" + pool().id() + ", address=0x" + Long.toHexString(this.address) + ", size="
				+ MemorySize.format(this.size) + (isReadOnly() ? ", read-only" : "") + (isClosed() ? ", closed" : "")
				+ "]";
	}

}
