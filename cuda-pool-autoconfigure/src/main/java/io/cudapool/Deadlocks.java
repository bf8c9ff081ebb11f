package io.cudapool;

import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

import io.cudapool.error.CudaOutOfMemoryException.Reason;
import org.jspecify.annotations.Nullable;

/**
 * Finds scopes that hold memory and wait for more which only they could give back.
 * <p>
 * Memory is <i>stuck</i> when it is long-lived or a waiting scope holds it. Any other
 * buffer may yet be closed, so a waiter is <i>hopeless</i> only if it would not fit
 * beside the stuck memory alone.
 */
final class Deadlocks {

	private final Device device;

	private final Map<Tenant, Long> stuckByTenant = new HashMap<>();

	private long stuck;

	private Deadlocks(Device device, Collection<Waiter> holders) {
		this.device = device;
		this.stuck = device.holders.longLivedBytes();
		Set<CudaScope> seen = new HashSet<>();
		for (Waiter waiter : holders) {
			CudaScope scope = waiter.request.scope();
			if (scope != null && seen.add(scope)) {
				long held = scope.heldBytes();
				this.stuck += held;
				Tenant tenant = waiter.request.tenant();
				if (tenant != null) {
					this.stuckByTenant.merge(tenant, held, Long::sum);
				}
			}
		}
	}

	/**
	 * The waiter to fail so that the others can go on: the last to come. Null if none.
	 */
	static @Nullable Waiter findVictim(Device device, Collection<Waiter> holders) {
		if (holders.isEmpty()) {
			return null;
		}
		Deadlocks state = new Deadlocks(device, holders);
		List<Waiter> all = List.copyOf(holders);
		if (all.stream().allMatch(state::isHopeless)) {
			return all.get(all.size() - 1);
		}
		// A tenant's own scopes can block each other while the device has room.
		for (Tenant tenant : state.stuckByTenant.keySet()) {
			List<Waiter> own = all.stream().filter((waiter) -> waiter.request.tenant() == tenant).toList();
			if (own.stream().allMatch((waiter) -> state.isPast(waiter, tenant, tenant.ceiling()))) {
				return own.get(own.size() - 1);
			}
		}
		return null;
	}

	private boolean isHopeless(Waiter waiter) {
		if (waiter.reason == Reason.PENDING_FREES || waiter.reason == Reason.OTHER_PROCESS) {
			return false;
		}
		return waiter.request.size() > this.device.heap.capacity() - this.stuck || this.device.heap.used() <= this.stuck
				|| isPastSharedRoom(waiter);
	}

	private boolean isPastSharedRoom(Waiter waiter) {
		Tenant tenant = waiter.request.tenant();
		if (tenant == null) {
			return false;
		}
		long others = this.stuckByTenant.entrySet()
			.stream()
			.filter((entry) -> entry.getKey() != tenant)
			.mapToLong((entry) -> entry.getKey().sharedPart(entry.getValue()))
			.sum();
		long room = tenant.guaranteed + Math.max(0, this.device.tenants.sharedRoom() - others);
		return isPast(waiter, tenant, Math.min(tenant.limit, room));
	}

	private boolean isPast(Waiter waiter, Tenant tenant, long bytes) {
		return waiter.request.size() > bytes - this.stuckByTenant.getOrDefault(tenant, 0L);
	}

}
