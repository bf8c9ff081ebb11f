package io.cudapool.engine.sharing;

import java.util.concurrent.locks.ReentrantLock;
import java.util.function.IntFunction;

import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.error.Internal;

/**
 * A pool's file descriptor, which stays open while it is used.
 */
@Internal
public final class PoolDescriptor {

	final PoolIdentity identity;

	private final Lifecycle device;

	private final DriverCalls calls;

	private final int descriptor;

	private final Runnable closer = this::close;

	private final ReentrantLock lock = new ReentrantLock();

	private boolean closed;

	/** Called inside a driver call, so that the device's shutdown cannot miss it. */
	PoolDescriptor(DriverPool pool, DriverCalls calls) {
		this.device = pool.device;
		this.identity = pool.identity;
		this.calls = calls;
		this.descriptor = pool.exportDescriptor(calls);
		this.device.closers.add(this.closer, Closers.Phase.SHARES);
	}

	public <T> T whileOpen(IntFunction<T> action) {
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

	public void close() {
		this.lock.lock();
		try {
			if (!this.closed) {
				this.closed = true;
				this.device.closers.remove(this.closer);
				this.calls.closeDescriptor(this.descriptor);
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
