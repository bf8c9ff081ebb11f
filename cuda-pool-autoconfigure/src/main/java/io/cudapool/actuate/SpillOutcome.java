package io.cudapool.actuate;

import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;

import io.cudapool.DevicePool;
import io.cudapool.SpillGroupStats;
import io.cudapool.engine.spill.HostStore;
import org.jspecify.annotations.Nullable;

/**
 * What a request to spill did to the groups that were on the card: how many left, and why
 * the others stayed.
 */
final class SpillOutcome {

	private final HostStore host;

	private final Map<String, Integer> stayed = new TreeMap<>();

	private int left;

	SpillOutcome(HostStore host) {
		this.host = host;
	}

	/** Spills one device, and returns the bytes released. */
	long spill(DevicePool pool) {
		Set<Name> before = pool.stats()
			.spillGroups()
			.stream()
			.filter((group) -> group.resident() && group.sizeBytes() > 0)
			.map(Name::new)
			.collect(Collectors.toSet());
		long released = pool.spill();
		for (SpillGroupStats group : pool.stats().spillGroups()) {
			if (before.contains(new Name(group))) {
				note(group);
			}
		}
		return released;
	}

	private void note(SpillGroupStats group) {
		if (group.resident()) {
			boolean hostIsFull = !group.idleTime().isZero()
					&& group.sizeBytes() > this.host.limit() - this.host.usedBytes();
			this.stayed.merge(hostIsFull ? "host-full" : "in-use", 1, Integer::sum);
		}
		else {
			this.left++;
		}
	}

	void addTo(Map<String, Object> answer) {
		answer.put("groupsSpilled", this.left);
		answer.put("groupsStayed", this.stayed);
	}

	private record Name(String name, @Nullable String tenant) {

		Name(SpillGroupStats group) {
			this(group.name(), group.tenant());
		}

	}

}
