package io.cudapool.metrics;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;

import io.cudapool.MemorySize;
import io.cudapool.SpillGroup;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.Rig;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

class SpillMetersTests {

	private final MeterRegistry registry = new SimpleMeterRegistry();

	private final Rig rig = new Rig(SimulatedDriver.create(),
			Rig.limited(64 * MIB).withTenant("search", MemorySize.ZERO, MemorySize.of("32MiB")),
			(builder) -> builder.spillLimit(MemorySize.of("4MiB")));

	private final CudaPoolMetrics metrics = new CudaPoolMetrics(this.rig.pools);

	@BeforeEach
	void bind() {
		this.metrics.bindTo(this.registry);
	}

	@AfterEach
	void close() {
		this.rig.close();
	}

	@Test
	void aGroupIsFollowedToTheHostAndBack() {
		try (SpillGroup group = this.rig.pool.tenant("search").createSpillGroup("index")) {
			group.allocate(4 * MIB);
			assertThat(read("spill.group.size", "group", "index", "tenant", "search")).isEqualTo(4.0 * MIB);
			assertThat(read("spill.group.place")).isZero();
			assertThat(group.spill()).isTrue();
			this.rig.tick(Duration.ofHours(1));
			assertThat(read("spill.group.place")).isOne();
			assertThat(read("spill.group.idle")).isBetween(3600.0, 7200.0);
			assertThat(read("memory.used", "kind", "spilled")).isEqualTo(4.0 * MIB);
			assertThat(read("memory.limit", "kind", "spilled")).isEqualTo(4.0 * MIB);
			assertThat(read("spill.size", "place", "host")).isEqualTo(4.0 * MIB);
			assertThat(read("spill.moved", "direction", "restore")).isZero();
			this.rig.pools.scope().using(group).run((scope) -> assertThat(read("spill.group.idle")).isZero());
			assertThat(read("spill.groups", "place", "device")).isOne();
			assertThat(read("spill.groups", "place", "host")).isZero();
			for (String direction : List.of("spill", "restore")) {
				FunctionTimer moves = this.registry.get("cuda.pool.spill.moves")
					.tag("direction", direction)
					.functionTimer();
				assertThat(moves.count()).isOne();
				assertThat(moves.totalTime(TimeUnit.NANOSECONDS)).isPositive();
				assertThat(read("spill.moved", "direction", direction)).isEqualTo(4.0 * MIB);
			}
		}
		assertThat(groupsWithMeters()).isEmpty();
		assertThat(read("memory.used", "kind", "spilled")).isZero();
	}

	@Test
	void aDroppedGroupTakesNoHostMemory() {
		try (SpillGroup group = this.rig.pool.createSpillGroup("large")) {
			group.allocate(8 * MIB);
			assertThat(group.reloadWith(() -> {
			}).spill()).isTrue();
			assertThat(read("spill.group.place", "tenant", "none")).isEqualTo(2);
			assertThat(read("spill.size", "place", "dropped")).isEqualTo(8.0 * MIB);
			assertThat(read("memory.used", "kind", "spilled")).isZero();
		}
	}

	@Test
	void onlyTheOldestGroupsHaveMetersOfTheirOwn() {
		List<SpillGroup> groups = IntStream.range(0, 102)
			.mapToObj((n) -> this.rig.pool.createSpillGroup("g" + n))
			.toList();
		assertThat(groupsWithMeters()).hasSize(100).contains("g0").doesNotContain("g100");
		assertThat(read("spill.groups", "place", "device")).isEqualTo(102);
		groups.get(0).close();
		assertThat(groupsWithMeters()).hasSize(100).contains("g100").doesNotContain("g0");
		this.metrics.close();
		groups.forEach(SpillGroup::close);
		assertThat(this.registry.getMeters()).isEmpty();
	}

	private List<String> groupsWithMeters() {
		return this.registry.find("cuda.pool.spill.group.size")
			.meters()
			.stream()
			.map((meter) -> meter.getId().getTag("group"))
			.toList();
	}

	/** A meter's second reading never comes from a snapshot that another began. */
	private double read(String name, String... tags) {
		Meter meter = this.registry.get("cuda.pool." + name).tags(tags).meter();
		meter.measure().iterator().next().getValue();
		return meter.measure().iterator().next().getValue();
	}

}
