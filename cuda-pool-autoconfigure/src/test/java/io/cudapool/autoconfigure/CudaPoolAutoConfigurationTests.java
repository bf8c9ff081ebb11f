package io.cudapool.autoconfigure;

import java.util.concurrent.atomic.AtomicReference;

import io.cudapool.AllocatorType;
import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.ReclaimHook;
import io.cudapool.actuate.CudaPoolEndpoint;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.metrics.CudaPoolMetrics;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.typed.CachingAllocator;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.availability.ApplicationAvailability;
import org.springframework.boot.availability.ApplicationAvailabilityBean;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.LivenessState;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.annotation.Bean;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatException;

@ExtendWith(OutputCaptureExtension.class)
class CudaPoolAutoConfigurationTests {

	private final ApplicationContextRunner runner = new ApplicationContextRunner()
		.withConfiguration(
				AutoConfigurations.of(CudaPoolAutoConfiguration.class, CudaPoolEndpointAutoConfiguration.class,
						CudaPoolHealthAutoConfiguration.class, CudaPoolMetricsAutoConfiguration.class))
		.withPropertyValues("cuda.pool.driver=simulated", "management.endpoints.web.exposure.include=cudapool");

	@Test
	void makesTheBeansUnderTheirNames() {
		this.runner.withPropertyValues("cuda.pool.simulated.count=2").withBean(Holder.class).run((context) -> {
			CudaPools pools = context.getBean("cudaPools", CudaPools.class);
			assertThat(context.getBean("cachingAllocator", CachingAllocator.class).pools()).isSameAs(pools);
			assertThat(context.getBean("cudaDevicePool0")).isSameAs(pools.pools().get(0));
			assertThat(context.getBean(Holder.class).cudaDevicePool1().id()).isOne();
			assertThat(context).hasSingleBean(CudaPoolEndpoint.class)
				.hasSingleBean(CudaPoolMetrics.class)
				.hasBean("cudaPoolHealthIndicator");
		});
	}

	@Test
	void canBeSwitchedOff() {
		this.runner.withPropertyValues("cuda.pool.enabled=off")
			.run((context) -> assertThat(context.getBeanDefinitionNames()).noneMatch((name) -> name.contains("cuda")));
		this.runner.withPropertyValues("cuda.pool.enabled=false")
			.withBean("ownPools", CudaPools.class, () -> CudaPools.create(SimulatedDriver.create()))
			.run((context) -> assertThat(context.getBeanDefinitionNames()).noneMatch((name) -> name.contains("cuda")));
	}

	@ParameterizedTest
	@CsvSource({ "cudapool.enabled=false, false", "cudapool.enabled=off, false", "cudaPool.enabled=no, false",
			"defaults.enabled=0, false", "defaults.enabled=yes, true", "defaults.enabled=, true",
			"defaults.enabled=false cudapool.enabled=on, true" })
	void healthIsSwitchedAsBootsOwnComponentsAre(String settings, boolean present) {
		this.runner.withPropertyValues(settings.replaceAll("\\S+", "management.health.$0").split(" "))
			.run((context) -> assertThat(context.containsBean("cudaPoolHealthIndicator")).isEqualTo(present));
	}

	@Test
	void livenessBreaksAgainIfACheckCrossesTheEndOfStartUp() {
		this.runner.withUserConfiguration(SlowAvailability.class).run((context) -> {
			DevicePool pool = context.getBean(DevicePool.class);
			pool.allocate(1).close();
			context.getBean(SimulatedDriver.class).injectStickyError(0);
			assertThatException().isThrownBy(() -> pool.allocate(1L << 30));
			AvailabilityChangeEvent.publish(context.getSourceApplicationContext(), LivenessState.CORRECT);
			context.getBean(LivenessWatch.class).check();
			assertThat(context.getBean(ApplicationAvailability.class).getLivenessState())
				.isEqualTo(LivenessState.BROKEN);
		});
	}

	@Test
	void needsNeitherActuatorNorMicrometer() {
		this.runner
			.withClassLoader(new FilteredClassLoader("io.micrometer", "org.springframework.boot.actuate",
					"org.springframework.boot.health", "org.springframework.boot.web.server"))
			.run((context) -> assertThat(context).hasBean("cudaDevicePool0")
				.doesNotHaveBean("cudaPoolEndpoint")
				.doesNotHaveBean("cudaPoolMetrics")
				.doesNotHaveBean("cudaPoolHealthIndicator"));
	}

