package io.cudapool.typed;

import java.lang.ref.Reference;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DeviceMemory;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.error.CudaOutOfMemoryException;
import org.jspecify.annotations.Nullable;

/**
 * Elements in unified memory, which the host and every device reach at one address. It
 * goes wherever a device buffer goes, follows the same ordering rules, and may be larger
 * than 2 GiB. Safe for use from any thread.
 * <p>
 * Each host access first waits for its home stream and the other streams that have used
 * it, and for the whole device where that has no concurrent managed access. That costs a
 * few driver calls, so in a loop use the bulk methods or a window. Once its device has
 * failed, each access throws.
 * <p>
 * It is not pooled: creating and closing it both enter the driver, and closing waits for
 * the device. It counts against {@code cuda.pool.managed.limit}.
 *
 * @param <E> an element's value in Java
 */
public final class ManagedMemory<E> implements DeviceMemory, AutoCloseable {

	private static final int HOST = -1;

	private final ElementType<E> type;

	private final long length;

	private final ManagedAllocation allocation;

	private final ManagedElements<E> elements;

	private final DeviceBuffer buffer;

	private final Attachment initial;

	private volatile Attached attached;

	private ManagedMemory(ElementType<E> type, long length, ManagedAllocation allocation, Attachment initial) {
		this.type = type;
		this.length = length;
		this.allocation = allocation;
		this.elements = new ManagedElements<>(allocation, type, length);
		this.buffer = allocation.buffer;
		this.initial = initial;
		this.attached = new Attached(initial, null);
		Internals.engine(stream().pool()).leaks.consider(Internals.span(this.buffer).with(Span.MISS), "managed", this,
				null, null);
	}

	/** Allocates on the default stream, attached globally. The contents are undefined. */
	public static <E> ManagedMemory<E> allocate(DevicePool pool, ElementType<E> type, long length) {
		return allocate(pool.defaultStream(), type, length, Attachment.GLOBAL);
	}

	/**
	 * Allocates with a home stream. The contents are undefined.
	 * @throws IllegalArgumentException if the length is negative or its size overflows
	 * @throws CudaOutOfMemoryException at the limit
	 */
	public static <E> ManagedMemory<E> allocate(CudaStream stream, ElementType<E> type, long length,
			Attachment attachment) {
		int flags = attachment.flags();
		if (attachment == Attachment.SINGLE) {
			throw new IllegalArgumentException(
					"Managed memory cannot start attached to one stream. Allocate it as HOST, then attach it.");
		}
		long bytes = type.sizeBytes(length);
		return new ManagedMemory<>(type, length,
				ManagedAllocation.open(stream, bytes, (driver) -> driver.allocateManaged(bytes, flags)), attachment);
	}

	public static <E> ManagedMemory<E> allocateZeroed(DevicePool pool, ElementType<E> type, long length) {
		return allocateZeroed(pool.defaultStream(), type, length, Attachment.GLOBAL);
	}

	public static <E> ManagedMemory<E> allocateZeroed(CudaStream stream, ElementType<E> type, long length,
			Attachment attachment) {
		ManagedMemory<E> memory = allocate(stream, type, length, attachment);
		try {
			return memory.zero();
		}
		catch (RuntimeException ex) {
			memory.close();
			throw ex;
		}
	}

	/**
	 * Takes over a whole allocation of {@code cuMemAllocManaged}, and frees it on close.
	 * Its address, length and attachment are on trust: wrong ones can crash the JVM. If
	 * this throws, as at the limit, the memory is still the caller's.
	 */
	public static <E> ManagedMemory<E> adopt(CudaStream stream, ElementType<E> type, long address, long length,
			Attachment attachment) {
		Objects.requireNonNull(attachment, "attachment");
		long bytes = type.sizeBytes(length);
		if ((address == 0) != (bytes == 0) || address < 0 || address + bytes < 0) {
			throw new IllegalArgumentException("Cannot adopt " + length + " elements at 0x" + Long.toHexString(address)
					+ ". Pass the address and the length that were allocated; only empty memory is at 0.");
		}
		return new ManagedMemory<>(type, length, ManagedAllocation.open(stream, bytes, (driver) -> address),
				attachment);
	}

