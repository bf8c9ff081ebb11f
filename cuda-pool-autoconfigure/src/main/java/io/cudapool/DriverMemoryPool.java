package io.cudapool;

import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.Device;
import io.cudapool.engine.base.Checks;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.sharing.DriverPool;
import io.cudapool.engine.sharing.DriverPool.Origin;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.SharingException;
import io.cudapool.heap.DriverPlacement;

/**
 * An owner of one of the driver's stream-ordered pools, the only kind that other
 * processes can import. Safe for use from any thread.
 * <p>
 * The {@link DevicePool} that the factories take supplies the device, its context and its
 * streams. The memory does not count against that pool's limit, except with
 * {@link #behind}.
 * <p>
 * A pool that was created or imported is destroyed once its last owner and its last
 * buffer are closed, or else with the {@link CudaPools}. Any other never is.
 */
public final class DriverMemoryPool implements AutoCloseable {

	private final DriverPool pool;

	private final DevicePool owner;

	private final Device device;

	private final AtomicBoolean closed = new AtomicBoolean();

	/** Takes over one hold. */
	private DriverMemoryPool(DevicePool owner, DriverPool pool) {
		this.owner = owner;
		this.pool = pool;
		this.device = owner.engine();
	}

	/** Creates a pool, with the driver's release threshold of 0. */
	public static DriverMemoryPool create(DevicePool device) {
		return new DriverMemoryPool(device,
				device.engine().driverPools.open(Origin.OWNED, (driver) -> driver.createPool(device.id(), false)));
	}

	/** Creates a pool that other processes can import. Needs Linux. */
	public static DriverMemoryPool createShareable(DevicePool device) {
		return new DriverMemoryPool(device,
				device.engine().driverPools.open(Origin.SHAREABLE, (driver) -> driver.createPool(device.id(), true)));
	}

	/** The device's default pool, which the whole process shares. */
	public static DriverMemoryPool defaultPool(DevicePool device) {
		return new DriverMemoryPool(device,
				device.engine().driverPools.open(Origin.DEFAULT, (driver) -> driver.defaultPool(device.id())));
	}

	/**
	 * Wraps a {@code CUmemoryPool} of that device, which its owner destroys only after
	 * the wrapper and its buffers are closed.
	 */
	public static DriverMemoryPool borrow(DevicePool device, long handle) {
		if (handle == 0) {
			throw new IllegalArgumentException("The pool's handle is null. Use defaultPool for the default one.");
		}
		return new DriverMemoryPool(device, device.engine().driverPools.open(Origin.BORROWED, (driver) -> handle));
	}

	/**
	 * The driver's pool behind {@code allocator: driver}, through which the device pool's
	 * ordinary buffers are exported. Allocating, trimming and the release threshold go
	 * through the device pool, so its limit and stats hold.
	 */
	public static DriverMemoryPool behind(DevicePool device) {
		if (!(device.engine().heap.placement() instanceof DriverPlacement placement)) {
			throw new IllegalArgumentException("Device " + device.id() + " uses the " + device.allocator()
					+ " allocator, which has no pool of the driver. Set cuda.pool.allocator to driver.");
		}
		return new DriverMemoryPool(device, device.engine().driverPools.behind(placement));
	}

	/**
	 * Imports the pool that another process of this user {@linkplain #share shares}.
	 * @param device the same GPU as the exporter's
	 * @param timeout how long to wait for its answer; it must be listening already
	 * @throws SharingException if the exporter is absent, silent or on another GPU
	 */
	public static DriverMemoryPool importPool(DevicePool device, Path socket, Duration timeout) {
		return new DriverMemoryPool(device, device.engine().driverPools.importPool(socket, timeout));
	}

	/** Imports a pool from its handle, which stays the caller's to close. */
	public static DriverMemoryPool importPool(DevicePool device, ExportedPool exported) {
		return new DriverMemoryPool(device, device.engine().driverPools.importPool(exported.descriptor));
	}

	/** Another owner of the same pool, to be closed on its own. */
	public DriverMemoryPool retain() {
		return whileOpen(() -> new DriverMemoryPool(this.owner, this.pool.hold()));
	}

	/** The device pool that supplies the context and the streams. */
	public DevicePool pool() {
		return this.owner;
	}

	/** The {@code CUmemoryPool}, for your own CUDA calls while this owner is open. */
	public long handle() {
		return whileOpen(() -> this.pool.handle);
	}

	public boolean isClosed() {
		return this.closed.get() || this.device.lifecycle.isClosed();
	}