	@Test
	void yieldsToTheApplicationsBeans() {
		this.runner.withUserConfiguration(OwnBeans.class).run((context) -> {
			assertThat(context).doesNotHaveBean(CudaDriver.class)
				.doesNotHaveBean("cudaPools")
				.doesNotHaveBean("cachingAllocator")
				.hasSingleBean(CudaPoolEndpoint.class);
			assertThat(context.getBean("cudaDevicePool0", DevicePool.class).id()).isOne();
			assertThat(context).hasBean("cudaDevicePool1");
		});
	}

	@Test
	void selectsDevicesByUuid() {
		this.runner
			.withBean(CudaDriver.class,
					() -> SimulatedDriver.builder().uuids("GPU-aa11", "MIG-bb22", "GPU-cc33").build())
			.withPropertyValues("cuda.pool.device-ids=gpu-CC,MIG-bb22", "cuda.pool.devices.MIG-bb22.limit=1GiB")
			.run((context) -> {
				assertThat(context.getBeanNamesForType(DevicePool.class)).containsExactly("cudaDevicePool1",
						"cudaDevicePool2");
				assertThat(context.getBean("cudaDevicePool1", DevicePool.class).stats().limitBytes())
					.isEqualTo(1L << 30);
			});
	}

	@OnBothDrivers
	void selectsADeviceByTheUuidThatItsDriverGives(CudaDriver driver) {
		String uuid = driver.calls().devices().get(0).uuid();
		this.runner.withBean(CudaDriver.class, () -> driver)
			.withPropertyValues("cuda.pool.device-ids=" + uuid, "cuda.pool.devices." + uuid + ".limit=1GiB")
			.run((context) -> {
				DevicePool pool = context.getBean(DevicePool.class);
				assertThat(pool.device().uuid()).isEqualTo(uuid);
				assertThat(pool.stats().limitBytes()).isEqualTo(1L << 30);
			});
	}

	@Test
	void aPlainDeviceGetsSegmentsUnlessAnotherAllocatorIsDemanded() {
		ApplicationContextRunner plain = this.runner.withBean(CudaDriver.class,
				() -> SimulatedDriver.builder().virtualMemory(false).pools(false).build());
		plain.run((context) -> assertThat(context.getBean(DevicePool.class).stats().allocator())
			.isEqualTo(AllocatorType.SEGMENTED));
		plain.withPropertyValues("cuda.pool.allocator=paged")
			.run((context) -> assertThat(context).getFailure().hasMessageContaining("cuda.pool.allocator 'paged'"));
		plain.withPropertyValues("cuda.pool.devices.0.allocator=driver")
			.run((context) -> assertThat(context).getFailure()
				.hasMessageContaining("cuda.pool.devices.0.allocator 'driver'"));
	}

	@Test
	void aHookThatNeedsThePoolsIsAsked() {
		this.runner.withPropertyValues("cuda.pool.limit=64MiB").withBean(Cache.class).run((context) -> {
			try (DeviceBuffer all = context.getBean(DevicePool.class).acquire(64 << 20)) {
				assertThat(all.sizeBytes()).isEqualTo(64 << 20);
			}
		});
	}

	@Test
	void aBufferMayOutliveTheContext() {
		SimulatedDriver driver = SimulatedDriver.create();
		AtomicReference<DeviceBuffer> buffer = new AtomicReference<>();
		this.runner.withBean(CudaDriver.class, () -> driver)
			.run((context) -> buffer.set(context.getBean(CudaPools.class).allocate(0, 1000)));
		assertThat(driver.allocatedBytes(0)).isZero();
		long calls = driver.callCount();
		buffer.get().close();
		assertThat(driver.callCount()).isEqualTo(calls);
	}

	@Test
	void aFailedStartGivesBackWhatEarlierDevicesReserved() {
		SimulatedDriver driver = SimulatedDriver.builder().devices(2).build();
		this.runner.withBean(CudaDriver.class, () -> driver)
			.withPropertyValues("cuda.pool.initial-size=1GiB", "cuda.pool.devices.1.limit=17GiB")
			.run((context) -> assertThat(context).hasFailed());
		assertThat(driver.everHadContext(0)).isTrue();
		assertThat(driver.allocatedBytes(0)).isZero();
	}

