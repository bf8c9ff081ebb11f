package io.cudapool.engine.sharing;

import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.function.ToLongFunction;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.ipc.DescriptorClient;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.sharing.DriverPool.Origin;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.error.SharingException;
import io.cudapool.heap.DriverPlacement;
import io.cudapool.heap.Heap;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Opens, exports and imports one device's pools of the driver, and their buffers. All
 * that can be checked is checked here, since the driver trusts what it is given. Whoever
 * passes a pool holds it.
 */
@Internal
public final class DriverPools {

	private final Lifecycle device;

	private final DeviceInfo info;

	private final DriverCalls calls;

	private final Heap heap;

	private final Releases releases;

	private final boolean heapIsShareable;

	/** Set under the heap's lock. */
	private volatile @Nullable DriverPool behindHeap;

	public DriverPools(Lifecycle device, DriverCalls calls, Heap heap, Releases releases, boolean heapIsShareable) {
		this.device = device;
		this.info = device.context.device();
		this.calls = calls;
		this.heap = heap;
		this.releases = releases;
		this.heapIsShareable = heapIsShareable;
	}

	/** A pool with one hold. */
	public DriverPool open(Origin origin, ToLongFunction<DriverCalls> handle) {
		return open(origin, PoolIdentity.fresh(this.info), null, handle);
	}

	private DriverPool open(Origin origin, PoolIdentity identity, @Nullable DescriptorClient exporter,
			ToLongFunction<DriverCalls> handle) {
		this.device.requireSound();
		if (!this.info.supportsPools()) {
			throw new UnsupportedOperationException(
					"Device " + this.device.id() + " has no stream-ordered pools. Allocate from its DevicePool.");
		}
		return this.device.context.call((driver) -> {
			long freeing = driver.createStream();
			try {
				DriverPool pool = new DriverPool(this.device, this.heap, this.releases, handle.applyAsLong(driver),
						freeing, origin, identity, exporter);
				this.device.closers.add(pool, switch (origin) {
					case IMPORTED -> Closers.Phase.IMPORTED_POOLS;
					case HEAP -> Closers.Phase.HEAP_POOL;
					default -> Closers.Phase.POOLS;
				});
				return pool;
			}
			catch (RuntimeException ex) {
				driver.destroyStream(freeing);
				throw ex;
			}
		});
	}

	/** The heap's pool, with a new hold. Its first hold stays, and so its identity. */
	public DriverPool behind(DriverPlacement placement) {
		return this.heap.locked(() -> {
			this.device.requireSound();
			DriverPool pool = this.behindHeap;
			if (pool == null) {
				long handle = placement.pool();
				pool = open(Origin.HEAP, (driver) -> handle);
				this.behindHeap = pool;
			}
			return pool.hold();
		});
	}

	/** Whether a user has left the heap's pool open. */
	public boolean isHeapPoolOpen() {
		DriverPool pool = this.behindHeap;
		return pool != null && pool.isShared();
	}

	public PoolDescriptor exportPool(DriverPool pool) {
		requireShareable(pool);
		return this.device.context.call((driver) -> new PoolDescriptor(pool, driver));
	}

	public PoolOffer share(DriverPool pool, Path socket) {
		requireShareable(pool);
		this.device.context.enter();
		try {
			return new PoolOffer(pool, this.calls, socket);
		}
		finally {
			this.device.context.exit();
		}
	}

	public DriverPool importPool(Path socket, Duration timeout) {
		if (timeout.isNegative()) {
			throw new IllegalArgumentException("Cannot wait for " + timeout + ". Pass a timeout of 0 or more.");
		}
		this.device.requireSound();
		DescriptorClient exporter = DescriptorClient.connect(this.calls.sockets(), socket, PoolIdentity.BYTES,
				Background.nanos(timeout));
		try {
			PoolIdentity identity = PoolIdentity.read(PoolIdentity.open(exporter.message(), 0, "a shared pool"));
			return importPool(identity, exporter.descriptor(), exporter);
		}
		catch (RuntimeException ex) {
			exporter.close();
			throw ex;
		}
	}

	public DriverPool importPool(PoolDescriptor exported) {
		return exported.whileOpen((descriptor) -> importPool(exported.identity, descriptor, null));
	}

	private DriverPool importPool(PoolIdentity identity, int descriptor, @Nullable DescriptorClient exporter) {
		identity.requireOn(this.info);
		DriverPool pool = null;
		try {
			pool = open(Origin.IMPORTED, identity, exporter, (driver) -> driver.importPool(descriptor));
			// An imported pool does not inherit the exporter's access settings.
			if (pool.access(this.device.id()) != Cuda.ACCESS_READ_WRITE) {
				long handle = pool.handle;
				this.device.context
					.run((driver) -> driver.setPoolAccess(handle, this.device.id(), Cuda.ACCESS_READ_WRITE));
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

	public BufferName exportBuffer(DriverPool pool, Span buffer) {
		requireShareable(pool);
		return buffer.whileOpen((pendingWork) -> {
			long allocation = (buffer.size() > 0) ? pool.startOf(buffer) : buffer.address();
			byte[] data = new byte[BufferName.DRIVER_BYTES];
			if (buffer.size() > 0) {
				// The importer has no way to wait for the allocation, or for the
				// contents.
				Fence.await(pendingWork.get());
				data = this.device.context.call((driver) -> {
					// The driver exports no pointer of a pool that it has never exported.
					driver.closeDescriptor(pool.exportDescriptor(driver));
					return driver.exportPointer(allocation);
				});
			}
			return new BufferName(pool.identity, allocation, buffer.address() - allocation, buffer.size(),
					buffer.has(Span.READ_ONLY), ByteBuffer.wrap(data));
		});
	}

	public Span importBuffer(DriverPool pool, DeviceStream stream, BufferName name) {
		if (pool.origin != Origin.IMPORTED) {
			throw new IllegalStateException("Only an imported pool can import buffers. Get one from importPool.");
		}
		name.identity().requireOn(this.info);
		if (!name.identity().equals(pool.identity)) {
			throw new SharingException("The buffer was exported from another pool than this one was imported from."
					+ " If the exporter has restarted, import its pool anew.");
		}
		Span span = (name.size() > 0) ? pool.importBuffer(stream, name) : this.releases.adopt(stream, 0, 0, null, null);
		return name.readOnly() ? span.with(Span.READ_ONLY) : span;
	}

	/** Of a borrowed pool, only the driver knows. */
	private void requireShareable(DriverPool pool) {
		if (pool.origin == Origin.HEAP && !this.heapIsShareable) {
			throw new IllegalStateException("The pool is not shareable. Set cuda.pool.shareable to true.");
		}
		if (pool.origin == Origin.OWNED || pool.origin == Origin.DEFAULT || pool.origin == Origin.IMPORTED) {
			throw new IllegalStateException("This " + pool.origin
					+ " pool is not shareable. Export from one that DriverMemoryPool.createShareable made.");
		}
	}

}