	/**
	 * The reserved bytes above which the driver gives memory back when the host waits.
	 */
	public long releaseThresholdBytes() {
		long bytes = isHeap() ? whileOpen(this.device.trimmer::releaseThreshold)
				: attribute(Cuda.POOL_RELEASE_THRESHOLD);
		return (bytes < 0) ? Long.MAX_VALUE : bytes;
	}

	/** Sets the release threshold. It is no cap; {@code Long.MAX_VALUE} keeps all. */
	public void setReleaseThreshold(long bytes) {
		requireSize(bytes);
		if (isHeap()) {
			whileOpen(() -> pool().setReleaseThreshold(MemorySize.ofBytes(bytes)));
		}
		else {
			run((driver) -> driver.setPoolAttribute(this.pool.handle, Cuda.POOL_RELEASE_THRESHOLD, bytes));
		}
	}

	public long usedBytes() {
		return attribute(Cuda.POOL_USED_BYTES);
	}

	public long reservedBytes() {
		return attribute(Cuda.POOL_RESERVED_BYTES);
	}

	/**
	 * Gives free memory back while at least this much stays reserved. What was freed on a
	 * stream counts as free only once the host has waited for that stream.
	 */
	public void trim(long bytesToKeep) {
		requireSize(bytesToKeep);
		if (isHeap()) {
			whileOpen(() -> pool().trim(bytesToKeep));
		}
		else {
			run((driver) -> driver.trimPool(this.pool.handle, bytesToKeep));
		}
	}

	/** What a device may do with the pool's memory. */
	public PeerAccess access(int peer) {
		requireDevice(peer);
		return whileOpen(() -> PeerAccess.of(this.pool.access(peer)));
	}

	/** Sets what another device may do with the pool's memory, open buffers included. */
	public void setAccess(int peer, PeerAccess access) {
		requireDevice(peer);
		if (isHeap()) {
			throw new IllegalStateException("Access to a device pool is fixed at start-up. Set cuda.pool.peer-access.");
		}
		if (peer == this.device.id() && access != PeerAccess.READ_WRITE) {
			throw new IllegalArgumentException(
					"Device " + peer + " holds the pool, so it always has full access. Name another device.");
		}
		if (peer != this.device.id() && access != PeerAccess.NONE
				&& !this.device.calls.canAccessPeer(peer, this.device.id())) {
			throw new IllegalArgumentException(
					"Device " + peer + " has no link to device " + this.device.id() + ". Copy the memory instead.");
		}
		run((driver) -> driver.setPoolAccess(this.pool.handle, peer, access.flags()));
	}

	/**
	 * Allocates in a stream's order. Closing the buffer waits for the work that is queued
	 * on it and then frees it; {@link #free} does not wait.
	 * @throws CudaOutOfMemoryException when the device is full
	 * @throws IllegalStateException if the pool was imported
	 */
	public DeviceBuffer allocate(CudaStream stream, long bytes) {
		if (!this.closed.get()) {
			this.device.refusals.requireUsable(this.device.tenants.anonymous);
		}
		return whileOpen(() -> {
			if (this.pool.origin == Origin.IMPORTED) {
				throw new IllegalStateException(
						"An imported pool cannot allocate. Allocate in the exporter, and use importBuffer here.");
			}
			Checks.requireNotNegative(bytes);
			requireUsable(stream);
			return (isHeap() || bytes == 0) ? pool().allocate(stream, bytes) : allocateFromDriver(stream, bytes);
		});
	}

	private DeviceBuffer allocateFromDriver(CudaStream stream, long bytes) {
		long total = this.owner.device().totalBytes();
		if (bytes > total) {
			throw shortOf(Reason.TOO_LARGE, bytes, "has only " + MemorySize.format(total) + ". Ask for less.");
		}
		try (StreamWork work = new StreamWork(stream.state)) {
			work.requireNoCapture("allocate");
			return watched(stream, this.pool.allocate(work, bytes));
		}
		catch (CudaDriverException ex) {
			if (ex.code() != Cuda.ERROR_OUT_OF_MEMORY) {
				this.device.refusals.countError(this.device.tenants.anonymous, ex);
				throw ex;
			}
			throw shortOf(Reason.OTHER_PROCESS, bytes, "is full. Close buffers, or lower cuda.pool.limit.");
		}
	}

	/**
	 * Closes a buffer of this pool without waiting: it is freed in a stream's order,
	 * after all the work that is queued on it. An imported buffer still waits, because
	 * its exporter may free it next. Does nothing for a closed buffer.
	 */
	public void free(CudaStream stream, DeviceBuffer buffer) {
		requireOwnStream(stream);
		if (buffer.span().has(Span.VIEW)) {
			throw new IllegalArgumentException(
					"A slice or a view cannot be freed. Pass the buffer that was allocated.");
		}
		if (buffer.isClosed() || buffer.sizeBytes() == 0) {
			buffer.close();
			return;
		}
		this.pool.freeOn(stream.state, buffer.span());
	}

