package io.cudapool.engine.sharing;

import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicBoolean;

import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.ipc.DescriptorServer;
import io.cudapool.engine.base.Closers;
import io.cudapool.error.Internal;

/**
 * Offers a pool at a socket, and holds it meanwhile.
 */
@Internal
public final class PoolOffer {

	public final Path socket;

	private final DriverPool pool;

	private final DriverCalls calls;

	private final int descriptor;

	private final DescriptorServer server;

	private final Runnable closer = this::close;

	private final AtomicBoolean closed = new AtomicBoolean();

	/** The caller holds the pool, and keeps the device from shutting down. */
	PoolOffer(DriverPool pool, DriverCalls calls, Path socket) {
		this.pool = pool;
		this.calls = calls;
		this.socket = socket;
		this.descriptor = pool.device.context.call(pool::exportDescriptor);
		try {
			this.server = DescriptorServer.start(calls.sockets(), socket, this.descriptor,
					pool.identity.seal(new byte[0]));
		}
		catch (RuntimeException ex) {
			calls.closeDescriptor(this.descriptor);
			throw ex;
		}
		pool.hold();
		pool.device.closers.add(this.closer, Closers.Phase.SHARES);
	}

	public int importers() {
		return this.server.peers();
	}

	public void close() {
		if (this.closed.compareAndSet(false, true)) {
			this.pool.device.closers.remove(this.closer);
			this.server.close();
			try {
				this.calls.closeDescriptor(this.descriptor);
			}
			finally {
				this.pool.release();
			}
		}
	}

	@Override
	public String toString() {
		return "PoolServer[device=" + this.pool.device.id() + ", socket=" + this.socket
				+ (this.closed.get() ? ", closed" : "") + "]";
	}

}