	@Test
	void onlyAutoFallsBackAndItWarns(CapturedOutput output) {
		CudaPoolProperties properties = new CudaPoolProperties();
		assertThatException().isThrownBy(() -> Drivers.choose(properties, NoGpu::driver))
			.isInstanceOf(CudaUnavailableException.class);
		properties.setDriver(CudaPoolProperties.Driver.AUTO);
		CudaDriver present = SimulatedDriver.create();
		assertThat(Drivers.choose(properties, () -> present)).isSameAs(present);
		assertThat(Drivers.choose(properties, NoGpu::driver).name()).isEqualTo("simulated");
		assertThat(output).containsPattern("WARN.*simulated.*No libcuda");
	}

	@Test
	void theReportOfNoGpuGivesTheCauseAndTheWayOut(CapturedOutput output) {
		assertThatException().isThrownBy(() -> start(NoGpu.class));
		assertThat(output).containsSubsequence("APPLICATION FAILED TO START", "No libcuda.", "Action:", "Install it.",
				"cuda.pool.driver");
	}

	@Test
	void theReportOfABadPropertyGivesItsOrigin(CapturedOutput output) {
		assertThatException().isThrownBy(() -> start(Plain.class, "--cuda.pool.devices.0.limit=0.8"));
		assertThat(output).containsSubsequence("APPLICATION FAILED TO START", "Property: cuda.pool.devices.0.limit",
				"Value: '0.8'", "Origin:", "commandLineArgs", "Action:", "80%");
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|', textBlock = """
			device-ids[0]=0 device-ids[1]=7                 | device-ids[1]
			device-ids[0]=0 device-ids[1]=0                 | device-ids[1]
			device-ids=0,7                                  | device-ids
			devices.0.limit=1GiB devices.7.limit=1GiB       | devices.7.limit
			tenants.a.limit=1GiB tenants.b+c.limit=1GiB     | tenants.b+c.limit
			tenants[a.b].limit=1GiB tenants[a.b].guaranteed=2GiB | tenants[a.b].guaranteed
			""")
	void theReportOfABadListOrGroupGivesTheOriginOfItsEntry(String settings, String entry, CapturedOutput output) {
		String[] arguments = ("driver=simulated " + settings).replaceAll("\\S+", "--cuda.pool.$0").split(" ");
		assertThatException().isThrownBy(() -> start(Plain.class, arguments));
		assertThat(output).contains("Origin: \"cuda.pool." + entry + "\"");
	}

	private static void start(Class<?> application, String... arguments) {
		new SpringApplicationBuilder(application).web(WebApplicationType.NONE).run(arguments).close();
	}

	record Holder(DevicePool cudaDevicePool1) {
	}

	static class Cache implements ReclaimHook {

		private final DeviceBuffer held;

		Cache(CudaPools pools) {
			this.held = pools.allocate(0, 32 << 20);
		}

		@Override
		public void reclaim(DevicePool pool, long bytes) {
			this.held.close();
		}

	}

	/** Hears of a change last, and only after a check has run. */
	static class SlowAvailability extends ApplicationAvailabilityBean {

		private final LivenessWatch watch;

		SlowAvailability(LivenessWatch watch) {
			this.watch = watch;
		}

		@Override
		public void onApplicationEvent(AvailabilityChangeEvent<?> event) {
			if (event.getState() == LivenessState.CORRECT) {
				this.watch.check();
			}
			super.onApplicationEvent(event);
		}

	}

	static class OwnBeans {

		@Bean
		CudaPools ownPools() {
			return CudaPools.create(SimulatedDriver.builder().devices(2).build());
		}

		@Bean
		CachingAllocator ownAllocator(CudaPools pools) {
			return new CachingAllocator(pools);
		}

		@Bean
		DevicePool cudaDevicePool0(CudaPools pools) {
			return pools.pools().get(1);
		}

	}

	@ImportAutoConfiguration(CudaPoolAutoConfiguration.class)
	static class Plain {

	}

	@ImportAutoConfiguration(CudaPoolAutoConfiguration.class)
	static class NoGpu {

		@Bean
		static CudaDriver driver() {
			throw new CudaUnavailableException("No libcuda.", "Install it.", null);
		}

	}

}
