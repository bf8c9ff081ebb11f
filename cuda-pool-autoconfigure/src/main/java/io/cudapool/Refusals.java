package io.cudapool;

import io.cudapool.driver.DriverCalls;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.CudaPoolException;
import io.cudapool.heap.Outcome;

/**
 * Counts and explains one device's refusals: the cause, the figures, who holds the
 * memory, and the property to change.
 */
final class Refusals {

	private final Device device;

	Refusals(Device device) {
		this.device = device;
	}

	static Reason reasonOf(Outcome.Kind kind) {
		return switch (kind) {
			case QUOTA -> Reason.TENANT_LIMIT;
			case FRAGMENTED -> Reason.FRAGMENTATION;
			case PENDING -> Reason.PENDING_FREES;
			case DRIVER -> Reason.OTHER_PROCESS;
			default -> Reason.LIMIT;
		};
	}

	/**
	 * Counts a refusal and answers its exception.
	 * @param when words such as " after waiting 30 s", or nothing
	 */
	CudaOutOfMemoryException refuse(Request request, Reason given, String when) {
		long used = this.device.heap.used();
		Tenant tenant = request.tenant();
		Reason reason = (given == Reason.TENANT_LIMIT && tenant != null && !tenant.isOverOwnLimit(request.size())
				&& used + request.size() > this.device.heap.limit()) ? Reason.LIMIT : given;
		this.device.tally.failed();
		if (tenant != null) {
			tenant.failed();
		}
		FlightEvents.failure(this.device, request.bytes(), reason);
		return new CudaOutOfMemoryException(reason, request.bytes(),
				"Cannot allocate " + MemorySize.format(request.bytes()) + " on device " + this.device.id() + when + ": "
						+ cause(request, reason) + ". Used " + MemorySize.format(used) + ", reserved "
						+ MemorySize.format(this.device.heap.reserved()) + ", limit "
						+ MemorySize.format(this.device.heap.limit()) + ". Largest holders: "
						+ this.device.holders.describe(used) + ". " + remedy(request, reason));
	}

	private String cause(Request request, Reason reason) {
		Tenant tenant = request.tenant();
		return switch (reason) {
			case TOO_LARGE -> (tenant != null && request.bytes() <= this.device.heap.capacity())
					? "it can never fit, as " + tenant + " may have at most " + MemorySize.format(tenant.ceiling())
					: "it can never fit, as the pool holds at most " + MemorySize.format(this.device.heap.capacity());
			case LIMIT -> "the pool is at its limit";
			case TENANT_LIMIT -> (tenant != null && tenant.isOverOwnLimit(request.size())) ? tenant + " uses "
					+ MemorySize.format(tenant.usedBytes()) + " of its limit of " + MemorySize.format(tenant.limit)
					: "what is free is guaranteed to other tenants";
			case FRAGMENTATION -> "enough is free, but fragmentation has left it in pieces between used buffers";
			case PENDING_FREES -> "the frees that would make room are still pending on the GPU";
			case OTHER_PROCESS -> "the device is full below the pool's limit" + driverFree()
					+ ", so another process or library holds its memory";
			case QUEUE_FULL -> this.device.setup.settings.maxWaiters() + " requests are waiting already";
			case DEADLOCK -> "every holder of the memory is itself waiting for more, so none could go on";
		};
	}

	private String remedy(Request request, Reason reason) {
		Tenant tenant = request.tenant();
		String tenantRemedy = (tenant != null && tenant.isOverOwnLimit(request.size()))
				? "Raise cuda.pool.tenants." + tenant.name + ".limit."
				: "Raise cuda.pool.limit, or lower the guarantees under cuda.pool.tenants.";
		return switch (reason) {
			case TOO_LARGE -> (request.bytes() <= this.device.heap.capacity()) ? tenantRemedy
					: "Ask for less, or raise cuda.pool.limit.";
			case LIMIT -> "Raise cuda.pool.limit, or give requests longer with acquire and cuda.pool.acquire-timeout.";
			case TENANT_LIMIT -> tenantRemedy;
			case FRAGMENTATION -> (this.device.setup.allocator == AllocatorType.PAGED) ? "Raise cuda.pool.limit."
					: "Raise cuda.pool.limit, or set cuda.pool.allocator to paged.";
			case PENDING_FREES -> "Queue less work ahead, or raise cuda.pool.acquire-timeout or cuda.pool.limit.";
			case OTHER_PROCESS -> "Find it with nvidia-smi, or lower cuda.pool.limit to this process's share.";
			case QUEUE_FULL -> "Shed load, or raise cuda.pool.max-waiters.";
			case DEADLOCK -> "Have each scope reserve its whole need up front, or raise cuda.pool.limit.";
		};
	}

	private String driverFree() {
		try {
			return " (" + MemorySize.format(this.device.context.call(DriverCalls::freeMemory)) + " is free)";
		}
		catch (CudaPoolException | IllegalStateException ex) {
			return "";
		}
	}

}
