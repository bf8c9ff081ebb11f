package io.cudapool;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

import org.jspecify.annotations.Nullable;

/**
 * One device's tenants, and the room beyond their guarantees that they share with each
 * other and with requests that name no tenant.
 */
final class Tenants {

	private final Device device;

	private final Map<String, Tenant> byName = new LinkedHashMap<>();

	private final long guaranteed;

	/**
	 * The account of requests without a tenant; null when there are no tenants at all.
	 */
	final @Nullable Tenant anonymous;

	/** Guarded by the heap's lock. */
	private long sharedCharged;

	Tenants(Device device) {
		this.device = device;
		DeviceSetup setup = device.setup;
		setup.settings.tenants()
			.forEach((name, budget) -> this.byName.put(name,
					new Tenant(device, this, name, setup.bytes(budget.guaranteed()), setup.bytes(budget.limit()))));
		this.guaranteed = this.byName.values().stream().mapToLong((tenant) -> tenant.guaranteed).sum();
		this.anonymous = this.byName.isEmpty() ? null : new Tenant(device, this, "", 0, Long.MAX_VALUE);
	}

	Tenant named(String name) {
		Tenant tenant = this.byName.get(name);
		if (tenant == null) {
			throw new IllegalArgumentException("There is no tenant " + Holders.quote(name) + " on device "
					+ this.device.id() + ", only " + this.byName.keySet() + ". Add it under cuda.pool.tenants.");
		}
		return tenant;
	}

	boolean has(String name) {
		return this.byName.containsKey(name);
	}

	long sharedRoom() {
		return Math.max(0, this.device.heap.capacity() - this.guaranteed);
	}

	long sharedRoomLeft() {
		return sharedRoom() - this.sharedCharged;
	}

	void chargeShared(long bytes) {
		this.sharedCharged += bytes;
	}

	List<TenantStats> stats() {
		return this.byName.values().stream().map(Tenant::stats).toList();
	}

}
