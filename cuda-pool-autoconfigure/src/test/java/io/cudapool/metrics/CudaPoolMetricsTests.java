package io.cudapool.metrics;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.DoubleSupplier;
import java.util.stream.Collectors;

import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolMetricsAutoConfiguration;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

import static org.assertj.core.api.Assertions.assertThat;

class CudaPoolMetricsTests {

	private static final long MIB = 1 << 20;

	private final MeterRegistry registry = new SimpleMeterRegistry();

	private final CudaPools pools = CudaPools.builder(SimulatedDriver.create()).build();

	private final DevicePool pool = this.pools.addDevice(0,
			PoolSettings.defaults().withLimit(64 * MIB).withTenant("search", MemorySize.ZERO, MemorySize.of("32MiB")));

	@AfterEach
	void close() {
		this.pools.close();
	}

	@Test
	void countersSurviveAResetAndACollection() {
		new CudaPoolMetrics(this.pools).bindTo(this.registry);
		this.pool.allocate(MIB).close();
		this.pool.allocate(MIB).close();
		assertThat(this.pool.tryAllocate(65 * MIB)).isEmpty();
		this.pools.resetStats();
		this.pool.allocate(MIB).close();
		System.gc();
		assertThat(List.of("hit", "miss", "failed"))
			.map((result) -> read("allocations", "kind", "device", "result", result))
			.containsExactly(2.0, 1.0, 1.0);
		assertThat(this.registry.getMeters()).flatMap((meter) -> List.of(meter.measure().iterator().next().getValue()))
			.doesNotContain(Double.NaN);
	}

	@Test
	void gaugesFollowTenantsWaitersAndPinnedMemory() {
		new CudaPoolMetrics(this.pools).bindTo(this.registry);
		DeviceBuffer held = this.pool.tenant("search").allocate(32 * MIB);
		this.pools.pinned().allocate(MIB);
		CompletableFuture<DeviceBuffer> waiting = this.pool.acquireAsync(this.pool.defaultStream(), 64 * MIB,
				Duration.ofMinutes(1));
		assertThat(read("memory.used", "kind", "device")).isEqualTo(32.0 * MIB);
		assertThat(read("memory.limit", "kind", "device")).isEqualTo(64.0 * MIB);
		assertThat(read("memory.used", "kind", "pinned")).isEqualTo(1.0 * MIB);
		assertThat(read("tenant.memory.used", "tenant", "search")).isEqualTo(32.0 * MIB);
		assertThat(read("waiting")).isOne();
		held.close();
		waiting.join().close();
		assertThat(read("tenant.memory.used", "tenant", "search")).isZero();
		assertThat(read("waiting")).isZero();
	}

	@Test
	void aTenantsMetersComeAndGoWithIt() {
		new CudaPoolMetrics(this.pools).bindTo(this.registry);
		assertThat(this.pool.tenant("search").tryAllocate(33 * MIB)).isEmpty();
		assertThat(read("tenant.failures", "tenant", "search")).isOne();
		this.pool.setTenant("batch", MemorySize.of("2MiB"), MemorySize.of("8MiB"));
		assertThat(read("tenant.memory.guaranteed", "tenant", "batch")).isEqualTo(2.0 * MIB);
		assertThat(metersOf("batch")).hasSameSizeAs(metersOf("search"));
		this.pool.setTenant("batch", MemorySize.ZERO, MemorySize.of("16MiB"));
		assertThat(read("tenant.memory.limit", "tenant", "batch")).isEqualTo(16.0 * MIB);
		assertThat(read("tenant.failures", "tenant", "search")).isOne();
		this.pool.removeTenant("search");
		assertThat(metersOf("search")).isEmpty();
		assertThat(read("tenant.memory.limit", "tenant", "batch")).isEqualTo(16.0 * MIB);
		this.pool.setTenant("search", MemorySize.ZERO, MemorySize.of("4MiB"));
		assertThat(read("tenant.memory.limit", "tenant", "search")).isEqualTo(4.0 * MIB);
	}

	@Test
	void tenantsThatChangeAtOnceLeaveTheMetersOfThoseThatStay() {
		new CudaPoolMetrics(this.pools).bindTo(this.registry);
		Rig.inThreads(4, (thread) -> {
			for (int round = 0; round < 50; round++) {
				this.pool.setTenant("t" + thread, MemorySize.ZERO, MemorySize.of("8MiB"));
				assertThat(read("tenant.memory.limit", "tenant", "t" + thread)).isEqualTo(8.0 * MIB);
				this.pool.removeTenant("t" + thread);
				assertThat(metersOf("t" + thread)).isEmpty();
			}
		});
		assertThat(metersOf("search")).hasSize(5);
	}

