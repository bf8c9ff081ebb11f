package io.cudapool.guest;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.LongConsumer;

/**
 * One cache line in which the bridge leaves libtorch's frees for its next call into Java.
 * Amid a model's work a call costs more than the free itself.
 * <p>
 * The first word is set while frees are wanted at once. Each of the others is an address
 * or 0. The bridge fills a word and then reads the first, and Java sets the first and
 * then collects, so one of them sees the other. Only the holder of the lock empties a
 * word.
 */
final class FreeMailbox {

	/** As in {@code torch.cpp}. */
	private static final int BYTES = 64;

	private static final VarHandle WORD = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());

	final ByteBuffer words = ByteBuffer.allocateDirect(2 * BYTES).alignedSlice(BYTES);

	/** Taken before any lock of the pools. */
	private final ReentrantLock lock = new ReentrantLock();

	private final LongConsumer free;

	FreeMailbox(LongConsumer free) {
		this.free = free;
	}

	void setPrompt(boolean prompt) {
		WORD.setVolatile(this.words, 0, prompt ? 1L : 0L);
	}

	/**
	 * Frees all that was left so far.
	 * @param wait whether to wait for another thread that is collecting; not with a lock
	 * of the pools held
	 */
	void collect(boolean wait) {
		if (wait) {
			this.lock.lock();
		}
		else if (!this.lock.tryLock()) {
			return;
		}
		try {
			for (int offset = Long.BYTES; offset < BYTES; offset += Long.BYTES) {
				long address = (long) WORD.getVolatile(this.words, offset);
				if (address != 0) {
					WORD.setRelease(this.words, offset, 0L);
					this.free.accept(address);
				}
			}
		}
		finally {
			this.lock.unlock();
		}
	}

}
