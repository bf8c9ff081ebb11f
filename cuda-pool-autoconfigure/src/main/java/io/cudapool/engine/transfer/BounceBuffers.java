package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;
import java.util.Queue;
import java.util.concurrent.ArrayBlockingQueue;

import io.cudapool.error.Internal;

/**
 * A few direct buffers that carry Java arrays to and from the driver when no pinned
 * memory does.
 */
@Internal
public final class BounceBuffers {

	private static final int SIZE = 256 << 10;

	private final Queue<ByteBuffer> spare = new ArrayBlockingQueue<>(64);

	ByteBuffer take() {
		ByteBuffer buffer = this.spare.poll();
		return (buffer != null) ? buffer : ByteBuffer.allocateDirect(SIZE);
	}

	void giveBack(ByteBuffer buffer) {
		this.spare.offer(buffer);
	}

}
