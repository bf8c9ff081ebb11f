package io.cudapool.metrics;

import java.util.stream.Stream;

import io.cudapool.DeviceStats;
import io.cudapool.SpillGroupStats;
import io.cudapool.SpillGroupStats.Place;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.spill.Groups;
import io.cudapool.engine.spill.Traffic;
import io.micrometer.core.instrument.binder.BaseUnits;

/**
 * The meters of one device's spill groups. There may be a group for each customer, so
 * only the oldest have meters of their own; the totals cover all.
 */
final class SpillMeters {

	static final int MOST_GROUPS = 100;

	private SpillMeters() {
	}

	static void bind(Meters device, Groups groups, SharedSnapshot<DeviceStats> stats) {
		bindTraffic(device.with("direction", "spill"), groups.spills());
		bindTraffic(device.with("direction", "restore"), groups.restores());
		for (Place place : Place.values()) {
			bindPlace(device.with("place", place.toString()), stats, place);
		}
		Following.start(device, groups::watch, () -> groups.oldest(MOST_GROUPS), SpillMeters::bindGroup);
	}

	private static void bindTraffic(Meters meters, Traffic traffic) {
		meters.timer("spill.moves", "Spills and restores of groups", traffic::moves, traffic::nanos);
		meters.counter("spill.moved", "Size of the groups that were spilled and restored", BaseUnits.BYTES,
				traffic::bytes);
	}

	private static void bindPlace(Meters meters, SharedSnapshot<DeviceStats> stats, Place place) {
		meters.gauge("spill.groups", "Spill groups in a place", null,
				stats.figure((now) -> (double) in(place, now).count()));
		meters.gauge("spill.size", "Size of the spill groups in a place", BaseUnits.BYTES,
				stats.figure((now) -> in(place, now).mapToDouble(SpillGroupStats::sizeBytes).sum()));
	}

	private static Stream<SpillGroupStats> in(Place place, DeviceStats stats) {
		return stats.spillGroups().stream().filter((group) -> group.place() == place);
	}

	private static void bindGroup(Meters device, Group group) {
		Meters meters = device.with("group", group.name).with("tenant", Meters.tenantTag(group.account().name));
		meters.gauge("spill.group.size", "Size of a spill group", BaseUnits.BYTES, () -> (double) group.size());
		meters.gauge("spill.group.place", "0 on the device, 1 on the host, 2 dropped", null,
				() -> switch (group.location()) {
					case DEVICE -> 0;
					case HOST -> 1;
					case DROPPED -> 2;
				});
		meters.timeGauge("spill.group.idle", "Time since a spill group's last use", () -> (double) group.idleNanos());
	}

}
