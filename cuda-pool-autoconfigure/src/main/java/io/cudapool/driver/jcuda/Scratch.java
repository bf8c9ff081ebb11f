package io.cudapool.driver.jcuda;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

import com.sun.jna.Native;
import com.sun.jna.Pointer;

/**
 * Native memory for the arguments of one call. A fixed set is shared by all threads, so
 * no thread leaves any behind. A call that finds none free, or needs more, gets its own.
 */
final class Scratch implements AutoCloseable {

	static final int SHARED_BYTES = 512;

	static final int SHARED_COUNT = 256;

	private static final int TRIES = 8;

	/** The first bytes say whether it is taken, on a cache line of its user's. */
	private static final int HEADER = Long.BYTES;

	private static final VarHandle TAKEN = MethodHandles.byteBufferViewVarHandle(int[].class, ByteOrder.nativeOrder());

	private static final Scratch[] SHARED = share();

	final long address;

	private final ByteBuffer memory;

	/** What to free on closing; 0 for a shared one. */
	private final long allocation;

	private Scratch(ByteBuffer memory, long allocation) {
		this.memory = memory.order(ByteOrder.nativeOrder());
		this.address = Pointer.nativeValue(Native.getDirectBufferPointer(memory)) + HEADER;
		this.allocation = allocation;
	}

	private static Scratch[] share() {
		ByteBuffer all = ByteBuffer.allocateDirect((SHARED_COUNT + 1) * SHARED_BYTES).alignedSlice(SHARED_BYTES);
		Scratch[] shared = new Scratch[SHARED_COUNT];
		Arrays.setAll(shared, (i) -> new Scratch(all.slice(i * SHARED_BYTES, SHARED_BYTES), 0));
		return shared;
	}

	/** At least that many bytes, aligned for a {@code long} and not cleared. */
	static Scratch take(int bytes) {
		if (bytes <= SHARED_BYTES - HEADER) {
			int first = (int) Thread.currentThread().getId();
			for (int i = 0; i < TRIES; i++) {
				Scratch scratch = SHARED[(first + 31 * i) & (SHARED_COUNT - 1)];
				if (TAKEN.compareAndSet(scratch.memory, 0, 0, 1)) {
					return scratch;
				}
			}
		}
		return allocate(HEADER + bytes);
	}

	private static Scratch allocate(int bytes) {
		long allocation = Native.malloc(bytes);
		if (allocation == 0) {
			throw new OutOfMemoryError("No native memory is left for a driver call's arguments.");
		}
		return new Scratch(new Pointer(allocation).getByteBuffer(0, bytes), allocation);
	}

	void putInt(int offset, int value) {
		this.memory.putInt(HEADER + offset, value);
	}

	void putLong(int offset, long value) {
		this.memory.putLong(HEADER + offset, value);
	}

	int getInt(int offset) {
		return this.memory.getInt(HEADER + offset);
	}

	long getLong(int offset) {
		return this.memory.getLong(HEADER + offset);
	}

	@Override
	public void close() {
		if (this.allocation == 0) {
			TAKEN.setRelease(this.memory, 0, 0);
		}
		else {
			Native.free(this.allocation);
		}
	}

}