	/**
	 * Waits for the queued work, then closes this object without freeing the memory,
	 * which becomes the caller's to free or to {@link #adopt}. Close any graph that uses
	 * the memory before freeing it.
	 */
	public Raw disown() {
		Raw raw = new Raw(address(), this.length, attachment());
		this.allocation.disown();
		return raw;
	}

	public ElementType<E> type() {
		return this.type;
	}

	/** The number of elements. */
	public long length() {
		return this.length;
	}

	public boolean isEmpty() {
		return this.length == 0;
	}

	@Override
	public long sizeBytes() {
		return this.buffer.sizeBytes();
	}

	@Override
	public long address() {
		return this.buffer.address();
	}

	/** The home stream. */
	public CudaStream stream() {
		return this.buffer.stream();
	}

	/** The last one set. When its one stream is closed, the first one applies again. */
	public Attachment attachment() {
		Attached current = this.attached;
		CudaStream single = current.single();
		return (single != null && single.isClosed()) ? this.initial : current.attachment();
	}

	public boolean isClosed() {
		return this.buffer.isClosed();
	}

	/** A writable device view, valid while this is open. */
	@Override
	public DeviceBuffer asBuffer() {
		return this.buffer.slice(0, sizeBytes());
	}

	/** A device view that copies refuse to write to, valid while this is open. */
	public DeviceBuffer asReadOnlyBuffer() {
		return this.buffer.asReadOnly();
	}

	public E get(long index) {
		return this.elements.read(index, 1).get(0);
	}

	public void set(long index, E value) {
		this.elements.write(index, Collections.singletonList(value));
	}

	/** That many elements from an index on, in a new list. */
	public List<E> read(long index, int count) {
		return this.elements.read(index, count);
	}

	/**
	 * Fills the rest of an NIO buffer from an index on, and advances it. The buffer has
	 * the elements' type, or holds whole elements as bytes. The same goes for arrays.
	 */
	public void read(long index, Buffer target) {
		this.elements.read(index, target);
	}

	public void read(long index, float[] target) {
		read(index, FloatBuffer.wrap(target));
	}

	public void read(long index, double[] target) {
		read(index, DoubleBuffer.wrap(target));
	}

	public void read(long index, short[] target) {
		read(index, ShortBuffer.wrap(target));
	}

	public void read(long index, byte[] target) {
		read(index, ByteBuffer.wrap(target));
	}

	public void read(long index, int[] target) {
		read(index, IntBuffer.wrap(target));
	}

	public void read(long index, long[] target) {
		read(index, LongBuffer.wrap(target));
	}

	/** Stores elements from an index on. */
	public void write(long index, List<? extends E> values) {
		this.elements.write(index, values);
	}

	/** Stores the rest of an NIO buffer; see {@link #read(long, Buffer)}. */
	public void write(long index, Buffer source) {
		this.elements.write(index, source);
	}

	public void write(long index, float[] source) {
		write(index, FloatBuffer.wrap(source));
	}

	public void write(long index, double[] source) {
		write(index, DoubleBuffer.wrap(source));
	}

	public void write(long index, short[] source) {
		write(index, ShortBuffer.wrap(source));
	}

	public void write(long index, byte[] source) {
		write(index, ByteBuffer.wrap(source));
	}

	public void write(long index, int[] source) {
		write(index, IntBuffer.wrap(source));
	}

	public void write(long index, long[] source) {
		write(index, LongBuffer.wrap(source));
	}

	/**
	 * Waits as a read does, and answers a little-endian, zero-copy view of some elements.
	 * Nothing checks the view: after queueing more work, {@link #synchronize} before you
	 * use it. Using it after {@link #close} can crash the JVM.
	 */
	public ByteBuffer unsafeWindow(long index, int count) {
		return this.elements.window(index, count);
	}

