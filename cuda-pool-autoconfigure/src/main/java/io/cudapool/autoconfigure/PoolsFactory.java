package io.cudapool.autoconfigure;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Function;
import java.util.stream.Stream;

import io.cudapool.CudaPools;
import io.cudapool.MemorySize;
import io.cudapool.PeerAccess;
import io.cudapool.PoolSettings;
import io.cudapool.autoconfigure.CudaPoolProperties.Device;
import io.cudapool.autoconfigure.CudaPoolProperties.Tenant;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.error.InvalidSettingException;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/**
 * Builds the pools from the properties, and traces a setting that they refuse back to the
 * property that it came from.
 */
final class PoolsFactory {

	private static final Log LOG = LogFactory.getLog(PoolsFactory.class);

	private static final String PREFIX = CudaPoolProperties.PREFIX + ".";

	private final CudaPoolProperties properties;

	private final CudaPools pools;

	private final DeviceNames names;

	private final Map<String, Tenant> tenants;

	private PoolsFactory(CudaPoolProperties properties, CudaPools pools) {
		this.properties = properties;
		this.pools = pools;
		this.names = new DeviceNames(pools);
		this.tenants = mergeTenants(properties.getTenants());
	}

	static CudaPools create(CudaPoolProperties properties, CudaDriver driver) {
		CudaPools pools;
		try {
			pools = CudaPools.builder(driver)
				.pinnedLimit(properties.getPinned().getLimit())
				.managedLimit(properties.getManaged().getLimit())
				.spillLimit(properties.getSpill().getLimit())
				.spillIdle(properties.getSpill().getIdle())
				.shutdownTimeout(properties.getShutdownTimeout())
				.build();
		}
		catch (InvalidSettingException ex) {
			throw new InvalidPropertyException(PREFIX + ex.setting(), ex.value(), ex.problem(), ex.remedy());
		}
		try {
			new PoolsFactory(properties, pools).addDevices();
			return pools;
		}
		catch (RuntimeException ex) {
			pools.close();
			throw ex;
		}
	}

	private void addDevices() {
		Set<Integer> ids = selectedDevices();
		Map<Integer, String> keys = new HashMap<>();
		for (String key : this.properties.getDevices().keySet()) {
			int id = this.names.ordinal(PREFIX + "devices." + key, key);
			String other = keys.put(id, key);
			if (other != null && !other.equalsIgnoreCase(key)) {
				throw new InvalidPropertyException(PREFIX + "devices." + key, key,
						"It is the same device as " + PREFIX + "devices." + other + ".", "Merge the two entries.");
			}
			if (!ids.contains(id)) {
				LOG.warn(PREFIX + "devices." + key + " has no effect, as cuda.pool.device-ids leaves that device out.");
			}
		}
		ids.forEach((id) -> new Addition(id, keys.getOrDefault(id, Integer.toString(id))).run());
	}

	private Set<Integer> selectedDevices() {
		List<String> wanted = this.properties.getDeviceIds();
		if (wanted == null) {
			return new TreeSet<>(this.pools.visibleDevices().stream().map(DeviceInfo::id).toList());
		}
		if (wanted.isEmpty()) {
			throw new InvalidPropertyException(PREFIX + "device-ids", "", "It is empty.",
					"List devices, as in [0, 1]. Remove it to pool all of them, or set cuda.pool.enabled to false for none.");
		}
		Set<Integer> ids = new TreeSet<>();
		for (int index = 0; index < wanted.size(); index++) {
			String name = wanted.get(index);
			String entry = PREFIX + "device-ids[" + index + "]";
			if (!ids.add(this.names.ordinal(PREFIX + "device-ids", entry, name))) {
				throw new InvalidPropertyException(PREFIX + "device-ids", entry, String.join(",", wanted),
						"It names the device " + name + " twice.", "Name each device once.");
			}
		}
		return ids;
	}

	/**
	 * The tenants, with the spellings of one name merged. An environment variable cannot
	 * spell {@code image-search}, so Spring binds the same values under
	 * {@code imagesearch} too. The spelling with the most in it is the one that a person
	 * wrote.
	 */
	private static Map<String, Tenant> mergeTenants(Map<String, Tenant> bound) {
		Map<String, String> spellings = new LinkedHashMap<>();
		for (String name : bound.keySet()) {
			spellings.merge(PropertyValues.canonical(name), name,
					(first, next) -> first.equals(PropertyValues.canonical(first)) ? next : first);
		}
		Map<String, Tenant> tenants = new LinkedHashMap<>();
		spellings.values().forEach((name) -> tenants.put(name, Objects.requireNonNull(bound.get(name))));
		bound.forEach((name, budget) -> {
			String kept = Objects.requireNonNull(spellings.get(PropertyValues.canonical(name)));
			// Spring merges no spelling that is in brackets.
			if (!isCoveredBy(budget, Objects.requireNonNull(tenants.get(kept)))) {
				throw new InvalidPropertyException(tenantProperty(name), name,
						"It is the same tenant as " + kept + ", with another budget.",
						"Spell the name in one way, or make the two differ in more than case, dashes and underscores.");
			}
		});
		return tenants;
	}

