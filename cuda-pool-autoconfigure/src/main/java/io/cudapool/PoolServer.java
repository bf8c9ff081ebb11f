package io.cudapool;

import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicBoolean;

import io.cudapool.driver.ipc.DescriptorServer;
import io.cudapool.driver.ipc.DescriptorSockets;

/**
 * Offers a pool at a Unix socket to the other processes of this user, any number of them,
 * until it is closed. It is an owner of the pool meanwhile. Safe for use from any thread.
 *
 * @see DriverMemoryPool#share
 */
public final class PoolServer implements AutoCloseable {

	private final DriverPool pool;

	private final Path socket;

	private final int descriptor;

	private final DescriptorServer server;

	private final Runnable closer = new Closer(this);

	private final AtomicBoolean closed = new AtomicBoolean();

	private PoolServer(DriverPool pool, Path socket, int descriptor) {
		this.pool = pool;
		this.socket = socket;
		this.descriptor = descriptor;
		this.server = DescriptorServer.start(socketsOf(pool.device), socket, descriptor,
				pool.identity.seal(new byte[0]));
	}

	/** The caller holds the pool, and keeps the device from shutting down. */
	static PoolServer start(DriverPool pool, Path socket) {
		int descriptor = pool.device.context.call(pool::exportDescriptor);
		try {
			PoolServer started = new PoolServer(pool, socket, descriptor);
			pool.hold();
			pool.device.closers.add(started.closer);
			return started;
		}
		catch (RuntimeException ex) {
			pool.device.shared.calls.closeDescriptor(descriptor);
			throw ex;
		}
	}

	static DescriptorSockets socketsOf(Device device) {
		return device.shared.calls.sockets();
	}

	public Path socket() {
		return this.socket;
	}

	/**
	 * How many importers still have the pool or one of its buffers open; 0 once this is
	 * closed. An importer whose process ends is no longer counted.
	 */
	public int importers() {
		return this.server.peers();
	}

	/**
	 * Stops sharing and removes the socket. Importers keep the buffers that they have,
	 * but can import no more. Closing again does nothing.
	 */
	@Override
	public void close() {
		if (this.closed.compareAndSet(false, true)) {
			this.pool.device.closers.remove(this.closer);
			this.server.close();
			try {
				this.pool.device.shared.calls.closeDescriptor(this.descriptor);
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

	/** A server among its device's closers. */
	record Closer(PoolServer server) implements Runnable {

		@Override
		public void run() {
			this.server.close();
		}

	}

}
