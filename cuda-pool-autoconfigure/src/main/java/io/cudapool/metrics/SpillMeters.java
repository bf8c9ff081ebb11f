package io.cudapool.metrics;

import java.util.List;

import io.cudapool.engine.spill.Group;
import io.cudapool.engine.spill.Groups;
import io.cudapool.engine.spill.Groups.Figures;
import io.cudapool.engine.spill.Groups.Location;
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

	static void bind(Meters device, Groups groups) {
		bindTraffic(device.with("direction", "spill"), groups.spills());
		bindTraffic(device.with("direction", "restore"), groups.restores());
		SharedSnapshot<List<Figures>> all = new SharedSnapshot<>(groups::figures, System::nanoTime);
		bindPlace(device.with("place", "device"), all, Location.DEVICE);
		bindPlace(device.with("place", "host"), all, Location.HOST);
		bindPlace(device.with("place", "dropped"), all, Location.DROPPED);
		Following.start(device, groups::watch, () -> groups.oldest(MOST_GROUPS),
				(meters, group) -> bindGroup(meters, groups, group));
	}

	private static void bindTraffic(Meters meters, Traffic traffic) {
		meters.timer("spill.moves", "Spills and restores of groups", traffic::moves, traffic::nanos);
		meters.counter("spill.moved", "Size of the groups that were spilled and restored", BaseUnits.BYTES,
				traffic::bytes);
	}

	private static void bindPlace(Meters meters, SharedSnapshot<List<Figures>> all, Location place) {
		meters.gauge("spill.groups", "Spill groups in a place", null,
				all.figure((groups) -> (double) groups.stream().filter((group) -> group.place() == place).count()));
		meters.gauge("spill.size", "Size of the spill groups in a place", BaseUnits.BYTES, all.figure((
				groups) -> groups.stream().filter((group) -> group.place() == place).mapToDouble(Figures::size).sum()));
	}

	private static void bindGroup(Meters device, Groups groups, Group group) {
		Meters meters = device.with("group", group.name).with("tenant", Meters.tenantTag(group.account().name));
		meters.gauge("spill.group.size", "Size of a spill group", BaseUnits.BYTES,
				() -> (double) groups.figuresOf(group).size());
		meters.gauge("spill.group.place", "0 on the device, 1 on the host, 2 dropped", null,
				() -> switch (groups.figuresOf(group).place()) {
					case DEVICE -> 0;
					case HOST -> 1;
					case DROPPED -> 2;
				});
		meters.timeGauge("spill.group.idle", "Time since a spill group's last use",
				() -> (double) groups.figuresOf(group).idle().toNanos());
	}

}
