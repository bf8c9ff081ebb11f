package io.cudapool.actuate;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;

import io.cudapool.BlockInfo;
import io.cudapool.CombinedStats;
import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.DeviceStats;
import io.cudapool.Internals;
import io.cudapool.LeakReport;
import io.cudapool.MemoryStats;
import io.cudapool.SpillGroupStats;
import io.cudapool.TenantStats;
import io.cudapool.engine.WatcherAccess;
import io.cudapool.engine.admission.Tenants;
import io.cudapool.engine.base.Failures;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.spill.HostStore;
import io.cudapool.engine.spill.Traffic;
import org.jspecify.annotations.Nullable;

/**
 * The endpoint's answers. They are made of the JDK's maps and lists, so that a JMX client
 * needs none of our classes and no JSON setting of the application renames a field.
 * Addresses are text, since JavaScript's numbers cannot hold them.
 */
final class Descriptions {

	private static final int MOST_LEAKS = 100;

	private final CudaPools pools;

	private final Recordings recordings;

	Descriptions(CudaPools pools, Recordings recordings) {
		this.pools = pools;
		this.recordings = recordings;
	}

	Map<String, Object> pools(boolean detailed) {
		CombinedStats stats = this.pools.stats();
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("driver", this.pools.driver().name());
		answer.put("total", memory(stats.total()));
		answer.put("devices", stats.devices().stream().map((device) -> {
			DevicePool pool = this.pools.pool(device.device().id()).orElseThrow();
			return detailed ? withLeaks(device(pool, device), pool) : device(pool, device);
		}).toList());
		answer.put("failedDevices", stats.failedDevices());
		WatcherAccess watched = Internals.watchers(this.pools);
		answer.put("pinned", memory(this.pools.pinned().stats(), watched.pinnedFailures()));
		answer.put("managed", memory(this.pools.managedStats(), watched.managedFailures()));
		answer.put("spilled", spilled(watched.spilled()));
		return answer;
	}

