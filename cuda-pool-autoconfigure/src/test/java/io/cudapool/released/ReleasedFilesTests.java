package io.cudapool.released;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;

import io.cudapool.AllocatorType;
import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.DeviceStats;
import io.cudapool.DriverMemoryPool;
import io.cudapool.Internals;
import io.cudapool.LeakDetection;
import io.cudapool.PeerAccess;
import io.cudapool.TenantStats;
import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolProperties;
import io.cudapool.autoconfigure.CudaPoolProperties.Device;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.support.Rig;
import io.cudapool.trace.AllocationLog;
import io.cudapool.trace.Replayer;
import org.junit.jupiter.api.Test;

import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.ConfigDataApplicationContextInitializer;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.tuple;

/**
 * Files of released commits: configurations that together set every property, and a log
 * that the sample application of 0ed7f2a recorded on the simulator. The figures here are
 * those that the releases gave for them.
 */
class ReleasedFilesTests {

	private final ApplicationContextRunner runner = new ApplicationContextRunner()
		.withInitializer(new ConfigDataApplicationContextInitializer())
		.withPropertyValues("spring.config.location=classpath:io/cudapool/released/application.yml")
		.withConfiguration(AutoConfigurations.of(CudaPoolAutoConfiguration.class));

	@Test
	void theConfigurationGivesTheSamePools() {
		this.runner.run((context) -> {
			CudaPools pools = context.getBean(CudaPools.class);
			assertThat(pools.driver().name()).isEqualTo("simulated");
			assertThat(pools.visibleDevices()).map(DeviceInfo::totalBytes).containsExactly(8 * GIB, 8 * GIB, 8 * GIB);
			assertThat(pools.pools()).extracting(DevicePool::id, DevicePool::acquireTimeout)
				.containsExactly(tuple(0, Duration.ofSeconds(5)), tuple(2, Duration.ofMillis(500)));
			assertThat(pools.stats().devices())
				.extracting(DeviceStats::allocator, DeviceStats::limitBytes, DeviceStats::reservedBytes,
						DeviceStats::releaseThresholdBytes)
				.containsExactly(tuple(AllocatorType.PAGED, 6 * GIB, 64 * MIB, 1536 * MIB),
						tuple(AllocatorType.DRIVER, 4 * GIB, 128 * MIB, 2 * GIB));
			assertThat(pools.stats().devices()).allSatisfy((device) -> assertThat(device.tenants())
				.extracting(TenantStats::name, TenantStats::guaranteedBytes, TenantStats::limitBytes)
				.containsExactly(tuple("image-search", GIB, 2 * GIB), tuple("team a", 0L, 512 * MIB),
						tuple("batch", 0L, device.limitBytes())));
			assertThat(pools.pinned().stats().limitBytes()).isEqualTo(256 * MIB);
			assertThat(pools.managedStats().limitBytes()).isEqualTo(4 * GIB);
			try (DriverMemoryPool behind = DriverMemoryPool.behind(pools.pool(2).orElseThrow())) {
				assertThat(behind.access(0)).isEqualTo(PeerAccess.READ_WRITE);
			}
		});
	}

	@Test
	void theSettingsThatNoFigureShowsAreReadAsBefore() {
		this.runner.run((context) -> {
			CudaPoolProperties all = context.getBean(CudaPoolProperties.class);
			assertThat(all)
				.extracting(CudaPoolProperties::getIdleTrim, CudaPoolProperties::getMaxWaiters,
						CudaPoolProperties::isZeroOnReuse, CudaPoolProperties::isShareable,
						CudaPoolProperties::getPeerAccess, CudaPoolProperties::getShutdownTimeout)
				.containsExactly(Duration.ofMinutes(10), 100, true, false, Map.of("2", PeerAccess.READ),
						Duration.ofSeconds(20));
			assertThat(all.getDevices().get("2"))
				.extracting(Device::getIdleTrim, Device::getMaxWaiters, Device::getZeroOnReuse, Device::getShareable)
				.containsExactly(Duration.ofHours(1), 7, false, true);
			assertThat(all.getLeakDetection().getMode()).isEqualTo(LeakDetection.ALL);
			assertThat(all.getLeakDetection().getThreshold()).isEqualTo(Duration.ofSeconds(90));
		});
	}

	@Test
	void theConfigurationWithGuestsSpillingAndMinFreeBindsWhole() {
		this.runner.withPropertyValues("spring.config.location=classpath:io/cudapool/released/application-4782682.yml")
			.run((context) -> {
				CudaPoolProperties all = context.getBean(CudaPoolProperties.class);
				assertThat(all.getMinFree().toBytes(8 * GIB)).isEqualTo(GIB);
				assertThat(all.getDevices().get("1").getMinFree().toBytes(8 * GIB)).isEqualTo(2 * GIB);
				assertThat(all.getSpill().getIdle()).isEqualTo(Duration.ofMinutes(2));
				assertThat(all.getGuests().getOnnxRuntime().getEnabled()).isTrue();
				assertThat(all.getGuests().getLibtorch().isEnabled()).isTrue();
				CudaPools pools = context.getBean(CudaPools.class);
				assertThat(pools.stats().devices()).map(DeviceStats::limitBytes).containsExactly(4 * GIB, 4 * GIB);
				assertThat(Internals.engine(pools).spilled.limit()).isEqualTo(512 * MIB);
			});
	}

	@Test
	void theLogOpensWholeAndReplays() throws IOException {
		AllocationLog log = AllocationLog.read(getClass().getResourceAsStream("allocations.csv"));
		assertThat(log.warnings()).isEmpty();
		assertThat(List.of(log.events(), log.steps(), log.streams())).containsExactly(36, 36, 6);
		assertThat(log.peakLiveBytes()).isEqualTo(31_032_832);
		try (Rig rig = Rig.simulated(64 * MIB); Replayer replayer = new Replayer(log, rig.pool)) {
			replayer.pass();
			DeviceStats stats = rig.pool.stats();
			assertThat(stats.hits() + stats.misses()).isEqualTo(18);
			assertThat(stats.peakUsedBytes()).isEqualTo(31_032_832);
			assertThat(stats.usedBytes()).isZero();
		}
	}

}
