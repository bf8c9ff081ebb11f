package io.cudapool;

import java.lang.ref.Reference;
import java.nio.Buffer;
import java.nio.ByteBuffer;

import io.cudapool.engine.transfer.HostData;
import io.cudapool.engine.transfer.PinnedMemory;

/**
 * Page-locked host memory, which any device copies to and from at full speed without
 * blocking the caller: see {@link DeviceBuffer#copyFrom(PinnedBuffer)}. It may be larger
 * than 2 GiB, and is safe for use from any thread.
 * <p>
 * Reads wait for the queued copies into the buffer, and writes for all its queued copies.
 * A closed buffer is not reused before its copies have ended.
 */
public final class PinnedBuffer implements AutoCloseable {

	final PinnedMemory memory;

	PinnedBuffer(PinnedMemory memory) {
		this.memory = memory;
	}

	/** The host address, or 0 when it is empty. Your own copies are not tracked. */
	public long address() {
		this.memory.requireOpen();
		return this.memory.address();
	}

	public long sizeBytes() {
		return this.memory.size();
	}

	public boolean isClosed() {
		return this.memory.isClosed();
	}

	/** Stores the remaining elements of an NIO buffer of any type, and advances it. */
	public PinnedBuffer write(long offset, Buffer source) {
		HostData data = new HostData(source);
		this.memory.write(offset, data.remainingBytes(), data);
		return this;
	}

	public PinnedBuffer write(long offset, byte[] source) {
		return write(offset, ByteBuffer.wrap(source));
	}

	/** Fills the remaining elements of an NIO buffer of any type, and advances it. */
	public void read(long offset, Buffer target) {
		HostData data = new HostData(target);
		data.requireWritable();
		this.memory.read(offset, data.remainingBytes(), data);
	}

	public void read(long offset, byte[] target) {
		read(offset, ByteBuffer.wrap(target));
	}

	public byte[] toByteArray() {
		byte[] bytes = new byte[HostData.arrayLength(sizeBytes())];
		read(0, bytes);
		return bytes;
	}

	/**
	 * Waits for the queued copies, and answers a zero-copy view in native byte order.
	 * Nothing checks the view: using it during a later copy corrupts data, and using it
	 * after {@link #close} can crash the JVM.
	 */
	public ByteBuffer unsafeWindow(long offset, int bytes) {
		return this.memory.unsafeWindow(offset, bytes);
	}

	/** Blocks until the copies that are queued so far have ended. */
	public void synchronize() {
		this.memory.synchronize();
	}

	/**
	 * Says that the buffer is meant to stay open, so that it is not suspected of leaking
	 * for its age.
	 */
	public PinnedBuffer markLongLived() {
		this.memory.markLongLived();
		return this;
	}

	/**
	 * Gives the memory back without waiting for its copies. Closing again does nothing.
	 */
	@Override
	public void close() {
		try {
			this.memory.close();
		}
		finally {
			// Or the leak detector could see it collected before it is closed.
			Reference.reachabilityFence(this);
		}
	}

	@Override
	public String toString() {
		return this.memory.toString();
	}

}
