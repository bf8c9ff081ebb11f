package io.cudapool;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.LongAdder;

import io.cudapool.heap.Quota;

/**
 * One tenant's account on one device. Bytes up to its guarantee are its alone; the rest
 * come from the room that all share. The heap's lock guards the charged bytes.
 */
final class Tenant implements Quota, DeviceAllocator {

	/** Empty for the account of requests that name no tenant. */
	final String name;

	final long guaranteed;

	final long limit;

	private final Device device;

	private final Tenants all;

	private final LongAdder failures = new LongAdder();

	/** Used and cached bytes. */
	private volatile long charged;

	Tenant(Device device, Tenants all, String name, long guaranteed, long limit) {
		this.device = device;
		this.all = all;
		this.name = name;
		this.guaranteed = guaranteed;
		this.limit = limit;
	}

	@Override
	public boolean admits(long bytes) {
		long shared = sharedPart(this.charged + bytes) - sharedPart(this.charged);
		return bytes <= this.limit - this.charged && (shared == 0 || shared <= this.all.sharedRoomLeft());
	}

	@Override
	public void charge(long bytes) {
		long before = this.charged;
		this.all.chargeShared(sharedPart(before + bytes) - sharedPart(before));
		this.charged = before + bytes;
	}

	long sharedPart(long bytes) {
		return Math.max(0, bytes - this.guaranteed);
	}

	/** The most that the tenant could have with nobody else there. */
	long ceiling() {
		return Math.min(this.limit, this.guaranteed + this.all.sharedRoom());
	}

	boolean isOverOwnLimit(long bytes) {
		return bytes > this.limit - this.charged;
	}

	boolean isWithinGuarantee(long bytes) {
		return bytes <= this.guaranteed - this.charged;
	}

	long usedBytes() {
		return Math.max(0, this.charged - this.device.heap.cachedBytes(this));
	}

	void failed() {
		this.failures.increment();
	}

	TenantStats stats() {
		return new Snapshots.Tenant(this.name, this.guaranteed, Math.min(this.limit, this.device.heap.limit()),
				usedBytes(), this.device.waiters.count(this), this.failures.sum());
	}

	@Override
	public DevicePool pool() {
		return this.device.pool;
	}

	@Override
	public DeviceBuffer allocate(CudaStream stream, long bytes) {
		return this.device.allocations.allocate(stream, bytes, this);
	}

	@Override
	public Optional<DeviceBuffer> tryAllocate(CudaStream stream, long bytes) {
		return this.device.allocations.tryAllocate(stream, bytes, this);
	}

	@Override
	public DeviceBuffer acquire(CudaStream stream, long bytes, Duration timeout) {
		return this.device.allocations.acquire(stream, bytes, this, null, timeout);
	}

	@Override
	public CompletableFuture<DeviceBuffer> acquireAsync(CudaStream stream, long bytes, Duration timeout) {
		return this.device.allocations.acquireAsync(stream, bytes, this, timeout);
	}

	@Override
	public String toString() {
		return this.name.isEmpty() ? "a request without a tenant" : "tenant " + Holders.quote(this.name);
	}

}
