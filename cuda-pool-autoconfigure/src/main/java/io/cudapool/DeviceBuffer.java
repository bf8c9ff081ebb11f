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
import java.util.concurrent.CompletableFuture;

import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.transfer.HostData;
import io.cudapool.engine.transfer.Transfers;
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

	/** Beside the flags of a span: the pool frees it if it is dropped before any use. */
	private static final int UNTOUCHED = 1 << 30;

	private final CudaStream home;

	private final Block block;

	private final long generation;

	private final long address;

	private final long size;

	private final int flags;

	/** The buffer of a plain hit, which makes no other object. */
	DeviceBuffer(CudaStream home, Block block, long size) {
		this.home = home;
		this.block = block;
		this.generation = block.generation();
		this.address = block.address();
		this.size = size;
		this.flags = 0;
	}

	DeviceBuffer(CudaStream home, Span span) {
		this(home, span, span.flags());
	}

	private DeviceBuffer(CudaStream home, Span span, int flags) {
		this.home = home;
		this.block = span.block();
		this.generation = span.generation();
		this.address = span.address();
		this.size = span.size();
		this.flags = flags;
	}

	/** A buffer for a future, which may drop it without telling anyone. */
	static DeviceBuffer untouched(CudaStream home, Span span) {
		DeviceBuffer buffer = new DeviceBuffer(home, span, span.flags() | UNTOUCHED);
		home.device.leaks.untouched.add(span, buffer);
		return buffer;
	}

	Span span() {
		if ((this.flags & UNTOUCHED) != 0) {
			try {
				this.home.device.leaks.untouched.touch(this.block, this.generation);
			}
			finally {
				Reference.reachabilityFence(this);
			}
		}
		return peek();
	}

	/** As {@link #span}, for what does not count as a use. */
	private Span peek() {
		return new Span(this.home.releases, this.home.state, this.block, this.generation, this.address, this.size,
				this.flags & ~UNTOUCHED);
	}

	private Transfers transfers() {
		return this.home.device.transfers;
	}

	@Override
	public DeviceBuffer asBuffer() {
		return this;
	}

	@Override
	public long address() {
		span().requireOpen();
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
		return peek().isClosed();
	}

	public boolean isReadOnly() {
		return (this.flags & Span.READ_ONLY) != 0;
	}

	/**
	 * A part of this buffer. It is valid while this one is, and closing it does nothing.
	 */
	public DeviceBuffer slice(long offset, long bytes) {
		Objects.checkFromIndexSize(offset, bytes, this.size);
		span().requireOpen();
		return new DeviceBuffer(this.home, span().slice(offset, bytes));
	}

	/**
	 * A view that copies and {@link #zero} refuse to write to. Kernels are on trust. Uses
	 * of such views on different streams do not wait for each other.
	 */
	public DeviceBuffer asReadOnly() {
		span().requireOpen();
		return new DeviceBuffer(this.home, span().with(Span.VIEW | Span.READ_ONLY));
	}

	/**
	 * Declares that work on another stream is about to use this buffer. That stream waits
	 * for what the buffer's other streams have queued so far, and the memory is not
	 * reused before the work that it has queued when the buffer is closed. The work
	 * counts as writing, unless this is a read-only view.
	 */
	public DeviceBuffer useOn(CudaStream stream) {
		try (StreamWork work = new StreamWork(stream.state)) {
			work.use(span());
		}
		return this;
	}

	/** Queues the zeroing of every byte. */
	public DeviceBuffer zero() {
		transfers().zero(span());
		return this;
	}

	/** Queues a copy of all of {@code source}, which may be on another device. */
	public DeviceBuffer copyFrom(DeviceMemory source) {
		transfers().copy(span(), source.asBuffer().span());
		return this;
	}

	/** Queues a copy of all of this buffer to the start of {@code target}. */
	public void copyTo(DeviceMemory target) {
		target.asBuffer().copyFrom(this);
	}

	/**
	 * Queues a copy of all of a pinned buffer, and returns at once. The pinned buffer may
	 * be closed straight away; it is not reused before the copy has ended.
	 */
	public DeviceBuffer copyFrom(PinnedBuffer source) {
		transfers().upload(span(), source.memory);
		return this;
	}

	/**
	 * Queues a copy that fills a pinned buffer, and returns at once. Reading the pinned
	 * buffer waits for it.
	 */
	public void copyTo(PinnedBuffer target) {
		transfers().download(target.memory, span());
	}

	/**
	 * Queues a copy of the remaining elements of an NIO buffer of any type, and advances
	 * its position. It may be changed once this returns.
	 */
	public DeviceBuffer copyFrom(Buffer source) {
		transfers().upload(span(), new HostData(source));
		return this;
	}

	/**
	 * Fills the remaining elements of an NIO buffer of any type, and advances its
	 * position. Waits for the work that is queued on this buffer.
	 */
	public void copyTo(Buffer target) {
		transfers().download(new HostData(target), span());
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

	/** As {@link #toByteArray}, as shorts. The size must be a multiple of 2. */
	public short[] toShortArray() {
		short[] array = new short[lengthIn(Short.BYTES)];
		copyTo(array);
		return array;
	}

	/** As {@link #toByteArray}, as ints. The size must be a multiple of 4. */
	public int[] toIntArray() {
		int[] array = new int[lengthIn(Integer.BYTES)];
		copyTo(array);
		return array;
	}

	/** As {@link #toByteArray}, as longs. The size must be a multiple of 8. */
	public long[] toLongArray() {
		long[] array = new long[lengthIn(Long.BYTES)];
		copyTo(array);
		return array;
	}

	/** As {@link #toByteArray}, as floats. The size must be a multiple of 4. */
	public float[] toFloatArray() {
		float[] array = new float[lengthIn(Float.BYTES)];
		copyTo(array);
		return array;
	}

	/** As {@link #toByteArray}, as doubles. The size must be a multiple of 8. */
	public double[] toDoubleArray() {
		double[] array = new double[lengthIn(Double.BYTES)];
		copyTo(array);
		return array;
	}

	private int lengthIn(int width) {
		if (this.size % width != 0) {
			throw new IllegalArgumentException("A buffer of " + this.size + " bytes does not hold a whole number of "
					+ width + "-byte elements. Slice it to a multiple of " + width + ".");
		}
		return HostData.arrayLength(this.size / width);
	}

	/**
	 * As {@link #toByteArray}, with no thread waiting. The bytes are those of this point
	 * in the stream, so the buffer may be written to or closed straight away. Only if
	 * neither pinned nor device memory can hold a copy does the call wait for the stream.
	 */
	public CompletableFuture<byte[]> toByteArrayAsync() {
		return this.home.device.asyncDownloads.toByteArray(span());
	}

	/** Names the buffer in block lists, leak reports and out-of-memory errors. */
	public DeviceBuffer label(String label) {
		span().label(Objects.requireNonNull(label, "label"));
		return this;
	}

	/**
	 * Says that the buffer is meant to stay open, as a model's weights are. It is then
	 * not suspected of leaking for its age, and waiting scopes do not count on its
	 * closing.
	 */
	public DeviceBuffer markLongLived() {
		span().markLongLived();
		return this;
	}

	/**
	 * Gives the memory back. Closing again does nothing.
	 * @throws IllegalStateException if a borrowed stream that uses the buffer is being
	 * captured; the buffer then stays open
	 */
	@Override
	public void close() {
		if ((this.flags & Span.VIEW) == 0) {
			try {
				this.home.releases.close(this.home.state, this.block, this.generation);
			}
			finally {
				// Or the leak detector could see it collected before it is closed.
				Reference.reachabilityFence(this);
			}
		}
	}

	@Override
	public String toString() {
		return peek().toString();
	}

}
