package io.cudapool;

import java.nio.file.Path;

import io.cudapool.engine.sharing.PoolOffer;

/**
 * Offers a pool at a Unix socket to the other processes of this user, any number of them,
 * until it is closed. It is an owner of the pool meanwhile. Safe for use from any thread.
 *
 * @see DriverMemoryPool#share
 */
public final class PoolServer implements AutoCloseable {

	private final PoolOffer offer;

	PoolServer(PoolOffer offer) {
		this.offer = offer;
	}

	public Path socket() {
		return this.offer.socket;
	}

	/**
	 * How many importers still have the pool or one of its buffers open; 0 once this is
	 * closed. An importer whose process ends is no longer counted.
	 */
	public int importers() {
		return this.offer.importers();
	}

	/**
	 * Stops sharing and removes the socket. Importers keep the buffers that they have,
	 * but can import no more. Closing again does nothing.
	 */
	@Override
	public void close() {
		this.offer.close();
	}

	@Override
	public String toString() {
		return this.offer.toString();
	}

}
