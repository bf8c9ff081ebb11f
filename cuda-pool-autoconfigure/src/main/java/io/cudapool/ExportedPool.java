package io.cudapool;

import io.cudapool.engine.sharing.PoolDescriptor;

/**
 * A pool's shareable handle, which is a file descriptor. Whoever has it can reach all of
 * the pool's memory. Pools that were imported from it outlive it. Safe for use from any
 * thread.
 *
 * @see DriverMemoryPool#exportPool
 */
public final class ExportedPool implements AutoCloseable {

	final PoolDescriptor descriptor;

	ExportedPool(PoolDescriptor descriptor) {
		this.descriptor = descriptor;
	}

	/** The descriptor's number, for native code. It stays this object's to close. */
	public int descriptor() {
		return this.descriptor.whileOpen((number) -> number);
	}

	/** Closes the descriptor. Closing again does nothing. */
	@Override
	public void close() {
		this.descriptor.close();
	}

	@Override
	public String toString() {
		return this.descriptor.toString();
	}

}