	/** Whether nothing that was set in one budget is lost by keeping the other. */
	private static boolean isCoveredBy(Tenant dropped, Tenant kept) {
		return Stream.<Function<Tenant, MemorySize>>of(Tenant::getGuaranteed, Tenant::getLimit)
			.allMatch((size) -> size.apply(dropped).equals(size.apply(kept))
					|| size.apply(dropped).equals(size.apply(new Tenant())));
	}

	private static String tenantProperty(String name) {
		return PREFIX + "tenants" + (PropertyKeys.isPlainName(name) ? "." + name : "[" + name + "]");
	}

	/** The adding of one device. */
	private final class Addition {

		private final int id;

		private final String ownPrefix;

		private final Device own;

		/** The property behind each setting that does not come from the general one. */
		private final Map<String, String> sources = new HashMap<>();

		Addition(int id, String key) {
			this.id = id;
			this.ownPrefix = PREFIX + "devices." + key + ".";
			this.own = PoolsFactory.this.properties.getDevices().getOrDefault(key, new Device());
		}

		void run() {
			try {
				PoolsFactory.this.pools.addDevice(this.id, settings(PoolsFactory.this.properties));
			}
			catch (InvalidSettingException ex) {
				throw new InvalidPropertyException(this.sources.getOrDefault(ex.setting(), PREFIX + ex.setting()),
						ex.value(), "It does not suit device " + this.id + ". " + ex.problem(), ex.remedy());
			}
		}

		private PoolSettings settings(CudaPoolProperties all) {
			PoolSettings settings = PoolSettings.defaults()
				.withLimit(pick("limit", this.own.getLimit(), all.getLimit()))
				.withInitialSize(pick("initial-size", this.own.getInitialSize(), all.getInitialSize()))
				.withAllocator(pick("allocator", this.own.getAllocator(), all.getAllocator()))
				.withReleaseThreshold(
						pick("release-threshold", this.own.getReleaseThreshold(), all.getReleaseThreshold()))
				.withMinFree(pick("min-free", this.own.getMinFree(), all.getMinFree()))
				.withIdleTrim(pick("idle-trim", this.own.getIdleTrim(), all.getIdleTrim()))
				.withAcquireTimeout(pick("acquire-timeout", this.own.getAcquireTimeout(), all.getAcquireTimeout()))
				.withMaxWaiters(pick("max-waiters", this.own.getMaxWaiters(), all.getMaxWaiters()))
				.withZeroOnReuse(pick("zero-on-reuse", this.own.getZeroOnReuse(), all.isZeroOnReuse()))
				.withShareable(pick("shareable", this.own.getShareable(), all.isShareable()))
				.withLeakDetection(all.getLeakDetection().getMode(), all.getLeakDetection().getThreshold());
			for (Map.Entry<String, Tenant> tenant : PoolsFactory.this.tenants.entrySet()) {
				this.sources.put("tenants." + tenant.getKey() + ".guaranteed",
						tenantProperty(tenant.getKey()) + ".guaranteed");
				settings = settings.withTenant(tenant.getKey(), tenant.getValue().getGuaranteed(),
						tenant.getValue().getLimit());
			}
			return withPeers(withPeers(settings, PREFIX, all.getPeerAccess()), this.ownPrefix,
					this.own.getPeerAccess());
		}

		private PoolSettings withPeers(PoolSettings settings, String prefix, Map<String, PeerAccess> peers) {
			PoolSettings result = settings;
			for (Map.Entry<String, PeerAccess> peer : peers.entrySet()) {
				String property = prefix + "peer-access." + peer.getKey();
				int ordinal = PoolsFactory.this.names.ordinal(property, peer.getKey());
				this.sources.put("peer-access." + ordinal, property);
				result = result.withPeerAccess(ordinal, peer.getValue());
			}
			return result;
		}

		private <T> T pick(String setting, @Nullable T override, T general) {
			if (override == null) {
				return general;
			}
			this.sources.put(setting, this.ownPrefix + setting);
			return override;
		}

	}

}