	@Test
	void closingRemovesTheMetersOfLaterTenantsAndAddsNoMore() {
		try (CudaPoolMetrics metrics = new CudaPoolMetrics(this.pools)) {
			metrics.bindTo(this.registry);
			this.pool.setTenant("batch", MemorySize.ZERO, MemorySize.of("8MiB"));
		}
		this.pool.setTenant("late", MemorySize.ZERO, MemorySize.of("8MiB"));
		assertThat(this.registry.getMeters()).isEmpty();
	}

	private List<Meter> metersOf(String tenant) {
		return this.registry.getMeters()
			.stream()
			.filter((meter) -> tenant.equals(meter.getId().getTag("tenant")))
			.toList();
	}

	@Test
	void eachNameHasOneSetOfTags() {
		new CudaPoolMetrics(this.pools).bindTo(this.registry);
		this.pool.createSpillGroup("index");
		this.pool.tenant("search").createSpillGroup("index");
		assertThat(this.registry.getMeters()
			.stream()
			.map(Meter::getId)
			.collect(Collectors.groupingBy(Meter.Id::getName,
					Collectors.mapping((id) -> id.getTags().stream().map(Tag::getKey).toList(), Collectors.toSet()))))
			.hasSize(22)
			.allSatisfy((name, keys) -> assertThat(keys).as(name).hasSize(1));
	}

	@OnBothDrivers
	void aRegistryThatOutlivesTheContextShowsTheNextPool(CudaDriver driver) {
		ApplicationContextRunner runner = new ApplicationContextRunner().withBean(CudaDriver.class, () -> driver)
			.withConfiguration(
					AutoConfigurations.of(CudaPoolAutoConfiguration.class, CudaPoolMetricsAutoConfiguration.class));
		for (long limit : List.of(64 * MIB, 128 * MIB)) {
			runner.withPropertyValues("cuda.pool.device-ids=0", "cuda.pool.limit=" + limit).run((context) -> {
				context.getBean(CudaPoolMetrics.class).bindTo(this.registry);
				System.gc();
				assertThat(read("memory.limit", "kind", "device")).isEqualTo((double) limit);
			});
			assertThat(this.registry.getMeters()).isEmpty();
		}
	}

	@Test
	void metersSurviveWhenNewPoolsAreBoundBeforeTheOldOnesClose() {
		CudaPoolMetrics old = new CudaPoolMetrics(this.pools);
		old.bindTo(this.registry);
		List<Meter> meters = this.registry.getMeters();
		assertThat(this.pool.tenant("search").tryAllocate(33 * MIB)).isEmpty();
		try (Rig next = new Rig(SimulatedDriver.create(),
				Rig.limited(128 * MIB).withTenant("search", MemorySize.ZERO, MemorySize.of("8MiB")));
				CudaPoolMetrics metrics = new CudaPoolMetrics(next.pools)) {
			metrics.bindTo(this.registry);
			assertThat(read("memory.limit", "kind", "device")).isEqualTo(128.0 * MIB);
			this.pools.close();
			old.close();
			System.gc();
			assertThat(next.pool.tenant("search").tryAllocate(9 * MIB)).isEmpty();
			assertThat(this.registry.getMeters()).containsExactlyInAnyOrderElementsOf(meters);
			assertThat(read("memory.limit", "kind", "device")).isEqualTo(128.0 * MIB);
			assertThat(read("tenant.memory.limit", "tenant", "search")).isEqualTo(8.0 * MIB);
			assertThat(read("allocations", "kind", "device", "result", "failed")).isEqualTo(2);
			assertThat(read("tenant.failures", "tenant", "search")).isEqualTo(2);
		}
		assertThat(this.registry.getMeters()).isEmpty();
	}

	@Test
	void theOldPoolsShowAgainWhenTheNewOnesCloseFirst() {
		new CudaPoolMetrics(this.pools).bindTo(this.registry);
		try (Rig next = Rig.simulated(128 * MIB); CudaPoolMetrics metrics = new CudaPoolMetrics(next.pools)) {
			metrics.bindTo(this.registry);
		}
		assertThat(read("memory.limit", "kind", "device")).isEqualTo(64.0 * MIB);
	}

	@Test
	void aScrapeSharesOneSnapshotAndTheNextGetsAnother() {
		AtomicLong taken = new AtomicLong();
		AtomicLong clock = new AtomicLong();
		SharedSnapshot<Long> snapshot = new SharedSnapshot<>(taken::incrementAndGet, clock::get);
		DoubleSupplier first = snapshot.figure(Long::doubleValue);
		DoubleSupplier second = snapshot.figure(Long::doubleValue);
		assertThat(List.of(first, second, first, second, first)).map(DoubleSupplier::getAsDouble)
			.containsExactly(1.0, 1.0, 2.0, 2.0, 3.0);
		clock.addAndGet(SharedSnapshot.LIFE_NANOS + 1);
		assertThat(second.getAsDouble()).isEqualTo(4);
	}

	private double read(String name, String... tags) {
		return this.registry.get("cuda.pool." + name).tags(tags).meter().measure().iterator().next().getValue();
	}

}
