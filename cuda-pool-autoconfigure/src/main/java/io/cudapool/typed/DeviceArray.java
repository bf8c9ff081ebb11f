package io.cudapool.typed;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DeviceMemory;
import io.cudapool.Internals;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.SpanOwner;
import io.cudapool.engine.transfer.HostData;
import io.cudapool.error.Internal;

/**
 * A {@link DeviceBuffer} that is counted in elements of one type, and follows the same
 * rules. Safe for use from any thread. Copies start at the first element; {@link #slice}
 * it to start elsewhere.
 *
 * @param <A> the Java array of its elements
 * @param <S> its own class
 */
public abstract sealed class DeviceArray<A, S extends DeviceArray<A, S>> implements DeviceMemory, AutoCloseable,
		SpanOwner permits DeviceFloats, DeviceDoubles, DeviceShorts, DeviceBytes, DeviceInts, DeviceLongs {

	private final ElementType<?> type;

	private final DeviceBuffer buffer;

	DeviceArray(ElementType<?> type, DeviceBuffer buffer) {
		this.type = type;
		this.buffer = buffer;
	}

	abstract S over(DeviceBuffer view);

	abstract A newArray(int length);

	abstract Buffer wrap(A array);

	public ElementType<?> type() {
		return this.type;
	}

	/** The number of elements. */
	public long length() {
		return sizeBytes() / this.type.sizeBytes();
	}

	public boolean isEmpty() {
		return sizeBytes() == 0;
	}

	@Override
	public DeviceBuffer asBuffer() {
		return this.buffer.slice(0, sizeBytes());
	}

	/**
	 * What the library's other packages work with.
	 * @hidden
	 */
	@Override
	@Internal
	public Span span() {
		return Internals.span(this.buffer);
	}

	@Override
	public long address() {
		return this.buffer.address();
	}

	@Override
	public long sizeBytes() {
		return this.buffer.sizeBytes();
	}

	/** The home stream. */
	public CudaStream stream() {
		return this.buffer.stream();
	}

	public boolean isClosed() {
		return this.buffer.isClosed();
	}

	/**
	 * Some of the elements. It is valid while this one is, and closing it does nothing.
	 */
	public S slice(long index, long count) {
		Objects.checkFromIndexSize(index, count, length());
		return over(this.buffer.slice(this.type.sizeBytes(index), this.type.sizeBytes(count)));
	}

	/** See {@link DeviceBuffer#asReadOnly}. */
	public S asReadOnly() {
		return over(this.buffer.asReadOnly());
	}

	/** See {@link DeviceBuffer#useOn}. */
	public S useOn(CudaStream stream) {
		this.buffer.useOn(stream);
		return self();
	}

	/** See {@link DeviceBuffer#label}. */
	public S label(String label) {
		this.buffer.label(label);
		return self();
	}

	/** See {@link DeviceBuffer#markLongLived}. */
	public S markLongLived() {
		this.buffer.markLongLived();
		return self();
	}

	/** Queues the zeroing of every element. */
	public S zero() {
		this.buffer.zero();
		return self();
	}

	/** Queues a copy of all of an array, which may be changed once this returns. */
	public S copyFrom(A source) {
		this.buffer.copyFrom(wrap(source));
		return self();
	}

	/** Queues a copy of all of {@code source}, which may be on another device. */
	public S copyFrom(S source) {
		this.buffer.copyFrom(source);
		return self();
	}

	/** Fills an array. Waits for the work that is queued on this buffer. */
	public void copyTo(A target) {
		this.buffer.copyTo(wrap(target));
	}

	/** Queues a copy of all the elements to the start of {@code target}. */
	public void copyTo(S target) {
		this.buffer.copyTo(target);
	}

	/** All the elements. Waits for the work that is queued on this buffer. */
	public A toArray() {
		A array = newArray(HostData.arrayLength(length()));
		copyTo(array);
		return array;
	}

	/**
	 * As {@link #toArray}, with no thread waiting; see
	 * {@link DeviceBuffer#toByteArrayAsync}.
	 */
	public CompletableFuture<A> toArrayAsync() {
		return this.buffer.toByteArrayAsync().thenApply((bytes) -> {
			A array = newArray(bytes.length / this.type.sizeBytes());
			new HostData(wrap(array)).writeFrom(ByteBuffer.wrap(bytes));
			return array;
		});
	}

	/** Gives the memory back to the pool's cache. Closing again does nothing. */
	@Override
	public void close() {
		this.buffer.close();
	}

	// The class is sealed, and each subclass names itself as S.
	@SuppressWarnings("unchecked")
	private S self() {
		return (S) this;
	}

	@Override
	public String toString() {
		return getClass().getSimpleName() + "[" + length() + " x " + this.type + " in " + this.buffer + "]";
	}

}
