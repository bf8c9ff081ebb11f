package io.cudapool.typed;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Objects;
import java.util.function.BiConsumer;
import java.util.function.Function;

/**
 * What one element of typed memory is: one of the six numeric types, or a record of your
 * own. Java has no unsigned numbers, so those types carry their bits in the signed one.
 *
 * @param <E> an element's value in Java
 */
public final class ElementType<E> {

	public static final ElementType<Float> F32 = new ElementType<>("f32", 4, ByteBuffer::getFloat,
			ByteBuffer::putFloat);

	public static final ElementType<Double> F64 = new ElementType<>("f64", 8, ByteBuffer::getDouble,
			ByteBuffer::putDouble);

	/** Any 16 bits; {@link HalfFormat} reads them as F16 or BF16. */
	public static final ElementType<Short> U16 = new ElementType<>("u16", 2, ByteBuffer::getShort,
			ByteBuffer::putShort);

	public static final ElementType<Byte> U8 = new ElementType<>("u8", 1, ByteBuffer::get, ByteBuffer::put);

	public static final ElementType<Integer> U32 = new ElementType<>("u32", 4, ByteBuffer::getInt, ByteBuffer::putInt);

	public static final ElementType<Long> I64 = new ElementType<>("i64", 8, ByteBuffer::getLong, ByteBuffer::putLong);

	/** The six types of the {@link CachingAllocator}. */
	public static final List<ElementType<?>> NUMERIC = List.of(F32, F64, U16, U8, U32, I64);

	final Function<ByteBuffer, E> reader;

	final BiConsumer<ByteBuffer, E> writer;

	private final String name;

	private final int sizeBytes;

	private ElementType(String name, int sizeBytes, Function<ByteBuffer, E> reader, BiConsumer<ByteBuffer, E> writer) {
		this.name = Objects.requireNonNull(name, "name");
		this.sizeBytes = sizeBytes;
		this.reader = Objects.requireNonNull(reader, "reader");
		this.writer = Objects.requireNonNull(writer, "writer");
	}

	/**
	 * Describes a fixed-size record, such as a C structure. The reader and the writer are
	 * each given a little-endian buffer of exactly one record, at position 0, and must
	 * not keep it.
	 * @param sizeBytes the structure's {@code sizeof}, padding included
	 */
	public static <E> ElementType<E> ofRecord(String name, int sizeBytes, Function<ByteBuffer, E> reader,
			BiConsumer<ByteBuffer, E> writer) {
		if (sizeBytes < 0) {
			throw new IllegalArgumentException("A record cannot have " + sizeBytes + " bytes. Pass its sizeof.");
		}
		return new ElementType<>(name, sizeBytes, reader, writer);
	}

	public String name() {
		return this.name;
	}

	/** The size of one element. */
	public int sizeBytes() {
		return this.sizeBytes;
	}

	/**
	 * The size of that many elements.
	 * @throws IllegalArgumentException if the count is negative, the size overflows, or
	 * the elements have no size
	 */
	public long sizeBytes(long count) {
		if (count < 0) {
			throw refusal(count, ". Did a product overflow? Compute counts as long.");
		}
		if (count > 0 && this.sizeBytes == 0) {
			throw refusal(count, ", whose size is 0. Give the record its sizeof.");
		}
		long bytes = count * this.sizeBytes;
		if (bytes < 0 || Math.multiplyHigh(count, this.sizeBytes) != 0) {
			throw refusal(count, ": their size in bytes overflows a long. Check the count.");
		}
		return bytes;
	}

	private IllegalArgumentException refusal(long count, String why) {
		return new IllegalArgumentException("Cannot have " + count + " elements of " + this.name + why);
	}

	@Override
	public String toString() {
		return this.name;
	}

}