	/** A shareable handle. Only {@link #share} gets it into another Java process. */
	public ExportedPool exportPool() {
		return whileOpen(() -> new ExportedPool(this.device.driverPools.exportPool(this.pool)));
	}

	/**
	 * Offers the pool at a Unix socket that only this user can open. An importer can
	 * reach all of its memory. A socket that an ended process left there is replaced.
	 * @throws SharingException if the path is taken or cannot be used
	 */
	public PoolServer share(Path socket) {
		return whileOpen(() -> new PoolServer(this.device.driverPools.share(this.pool, socket)));
	}

	/**
	 * Names a buffer of this pool, or a slice of one, for importers. Waits for the work
	 * that is queued on it. Keep it open until every importer has closed it.
	 */
	public ExportedBuffer exportBuffer(DeviceMemory memory) {
		return whileOpen(() -> new ExportedBuffer(
				this.device.driverPools.exportBuffer(this.pool, memory.asBuffer().span()).toBytes()));
	}

	/**
	 * Opens an exporter's buffer: the same memory, not a copy. Nothing orders work
	 * between the processes. Close it before the exporter does.
	 * @throws SharingException if it is from another pool, or the exporter has gone
	 */
	public DeviceBuffer importBuffer(CudaStream stream, ExportedBuffer exported) {
		return whileOpen(() -> {
			requireUsable(stream);
			return watched(stream, this.device.driverPools.importBuffer(this.pool, stream.state, exported.name()));
		});
	}

	/**
	 * Gives up this owner's share. Open buffers stay valid. Closing again does nothing.
	 */
	@Override
	public void close() {
		if (this.closed.compareAndSet(false, true)) {
			this.pool.release();
		}
	}

	private DeviceBuffer watched(CudaStream stream, Span span) {
		DeviceBuffer buffer = new DeviceBuffer(stream, span);
		this.device.leaks.consider(span, "driver-pool", buffer, null, null);
		return buffer;
	}

	private boolean isHeap() {
		return this.pool.origin == Origin.HEAP;
	}

	private long attribute(int attribute) {
		return call((driver) -> driver.poolAttribute(this.pool.handle, attribute));
	}

	private void run(Consumer<DriverCalls> action) {
		call((driver) -> {
			action.accept(driver);
			return true;
		});
	}

	private <T> T call(Function<DriverCalls, T> action) {
		return whileOpen(() -> this.device.lifecycle.context.call(action));
	}

	private <T> T whileOpen(Supplier<T> action) {
		if (this.closed.get()) {
			throw this.pool.closed();
		}
		this.device.lifecycle.requireSound();
		this.pool.hold();
		try {
			return action.get();
		}
		finally {
			this.pool.release();
		}
	}

	private void requireUsable(CudaStream stream) {
		requireOwnStream(stream);
		this.device.lifecycle.requireUsable();
		stream.state.requireOpen();
	}

	private void requireOwnStream(CudaStream stream) {
		if (stream.device != this.device) {
			throw new IllegalArgumentException(
					stream + " is not a stream of this pool's device " + this.device.id() + ". Use one of pool().");
		}
	}

	private void requireDevice(int id) {
		if (id < 0 || id >= this.device.calls.devices().size()) {
			throw new IllegalArgumentException("There is no device " + id + ". Name a visible device by its ordinal.");
		}
	}

	private static void requireSize(long bytes) {
		if (bytes < 0) {
			throw new IllegalArgumentException("A pool cannot keep " + bytes + " bytes. Pass 0 or more.");
		}
	}

	private CudaOutOfMemoryException shortOf(Reason reason, long bytes, String why) {
		return new CudaOutOfMemoryException(reason, bytes, "Cannot allocate " + MemorySize.format(bytes)
				+ " from the driver's pool: device " + this.device.id() + " " + why);
	}

	@Override
	public String toString() {
		String state;
		try {
			state = "used=" + MemorySize.format(usedBytes()) + ", reserved=" + MemorySize.format(reservedBytes());
		}
		catch (CudaPoolException | IllegalStateException ex) {
			state = isClosed() ? "closed" : "no figures";
		}
		return "DriverMemoryPool[device=" + this.device.id() + ", " + this.pool.origin + ", handle=0x"
				+ Long.toHexString(this.pool.handle) + ", " + state + "]";
	}

}