	Map<String, Object> device(DevicePool pool) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("driver", this.pools.driver().name());
		answer.putAll(device(pool, pool.stats()));
		return withLeaks(answer, pool);
	}

	private Map<String, Object> device(DevicePool pool, DeviceStats stats) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("id", stats.device().id());
		answer.put("name", stats.device().name());
		answer.put("uuid", stats.device().uuid());
		answer.put("state", stats.state().toString());
		pool.failure().ifPresent((cause) -> putIfKnown(answer, "error", cause.getMessage()));
		answer.put("allocator", stats.allocator().toString());
		answer.put("totalBytes", stats.device().totalBytes());
		WatcherAccess.OfDevice watched = Internals.watchers(pool);
		answer.putAll(memory(stats, watched.failures()));
		answer.put("releaseThresholdBytes", stats.releaseThresholdBytes());
		answer.put("freeBlocks", stats.freeBlocks());
		answer.put("recordingEvents", this.recordings.of(pool).capacity());
		answer.put("stoppedLog", this.recordings.hasStoppedLog(pool));
		Map<String, Long> ownLimits = watched.tenants()
			.figures()
			.stream()
			.collect(Collectors.toMap(Tenants.Figures::name, Tenants.Figures::ownLimit));
		answer.put("tenants",
				stats.tenants()
					.stream()
					.map((tenant) -> tenant(tenant, ownLimits.getOrDefault(tenant.name(), tenant.limitBytes())))
					.toList());
		answer.put("noTenantBytes",
				Math.max(0, stats.usedBytes() - stats.tenants().stream().mapToLong(TenantStats::usedBytes).sum()));
		List<Models.Usage> models = watched.models().all();
		answer.put("models", models.stream().map(Descriptions::model).toList());
		answer.put("holders", Holders.of(stats.usedBytes(), watched.bytesByLabel(), stats.spillGroups(),
				models.stream().map((model) -> model.name).collect(Collectors.toSet())));
		answer.put("spillGroups", stats.spillGroups().stream().map(Descriptions::group).toList());
		answer.put("spills", traffic(watched.groups().spills()));
		answer.put("restores", traffic(watched.groups().restores()));
		watched.cardFreeBytes().ifPresent((free) -> {
			answer.put("cardFreeBytes", free);
			answer.put("outsideBytes", Math.max(0, stats.device().totalBytes() - free - stats.reservedBytes()));
		});
		return answer;
	}

	private static Map<String, Object> group(SpillGroupStats group) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("name", group.name());
		putIfKnown(answer, "tenant", group.tenant());
		answer.put("sizeBytes", group.sizeBytes());
		answer.put("resident", group.resident());
		answer.put("place", group.place().toString());
		answer.put("idleSeconds", group.idleTime().toSeconds());
		return answer;
	}

	private static Map<String, Object> traffic(Traffic traffic) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("count", traffic.moves());
		answer.put("bytes", traffic.bytes());
		answer.put("seconds", traffic.nanos() / 1e9);
		return answer;
	}

	private static Map<String, Object> spilled(HostStore store) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("limitBytes", store.limit());
		answer.put("reservedBytes", store.pinnedBytes());
		answer.put("usedBytes", store.usedBytes());
		return answer;
	}

	private static Map<String, Object> model(Models.Usage model) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("name", model.name);
		answer.put("usedBytes", model.usedBytes());
		long runs = model.runs.sum();
		answer.put("runs", runs);
		answer.put("retries", model.retries.sum());
		answer.put("failures", model.failures.sum());
		answer.put("lanes", model.lanes());
		answer.put("concurrency", model.mostLanes());
		answer.put("waiting", model.waiting());
		answer.put("replays", replays(model.replays()));
		if (runs > 0) {
			answer.put("meanRunSeconds", model.runNanos.sum() / 1e9 / runs);
			answer.put("meanLaneWaitSeconds", model.laneWaitNanos.sum() / 1e9 / runs);
			answer.put("meanMemoryWaitSeconds", model.memoryWaitNanos.sum() / 1e9 / runs);
		}
		return answer;
	}

	private static Map<String, Object> replays(Models.Replays replays) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("enabled", replays.enabled());
		answer.put("runs", replays.runs());
		answer.put("graphs", replays.graphs());
		answer.put("bytes", replays.bytes());
		putIfKnown(answer, "reason", replays.reason());
		return answer;
	}

	private static Map<String, Object> withLeaks(Map<String, Object> device, DevicePool pool) {
		List<LeakReport> leaks = pool.suspectedLeaks();
		device.put("suspectedLeakCount", leaks.size());
		device.put("suspectedLeaks", leaks.stream().limit(MOST_LEAKS).map(Descriptions::leak).toList());
		return device;
	}

	private static Map<String, Object> memory(MemoryStats stats, Failures failures) {
		Map<String, Object> causes = new LinkedHashMap<>();
		for (Failures.Cause cause : failures.causes()) {
			if (cause.count() > 0) {
				causes.put(cause.name,
						new TreeMap<>(Map.of("count", cause.count(), "latestMessage", cause.latestMessage())));
			}
		}
		Map<String, Object> answer = memory(stats);
		answer.put("failuresByCause", causes);
		return answer;
	}

	private static Map<String, Object> memory(MemoryStats stats) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("limitBytes", stats.limitBytes());
		answer.put("reservedBytes", stats.reservedBytes());
		answer.put("usedBytes", stats.usedBytes());
		answer.put("cachedBytes", stats.cachedBytes());
		answer.put("peakUsedBytes", stats.peakUsedBytes());
		answer.put("peakReservedBytes", stats.peakReservedBytes());
		answer.put("hits", stats.hits());
		answer.put("misses", stats.misses());
		answer.put("failures", stats.failures());
		answer.put("waiting", stats.waiting());
		answer.put("fragmentation", stats.fragmentation());
		return answer;
	}

	private static Map<String, Object> tenant(TenantStats stats, long ownLimit) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("name", stats.name());
		answer.put("guaranteedBytes", stats.guaranteedBytes());
		answer.put("limitBytes", stats.limitBytes());
		answer.put("ownLimitBytes", ownLimit);
		answer.put("usedBytes", stats.usedBytes());
		answer.put("waiting", stats.waiting());
		answer.put("failures", stats.failures());
		return answer;
	}

	private static Map<String, Object> leak(LeakReport leak) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("address", hex(leak.address()));
		answer.put("sizeBytes", leak.sizeBytes());
		answer.put("collected", leak.collected());
		answer.put("ageSeconds", leak.age().toSeconds());
		putIfKnown(answer, "label", leak.label());
		answer.put("allocatedAt", leak.allocatedAt().stream().map(StackTraceElement::toString).toList());
		return answer;
	}

	static Map<String, Object> block(int device, BlockInfo block) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("device", device);
		answer.put("address", hex(block.address()));
		answer.put("sizeBytes", block.sizeBytes());
		answer.put("state", block.state().toString());
		if (block.state() == BlockInfo.State.USED) {
			answer.put("requestedBytes", block.requestedBytes());
			answer.put("stream", hex(block.streamHandle()));
		}
		putIfKnown(answer, "label", block.label());
		putIfKnown(answer, "tenant", block.tenant());
		return answer;
	}

	static void putIfKnown(Map<String, Object> answer, String key, @Nullable String value) {
		if (value != null) {
			answer.put(key, value);
		}
	}

	static String hex(long address) {
		return "0x" + Long.toHexString(address);
	}

}
