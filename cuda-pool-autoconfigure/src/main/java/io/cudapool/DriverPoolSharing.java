package io.cudapool;

import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;

import io.cudapool.DriverPool.Origin;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.ipc.DescriptorClient;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.SharingException;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Exports and imports the driver's pools and their buffers. All that can be checked is
 * checked here, since the driver trusts what it is given. The caller holds the pool.
 */
final class DriverPoolSharing {

	private DriverPoolSharing() {
	}

	static ExportedPool exportPool(DriverPool pool) {
		requireShareable(pool);
		return pool.device.context
			.call((driver) -> new ExportedPool(pool.device, pool.identity, pool.exportDescriptor(driver)));
	}

	static PoolServer share(DriverPool pool, Path socket) {
		requireShareable(pool);
		pool.device.context.enter();
		try {
			return PoolServer.start(pool, socket);
		}
		finally {
			pool.device.context.exit();
		}
	}

	static DriverPool importPool(Device device, Path socket, Duration timeout) {
		if (timeout.isNegative()) {
			throw new IllegalArgumentException("Cannot wait for " + timeout + ". Pass a timeout of 0 or more.");
		}
		device.requireSound();
		DescriptorClient exporter = DescriptorClient.connect(PoolServer.socketsOf(device), socket, PoolIdentity.BYTES,
				Background.nanos(timeout));
		try {
			PoolIdentity identity = PoolIdentity.read(PoolIdentity.open(exporter.message(), 0, "a shared pool"));
			return importPool(device, identity, exporter.descriptor(), exporter);
		}
		catch (RuntimeException ex) {
			exporter.close();
			throw ex;
		}
	}

	static DriverPool importPool(Device device, PoolIdentity identity, int descriptor,
			@Nullable DescriptorClient exporter) {
		identity.requireOn(device);
		DriverPool pool = null;
		try {
			pool = DriverPool.open(device, Origin.IMPORTED, identity, exporter,
					(driver) -> driver.importPool(descriptor));
			// An imported pool does not inherit the exporter's access settings.
			if (pool.access(device.id()) != PeerAccess.READ_WRITE) {
				long handle = pool.handle;
				device.context.run((driver) -> driver.setPoolAccess(handle, device.id(), Cuda.ACCESS_READ_WRITE));
			}
			return pool;
		}
		catch (CudaDriverException ex) {
			if (pool != null) {
				pool.release();
			}
			throw DriverPool.refusal(ex,
					"Cannot import the pool. Check that its exporter is another, running process.");
		}
	}

	static ExportedBuffer exportBuffer(DriverPool pool, DeviceBuffer buffer) {
		requireShareable(pool);
		return Internals.whileOpen(buffer, (pendingWork) -> {
			long allocation = (buffer.sizeBytes() > 0) ? pool.startOf(buffer) : buffer.address;
			byte[] data = new byte[ExportedBuffer.DRIVER_BYTES];
			if (buffer.sizeBytes() > 0) {
				// The importer has no way to wait for the allocation, or for the
				// contents.
				Fence.await(pendingWork.get());
				data = pool.device.context.call((driver) -> {
					// The driver exports no pointer of a pool that it has never exported.
					driver.closeDescriptor(pool.exportDescriptor(driver));
					return driver.exportPointer(allocation);
				});
			}
			return ExportedBuffer.of(new ExportedBuffer.Fields(pool.identity, allocation, buffer.address - allocation,
					buffer.sizeBytes(), buffer.isReadOnly(), ByteBuffer.wrap(data)));
		});
	}

	static DeviceBuffer importBuffer(DriverPool pool, CudaStream stream, ExportedBuffer exported) {
		if (pool.origin != Origin.IMPORTED) {
			throw new IllegalStateException("Only an imported pool can import buffers. Get one from importPool.");
		}
		ExportedBuffer.Fields fields = exported.fields();
		fields.identity().requireOn(pool.device);
		if (!fields.identity().equals(pool.identity)) {
			throw new SharingException("The buffer was exported from another pool than this one was imported from."
					+ " If the exporter has restarted, import its pool anew.");
		}
		DeviceBuffer buffer = (fields.size() > 0) ? pool.importBuffer(stream, fields)
				: stream.pool().allocate(stream, 0);
		return fields.readOnly() ? new DeviceBuffer(stream, buffer.block, fields.size(), DeviceBuffer.READ_ONLY)
				: buffer;
	}

	/** Of a borrowed pool, only the driver knows. */
	private static void requireShareable(DriverPool pool) {
		if (pool.origin == Origin.HEAP && !pool.device.setup.settings.shareable()) {
			throw new IllegalStateException("The pool is not shareable. Set cuda.pool.shareable to true.");
		}
		if (pool.origin == Origin.OWNED || pool.origin == Origin.DEFAULT || pool.origin == Origin.IMPORTED) {
			throw new IllegalStateException("This " + pool.origin
					+ " pool is not shareable. Export from one that DriverMemoryPool.createShareable made.");
		}
	}

}