	/** As {@link #unsafeWindow}, and as unsafe after {@link #close}, but read-only. */
	public ByteBuffer unsafeReadOnlyWindow(long index, int count) {
		return unsafeWindow(index, count).asReadOnlyBuffer().order(ByteOrder.LITTLE_ENDIAN);
	}

	/** Blocks until the host may touch the memory. */
	public void synchronize() {
		this.allocation.synchronize();
	}

	/** See {@link DeviceBuffer#useOn}. */
	public ManagedMemory<E> useOn(CudaStream stream) {
		this.buffer.useOn(stream);
		return this;
	}

	/**
	 * Says that the memory is meant to stay open, so that it is not suspected of leaking
	 * for its age.
	 */
	public ManagedMemory<E> markLongLived() {
		this.buffer.markLongLived();
		return this;
	}

	/** Zeroes every byte: on the home stream, or on the host if that stream may not. */
	public ManagedMemory<E> zero() {
		if (this.allocation.isConcurrent() || attachment() == Attachment.GLOBAL) {
			this.buffer.zero();
		}
		else {
			this.elements.zero();
		}
		return this;
	}

	/**
	 * Queues a move of the memory to a device, which saves its kernels the page faults.
	 * Like every prefetch it is a hint, and does nothing without concurrent managed
	 * access.
	 */
	public ManagedMemory<E> prefetchToDevice(CudaStream stream, DevicePool device) {
		return prefetch(stream, device.id(), device);
	}

	/** Queues a move of the memory to the host. */
	public ManagedMemory<E> prefetchToHost(CudaStream stream) {
		return prefetch(stream, HOST, stream.pool());
	}

	private ManagedMemory<E> prefetch(CudaStream stream, int target, DevicePool involved) {
		try (StreamWork work = new StreamWork(Internals.stream(stream))) {
			work.requireNoCapture("prefetch");
			long address = work.read(Internals.span(this.buffer));
			if (!isEmpty() && involved.device().concurrentManagedAccess()
					&& stream.pool().device().concurrentManagedAccess()) {
				work.run((driver) -> driver.prefetch(address, sizeBytes(), target, work.handle()));
			}
		}
		return this;
	}

	/**
	 * Changes the attachment in a stream's order, after all the work that is queued on
	 * the memory. {@link Attachment#SINGLE} attaches it to that stream.
	 */
	public ManagedMemory<E> attach(CudaStream stream, Attachment attachment) {
		int flags = attachment.flags();
		boolean single = attachment == Attachment.SINGLE;
		if (single && stream.equals(stream.pool().defaultStream())) {
			throw new IllegalArgumentException("Managed memory cannot be attached to the default stream alone."
					+ " Use a stream from DevicePool.createStream().");
		}
		try (StreamWork work = new StreamWork(Internals.stream(stream))) {
			work.requireNoCapture("attach managed memory");
			long address = work.use(Internals.span(this.buffer));
			if (!isEmpty()) {
				work.run((driver) -> driver.attach(work.handle(), address, flags));
			}
			this.attached = new Attached(attachment, single ? stream : null);
		}
		return this;
	}

	/** Waits for the device, and frees the memory. Closing again does nothing. */
	@Override
	public void close() {
		try {
			this.allocation.close();
		}
		finally {
			// Or the leak detector could see it collected before it is closed.
			Reference.reachabilityFence(this);
		}
	}

	@Override
	public String toString() {
		return "ManagedMemory[" + this.length + " x " + this.type + ", size=" + MemorySize.format(sizeBytes())
				+ ", device=" + stream().pool().id() + ", attachment=" + attachment() + (isClosed() ? ", closed" : "")
				+ "]";
	}

	/**
	 * Managed memory that no object owns.
	 *
	 * @param address its first byte, or 0 when it is empty
	 * @param length its number of elements
	 * @param attachment its last attachment
	 */
	public record Raw(long address, long length, Attachment attachment) {
	}

	private record Attached(Attachment attachment, @Nullable CudaStream single) {
	}

}
