package io.cudapool.engine.sharing;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.ipc.DescriptorClient;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.Disposer;
import io.cudapool.engine.memory.Lease;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.error.SharingException;
import io.cudapool.heap.Heap;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * One pool of the driver, behind all the {@code DriverMemoryPool}s that own it.
 * <p>
 * Each owner, server, open buffer and running call has a <i>hold</i>. The pool is
 * destroyed when the last hold goes, so no buffer outlives it. It is also one of its
 * device's closers, which frees whatever is left at shutdown.
 * <p>
 * Invariant: the pool is among the closers, and an address is in {@link #live}, from
 * within the driver call that makes it to within the one that frees it. Shutdown waits
 * for such calls, so it frees everything once.
 * <p>
 * {@link #importLock} is never taken inside a driver call.
 */
@Internal
public final class DriverPool implements Runnable {

	final Lifecycle device;

	private final Heap heap;

	private final Releases releases;

	public final long handle;

	public final Origin origin;

	final PoolIdentity identity;

	/** The connection to the exporter, if the pool came through a socket. */
	private final @Nullable DescriptorClient exporter;

	private final AtomicInteger holds = new AtomicInteger(1);

	/** The allocations by address, with the number of buffers on each. */
	private final Map<Long, Integer> live = new ConcurrentHashMap<>();

	/** An allocation is imported once: its address here, by its address there. */
	private final Map<Long, Long> imports = new ConcurrentHashMap<>();

	private final ReentrantLock importLock = new ReentrantLock();

	/**
	 * A stream for synchronous frees and nothing else, so that waiting for it is short.
	 * After {@code cuMemFree} the pool's figures would not be up to date.
	 */
	private final long freeing;

	DriverPool(Lifecycle device, Heap heap, Releases releases, long handle, long freeing, Origin origin,
			PoolIdentity identity, @Nullable DescriptorClient exporter) {
		this.device = device;
		this.heap = heap;
		this.releases = releases;
		this.handle = handle;
		this.freeing = freeing;
		this.origin = origin;
		this.identity = identity;
		this.exporter = exporter;
	}

	public DriverPool hold() {
		if (this.holds.getAndUpdate((count) -> (count > 0) ? count + 1 : 0) == 0) {
			throw closed();
		}
		return this;
	}

	/** Whether anything holds it besides its first hold. */
	boolean isShared() {
		return this.holds.get() > 1;
	}

	public void release() {
		if (this.holds.decrementAndGet() == 0) {
			this.device.unlessBroken(this);
		}
	}

	/** Frees what is left, and destroys the pool if it is ours. */
	@Override
	public void run() {
		try {
			this.device.context.run((driver) -> {
				if (this.device.closers.contains(this)) {
					List.copyOf(this.live.keySet()).forEach((address) -> freeNow(driver, address));
					if (this.origin.owned) {
						driver.destroyPool(this.handle);
					}
					this.device.closers.remove(this);
					driver.destroyStream(this.freeing);
				}
			});
		}
		finally {
			if (this.exporter != null) {
				this.exporter.close();
			}
		}
	}

	/** Frees memory that no queued work uses. */
	private void freeNow(DriverCalls driver, long address) {
		queueFree(driver, address, this.freeing);
		driver.synchronizeStream(this.freeing);
	}

	private void queueFree(DriverCalls driver, long address, long stream) {
		// Unlisted first, because the driver hands the address out again at once.
		this.live.remove(address);
		try {
			driver.freeAsync(address, stream);
		}
		catch (RuntimeException | Error ex) {
			this.live.put(address, 0);
			throw ex;
		}
	}

	public Span allocate(StreamWork work, long bytes) {
		long address = this.device.context.call((driver) -> {
			long allocated = driver.allocateFromPool(this.handle, bytes, work.handle());
			this.live.put(allocated, 1);
			return allocated;
		});
		return adopt(work.stream, address, 0, bytes);
	}

	Span importBuffer(DeviceStream stream, BufferName fields) {
		if (this.exporter != null && this.exporter.isPeerGone()) {
			throw new SharingException("Cannot import the buffer: the exporter has gone, or has closed its PoolServer."
					+ " Close this pool, and import it anew once the exporter shares again.");
		}
		this.importLock.lock();
		try {
			Long known = this.imports.get(fields.allocation());
			long address = this.device.context.call((driver) -> {
				long imported = (known != null) ? known : importPointer(driver, fields);
				this.live.merge(imported, 1, Integer::sum);
				return imported;
			});
			this.imports.put(fields.allocation(), address);
			return adopt(stream, address, fields.offset(), fields.size());
		}
		finally {
			this.importLock.unlock();
		}
	}

	private long importPointer(DriverCalls driver, BufferName fields) {
		byte[] data = new byte[BufferName.DRIVER_BYTES];
		fields.driverData().get(0, data);
		try {
			return driver.importPointer(this.handle, data);
		}
		catch (CudaDriverException ex) {
			throw refusal(ex, "Cannot import the buffer. Keep it open in the exporter until the importers close it.");
		}
	}

	int exportDescriptor(DriverCalls driver) {
		try {
			return driver.exportPool(this.handle);
		}
		catch (CudaDriverException ex) {
			throw refusal(ex, "Cannot export the pool. It must have been created for POSIX file descriptors.");
		}
	}

	/** A sticky error stays as it is, so that it marks the device as failed. */
	static RuntimeException refusal(CudaDriverException ex, String message) {
		return ex.isSticky() ? ex : new SharingException(message + " " + ex.getMessage(), ex);
	}

	private Span adopt(DeviceStream stream, long address, long offset, long bytes) {
		hold();
		return this.releases.adopt(stream, address + offset, bytes, new Allocation(address),
				(peer) -> access(peer) != Cuda.ACCESS_NONE);
	}

	/** A device's {@code Cuda.ACCESS_*} flags. */
	public int access(int peer) {
		return this.device.context.call((driver) -> driver.poolAccess(this.handle, peer));
	}

	/** Closes a buffer that is not empty, to be freed in a stream's order. */
	public void freeOn(DeviceStream stream, Span buffer) {
		try (StreamWork work = new StreamWork(stream)) {
			work.requireNoCapture("free");
			work.use(buffer);
			Allocation allocation = allocationOf(buffer);
			if (allocation != null) {
				// A graph may put the free off until a borrowed stream is gone.
				allocation.freeOn = (stream.guard == null || buffer.block().references() == 1) ? stream : null;

			}
			buffer.close();
		}
	}

	/** The allocation of a pinned buffer that is not empty; null if it is the heap's. */
	private @Nullable Allocation allocationOf(Span buffer) {
		Lease lease = Lease.of(buffer.block());
		Disposer disposer = (lease != null) ? lease.disposer : null;
		if (buffer.home().device == this.device) {
			// By handle, since a default or borrowed pool may be wrapped more than once.
			if (disposer instanceof Allocation allocation && allocation.pool().handle == this.handle) {
				return allocation;
			}
			if (this.origin == Origin.HEAP
					&& (disposer == null || this.releases.isCutFromReservation(buffer.block()))) {
				return null;
			}
		}
		throw new IllegalArgumentException(buffer + " is not from this pool. Use the pool that allocated it.");
	}

	/** Where the driver's allocation around a pinned buffer that is not empty starts. */
	long startOf(Span buffer) {
		long address = buffer.block().address();
		if (allocationOf(buffer) != null || !this.releases.isCutFromReservation(buffer.block())) {
			return address;
		}
		long[] found = { address };
		this.heap
			.forEachBlock((block, start, end) -> found[0] = (start <= address && address < end) ? start : found[0]);
		return found[0];
	}

	public IllegalStateException closed() {
		return new IllegalStateException("This DriverMemoryPool is closed. Use retain() to get an owner of your own.");
	}

	/** Frees one buffer's memory. */
	final class Allocation implements Disposer {

		private final long address;

		/** The stream to free on, instead of waiting. */
		private volatile @Nullable DeviceStream freeOn;

		// How far the disposal has come, since it is repeated after a failure.

		private boolean uncounted;

		private boolean freed;

		private boolean released;

		private Allocation(long address) {
			this.address = address;
		}

		private DriverPool pool() {
			return DriverPool.this;
		}

		@Override
		public boolean isRepeatable() {
			return true;
		}

		@Override
		public void dispose(@Nullable Fence pending) {
			if (this.released) {
				return;
			}
			if (DriverPool.this.origin == Origin.IMPORTED) {
				Fence.outlast(pending);
				dropImport();
			}
			else if (!this.freed && !freeOnStream(pending)) {
				Fence.outlast(pending);
				free();
			}
			this.released = true;
			release();
		}

		private boolean freeOnStream(@Nullable Fence pending) {
			DeviceStream stream = this.freeOn;
			// A borrowed stream may be gone before a second try.
			this.freeOn = null;
			if (stream == null) {
				return false;
			}
			StreamWork work;
			try {
				work = new StreamWork(stream);
			}
			catch (IllegalStateException ex) {
				// A pin put the free off, and the stream has closed or begun a capture.
				return false;
			}
			try (work) {
				if (stream.captureInProgress() != null) {
					return false;
				}
				Fence.orderBefore(pending, stream.timeline);
				work.run((driver) -> freeOnce(driver, work.handle()));
				return true;
			}
		}

		private void free() {
			DriverPool.this.device.context.run((driver) -> {
				freeOnce(driver, DriverPool.this.freeing);
				driver.synchronizeStream(DriverPool.this.freeing);
			});
		}

		private void freeOnce(DriverCalls driver, long stream) {
			if (!this.freed) {
				queueFree(driver, this.address, stream);
				this.freed = true;
			}
		}

		private void dropImport() {
			DriverPool.this.importLock.lock();
			try {
				if (!this.uncounted) {
					DriverPool.this.live.computeIfPresent(this.address, (key, count) -> count - 1);
					this.uncounted = true;
				}
				Integer left = DriverPool.this.live.get(this.address);
				if (left != null && left == 0) {
					DriverPool.this.imports.values().remove(this.address);
					free();
				}
			}
			finally {
				DriverPool.this.importLock.unlock();
			}
		}

	}

	public enum Origin {

		OWNED(true), SHAREABLE(true), IMPORTED(true), DEFAULT(false), BORROWED(false),

		/** The pool behind {@code allocator: driver}, which its heap destroys. */
		HEAP(false);

		private final boolean owned;

		Origin(boolean owned) {
			this.owned = owned;
		}

		@Override
		public String toString() {
			return (this == HEAP) ? "behind a DevicePool" : name().toLowerCase(Locale.ROOT);
		}

	}

}
