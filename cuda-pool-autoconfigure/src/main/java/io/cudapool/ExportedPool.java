package io.cudapool;

import java.util.concurrent.locks.ReentrantLock;
import java.util.function.IntFunction;

/**
 * A pool's shareable handle, which is a file descriptor. Whoever has it can reach all of
 * the pool's memory. Pools that were imported from it outlive it. Safe for use from any
 * thread.
 *
 * @see DriverMemoryPool#exportPool
 */
public final class ExportedPool implements AutoCloseable {

	final PoolIdentity identity;

	private final Device device;

	private final int descriptor;

	private final Runnable closer = this::close;

	/** Keeps the descriptor open while it is used. */
	private final ReentrantLock lock = new ReentrantLock();

	private boolean closed;

	/** Called inside a driver call, so that the device's shutdown cannot miss it. */
	ExportedPool(Device device, PoolIdentity identity, int descriptor) {
		this.device = device;
		this.identity = identity;
		this.descriptor = descriptor;
		device.closers.add(this.closer);
	}

	/** The descriptor's number, for native code. It stays this object's to close. */
	public int descriptor() {
		return whileOpen((number) -> number);
	}

	<T> T whileOpen(IntFunction<T> action) {
		this.lock.lock();
		try {
			if (this.closed) {
				throw new IllegalStateException("The exported pool's handle is closed. Export the pool again.");
			}
			return action.apply(this.descriptor);
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Closes the descriptor. Closing again does nothing. */
	@Override
	public void close() {
		this.lock.lock();
		try {
			if (!this.closed) {
				this.closed = true;
				this.device.closers.remove(this.closer);
				this.device.shared.calls.closeDescriptor(this.descriptor);
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	@Override
	public String toString() {
		return "ExportedPool[device=" + this.device.id() + ", descriptor=" + this.descriptor + "]";
	}

}
