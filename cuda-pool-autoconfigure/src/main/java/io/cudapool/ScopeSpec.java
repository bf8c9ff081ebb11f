package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

import io.cudapool.engine.Device;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.base.Checks;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * How to open a scope. Immutable, so one can be kept in a field and used for every
 * request.
 */
public final class ScopeSpec {

	/** How much one open scope weighs, against 1 for a full pool. */
	private static final double SCOPE_LOAD = 1.0 / 32;

	private final CudaPools pools;

	private final @Nullable DevicePool pool;

	private final @Nullable String tenant;

	private final @Nullable String label;

	private final @Nullable Duration timeout;

	private final long reserved;

	ScopeSpec(CudaPools pools, @Nullable DevicePool pool, @Nullable String tenant, @Nullable String label,
			@Nullable Duration timeout, long reserved) {
		this.pools = pools;
		this.pool = pool;
		this.tenant = tenant;
		this.label = label;
		this.timeout = timeout;
		this.reserved = reserved;
	}

	/** Uses this device, and not the least loaded one. */
	public ScopeSpec device(int id) {
		return new ScopeSpec(this.pools, this.pools.require(id), this.tenant, this.label, this.timeout, this.reserved);
	}

	/** Charges the buffers to a tenant. An unknown name fails when a scope is opened. */
	public ScopeSpec tenant(String name) {
		return new ScopeSpec(this.pools, this.pool, name, this.label, this.timeout, this.reserved);
	}

	/** Gives the buffers a {@linkplain DeviceBuffer#label label}. */
	public ScopeSpec label(String label) {
		return new ScopeSpec(this.pools, this.pool, this.tenant, label, this.timeout, this.reserved);
	}

	/**
	 * Waits this long for each allocation, and not the pool's {@code acquire-timeout}.
	 */
	public ScopeSpec timeout(Duration timeout) {
		Checks.requireNotNegative("acquire-timeout", timeout);
		return new ScopeSpec(this.pools, this.pool, this.tenant, this.label, timeout, this.reserved);
	}

	/**
	 * Takes the scope's whole need when it opens, so that it never waits while it holds
	 * memory. Name each buffer's size, since each is rounded up to 256 bytes. What the
	 * scope allocates beyond the reservation comes from the pool as usual.
	 */
	public ScopeSpec reserve(long... bufferBytes) {
		long total = 0;
		for (long bytes : bufferBytes) {
			Checks.requireNotNegative(bytes);
			long size = Block.alignUp(bytes, Block.ALIGNMENT);
			total = (size < 0 || total + size < 0) ? Long.MAX_VALUE : total + size;
		}
		return new ScopeSpec(this.pools, this.pool, this.tenant, this.label, this.timeout, total);
	}

	/**
	 * Opens a scope, which the caller closes.
	 * @throws DeviceUnavailableException if no device takes work
	 */
	public CudaScope open() {
		return open(false);
	}

	private CudaScope open(boolean confined) {
		DevicePool chosen = (this.pool != null) ? this.pool : leastLoaded();
		Device device = chosen.engine();
		CudaScope scope = new CudaScope(chosen, device.scopes.open(accountOn(device), this.label,
				(this.timeout != null) ? this.timeout : chosen.acquireTimeout(), confined));
		if (this.reserved > 0) {
			try {
				scope.reserve(this.reserved);
			}
			catch (RuntimeException | Error ex) {
				try (scope) {
					throw ex;
				}
			}
		}
		return scope;
	}

	/** Runs work in a scope, and answers its result. */
	public <T extends @Nullable Object> T call(Function<CudaScope, T> work) {
		try (CudaScope scope = open(true)) {
			return work.apply(scope);
		}
	}

	public void run(Consumer<CudaScope> work) {
		try (CudaScope scope = open(true)) {
			work.accept(scope);
		}
	}

	private Account accountOn(Device device) {
		return (this.tenant != null) ? device.tenants.named(this.tenant) : device.tenants.anonymous;
	}

	private DevicePool leastLoaded() {
		List<DevicePool> devices = this.pools.pools();
		if (devices.isEmpty()) {
			throw new DeviceUnavailableException("There is no device. Add one with CudaPools.addDevice.", null);
		}
		DevicePool best = devices.get(0);
		if (devices.size() > 1) {
			double least = Double.POSITIVE_INFINITY;
			for (DevicePool device : devices) {
				double load = loadOf(device.engine());
				if (load < least) {
					least = load;
					best = device;
				}
			}
		}
		return best;
	}

	/** A device that cannot take the scope is chosen last, and then explains why. */
	private double loadOf(Device device) {
		if (!device.lifecycle.isUsable()) {
			return Double.POSITIVE_INFINITY;
		}
		if (this.tenant != null && !device.tenants.has(this.tenant)) {
			return Double.MAX_VALUE;
		}
		long capacity = device.heap.capacity();
		if (this.reserved > capacity) {
			return Double.MAX_VALUE / 2;
		}
		return (double) (device.heap.used() + this.reserved) / Math.max(1, capacity)
				+ device.streams.scopes() * SCOPE_LOAD + device.waiters.count();
	}

}
