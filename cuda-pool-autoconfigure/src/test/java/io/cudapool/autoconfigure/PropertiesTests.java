package io.cudapool.autoconfigure;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import java.util.function.Consumer;

import io.cudapool.AllocatorType;
import io.cudapool.CudaPools;
import io.cudapool.DeviceStats;
import io.cudapool.LeakDetection;
import io.cudapool.PeerAccess;
import io.cudapool.TenantStats;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.MutablePropertySources;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.ByteArrayResource;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatNoException;
import static org.assertj.core.api.Assertions.tuple;

/**
 * Properties as YAML and the environment hand them over, on two devices of 16 GiB.
 */
@ExtendWith(OutputCaptureExtension.class)
class PropertiesTests {

	private static final long GIB = 1L << 30;

	@ParameterizedTest
	@ValueSource(strings = { "4GiB", "4Gi", "4GB", "4G", "4g", "4 gb", "25%", "25 %", "'25\u00a0%'", "4294967296",
			"4096.0MB", "'${size:4GiB}'" })
	void everySpellingOfASizeMeansTheSame(String size) {
		withPools("limit: " + size, (pools) -> assertThat(stats(pools, 0).limitBytes()).isEqualTo(4 * GIB));
	}

	@Test
	void aFileFromWindowsWithEveryPropertyReachesThePools() {
		String file = """
				\uFEFFcuda:
				  pool:
				    enabled: yes
				    driver: Simulated
				    device-ids: [0, 1]
				    limit: 50%
				    initial-size: 0
				    allocator: auto
				    release-threshold: 1.5GB
				    idle-trim: 0
				    acquireTimeout: 5 s
				    max_waiters: 3
				    zero-on-reuse: false
				    shareable: false
				    peer-access: {}
				    shutdown-timeout: PT1S
				    devices:
				      1: { limit: 12GiB, allocator: driver, initial-size: 1GiB, peer-access: { 0: read-write } }
				    pinned: { limit: 2GiB }
				    managed: { limit: 25% }
				    tenants:
				      search: { guaranteed: 2GiB, limit: 25% }
				      batch: {}
				      "[team a.b]":
				    leak-detection: { mode: off, threshold: 1m }
				    simulated: { count: 2, memory: 16GiB }
				""";
		runner(file.replace("\n", "\r\n"), Map.of()).run((context) -> {
			CudaPools pools = context.getBean(CudaPools.class);
			assertThat(pools.stats().devices())
				.extracting(DeviceStats::limitBytes, DeviceStats::allocator, DeviceStats::reservedBytes,
						DeviceStats::releaseThresholdBytes)
				.containsExactly(tuple(8 * GIB, AllocatorType.PAGED, 0L, 3 * GIB / 2),
						tuple(12 * GIB, AllocatorType.DRIVER, GIB, 3 * GIB / 2));
			assertThat(stats(pools, 0).tenants())
				.extracting(TenantStats::name, TenantStats::guaranteedBytes, TenantStats::limitBytes)
				.containsExactly(tuple("search", 2 * GIB, 4 * GIB), tuple("batch", 0L, 8 * GIB),
						tuple("team a.b", 0L, 8 * GIB));
			assertThat(pools.pools().get(1).acquireTimeout()).isEqualTo(Duration.ofSeconds(5));
			assertThat(pools.pinned().stats().limitBytes()).isEqualTo(2 * GIB);
			assertThat(pools.managedStats().limitBytes()).isEqualTo(8 * GIB);
			CudaPoolProperties properties = context.getBean(CudaPoolProperties.class);
			assertThat(properties.getLeakDetection().getMode()).isEqualTo(LeakDetection.OFF);
			assertThat(properties.getMaxWaiters()).isEqualTo(3);
			assertThat(properties.getDevices().get("1").getPeerAccess()).containsEntry("0", PeerAccess.READ_WRITE);
		});
	}

	@ParameterizedTest
	@ValueSource(strings = { "", "peer-access: {}", "peer-access:", "devices: {}", "devices: []", "devices: {1: {}}",
			"devices: {1: }", "tenants:", "pinned:", "leak-detection: {}", "device-ids: 0, 1", "device-ids: [1, '0']" })
	void anEmptyGroupChangesNothing(String setting) {
		withPools(setting, (pools) -> assertThat(pools.stats().devices()).extracting(DeviceStats::limitBytes)
			.containsExactly(16 * GIB * 9 / 10, 16 * GIB * 9 / 10));
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
			limit: 0.8                              | limit '0.8'                  | 80%
			limit: 1,5GB                            | limit '1,5GB'                | comma
			limit: -1                               | limit '-1'                   | negative
			limit: 101%                             | limit '101%'                 | over 100%
			limit: 17GiB                            | limit '17GiB'                | only 16 GiB
			limit: 80                               | limit '80'                   | with its unit
			limit: 0                                | limit '0'                    | at least
			limit:                                  | limit ''                     | empty
			limit: ${NOWHERE}                       | limit '${NOWHERE}'           | placeholder
			limit: [4GiB]                           | limit[0] '4GiB'              | plain value
			limt: 4GiB                              | limt '4GiB'                  | leak-detection, limit
			limit:4GiB                              | pool 'limit:4GiB'            | space after each colon
			pinned: 1GiB                            | pinned '1GiB'                | are limit
			pinned: {limit: 10%}                    | pinned.limit '10%'           | 1GiB
			leak-detection: off                     | leak-detection 'false'       | mode, threshold
			leak-detection: {mode: on}              | mode 'true'                  | off, sampled, all
			acquire-timeout: 30                     | acquire-timeout '30'         | no unit
			idle-trim: 1:30                         | idle-trim '90'               | no unit
			idle-trim: 1.5m                         | idle-trim '1.5m'             | 500ms
			shutdown-timeout: -1s                   | shutdown-timeout '-1s'       | negative
			max-waiters: 1.5                        | max-waiters '1.5'            | whole number
			allocator: 1                            | allocator '1'                | auto, paged, segmented, driver
			driver: gpu                             | driver 'gpu'                 | cuda, simulated, auto
			enabled: ture                           | enabled 'ture'               | true or false
			shareable: true                         | shareable 'true'             | allocator to driver
			device-ids: [0, 2]                      | device-ids '2'               | simulated.count
			device-ids: [1, 1]                      | device-ids '1,1'             | twice
			device-ids: []                          | device-ids ''                | Remove it
			device-ids:                             | device-ids ''                | Remove it
			device-ids: GPU-51                      | device-ids 'GPU-51'          | several
			devices: {1: {limit: 17GiB}}            | devices.1.limit '17GiB'      | device 1
			devices: {1: {limit: 0.5}}              | limit '0.5'                  | 80%
			devices: {1: {limt: 1GiB}}              | limt '1GiB'                  | initial-size, limit
			devices: {1: 4GiB}                      | '4GiB'                       | group
			devices: {2: {limit: 1GiB}}             | devices.2 '2'                | No such device
			devices: {1: {peer-access: {5: read}}}  | devices.1.peer-access.5      | No such device
			peer-access: {1: write}                 | 'write'                      | none, read, read-write
			peer-access: read                       | peer-access 'read'           | peer-access.1: read-write
			tenants: {a: {guaranteed: 50%, limit: 1GiB}} | tenants.a.guaranteed '50%' | tenant's limit
			tenants: {a: {quota: 1GiB}}             | tenants.a.quota              | guaranteed, limit
			tenants: [a, b]                         | tenants[0] 'a'               | group
			tenants: {team a: {limit: 1GiB}}        | tenants 'team a'             | [team a]
			tenants: {'[a-b]': {limit: 1GiB}, ab: {limit: 2GiB}} | tenants.ab 'ab' | same tenant
			simulated: {count: 0}                   | simulated.count '0'          | 1 to 64
			simulated: {memory: 50%}                | simulated.memory '50%'       | 16GiB
			""")
	void aBadPropertyStopsStartUpWithItsNameValueAndRemedy(String setting, String named, String advice) {
		runner(yaml(setting), Map.of()).run((context) -> {
			assertThat(context).hasFailed();
			assertThat(NestedExceptionUtils.getMostSpecificCause(context.getStartupFailure()))
				.isInstanceOf(InvalidPropertyException.class)
				.hasMessageStartingWith("Invalid cuda.pool")
				.hasMessageContainingAll(named, advice);
		});
	}

	@Test
	void environmentVariablesOverrideTheFileAndUnknownOnesOnlyWarn(CapturedOutput output) {
		Map<String, Object> variables = Map.of("CUDA_POOL_DEVICES_1_LIMIT", "2GiB", "CUDA_POOL_ACQUIRE_TIMEOUT", "2s",
				"CUDA_POOL_RELEASETHRESHOLD", "1GiB", "CUDA_POOL_DEVICE_IDS", "1", "CUDA_POOL_PORT",
				"tcp://127.0.0.1:80", "CUDA_POOL_DEVICES_1_LIMT", "1GiB", "CUDA_VERSION", "13", "CUDA_POOL", "x");
		runner(yaml("devices: {1: {limit: 8GiB}}"), variables).run((context) -> {
			CudaPools pools = context.getBean(CudaPools.class);
			assertThat(pools.pools()).singleElement().satisfies((pool) -> {
				assertThat(pool.stats().limitBytes()).isEqualTo(2 * GIB);
				assertThat(pool.stats().releaseThresholdBytes()).isEqualTo(GIB);
				assertThat(pool.acquireTimeout()).isEqualTo(Duration.ofSeconds(2));
			});
			assertThat(output.getAll().lines().filter((line) -> line.contains("is ignored"))).hasSize(2);
			assertThat(output).contains("CUDA_POOL_PORT is ignored", "CUDA_POOL_DEVICES_1_LIMT is ignored");
		});
	}

	@ParameterizedTest
	@ValueSource(strings = { "CUDA_POOL_TENANTS_IMAGESEARCH_LIMIT", "CUDA_POOL_TENANTS_IMAGE_SEARCH_LIMIT" })
	void aVariableOverridesATenantWithoutMakingAnother(String variable) {
		runner(yaml("tenants: {image-search: {guaranteed: 1GiB, limit: 8GiB}}"), Map.of(variable, "2GiB"))
			.run((context) -> assertThat(stats(context.getBean(CudaPools.class), 0).tenants())
				.extracting(TenantStats::name, TenantStats::guaranteedBytes, TenantStats::limitBytes)
				.containsExactly(tuple("image-search", GIB, 2 * GIB)));
	}

	@ParameterizedTest
	@ValueSource(strings = { "CUDA_POOL_TENANTS_LIMIT", "CUDA_POOL_TENANTS_BATCH", "CUDA_POOL_DEVICES_LIMIT",
			"CUDA_POOL_DEVICES_7", "CUDA_POOL_PINNED", "CUDA_POOL_TENANTS" })
	void aVariableThatIsSaidToBeIgnoredChangesNothing(String variable, CapturedOutput output) {
		runner(yaml("tenants: {batch: }"), Map.of(variable, "2GiB")).run((context) -> {
			assertThat(stats(context.getBean(CudaPools.class), 0).tenants()).extracting(TenantStats::name)
				.containsExactly("batch");
			assertThat(output).contains(variable + " is ignored");
		});
	}

	@Test
	void anEmptyGroupHidesNoVariable() {
		Map<String, Object> variables = Map.of("CUDA_POOL_PINNED_LIMIT", "2GiB", "CUDA_POOL_DEVICES_1_LIMIT", "3GiB",
				"CUDA_POOL_TENANTS_A_LIMIT", "1GiB");
		runner(yaml("{pinned: , devices: {}, tenants: {a: {}}, simulated: {}}"), variables).run((context) -> {
			CudaPools pools = context.getBean(CudaPools.class);
			assertThat(pools.pinned().stats().limitBytes()).isEqualTo(2 * GIB);
			assertThat(stats(pools, 1).limitBytes()).isEqualTo(3 * GIB);
			assertThat(stats(pools, 1).tenants()).extracting(TenantStats::limitBytes).containsExactly(GIB);
		});
	}

	@Test
	void indentationCopiedFromAWebPageIsNotPassedOver() {
		runner(yaml("limit: 1GiB").replace("  ", "\u00a0\u00a0"), Map.of())
			.run((context) -> assertThat(context).getFailure().rootCause().hasMessageContaining("no-break spaces"));
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|', textBlock = """
			limit: 1GiB                      | limit
			device-ids: [0]                  | device-ids[0]
			pinned: {limit: 2GiB}            | pinned.limit
			tenants: {search: {limit: 1GiB}} | tenants.search.limit
			""")
	void aSettingBesideThePrefixGetsAWarning(String setting, String key, CapturedOutput output) {
		runner("cuda:\n  pool:\n  " + setting + "\n  home: /opt\n", Map.of()).run((context) -> {
			assertThat(context).hasNotFailed();
			assertThat(output).contains("cuda." + key + " does not reach").doesNotContain("cuda.home");
		});
	}

	private static void withPools(String setting, Consumer<CudaPools> check) {
		runner(yaml(setting), Map.of()).run((context) -> check.accept(context.getBean(CudaPools.class)));
	}

	private static String yaml(String setting) {
		return "cuda:\n  pool:\n    " + setting + "\n";
	}

	private static DeviceStats stats(CudaPools pools, int device) {
		return pools.stats().devices().get(device);
	}

	private static ApplicationContextRunner runner(String yaml, Map<String, Object> variables) {
		return new ApplicationContextRunner().withConfiguration(AutoConfigurations.of(CudaPoolAutoConfiguration.class))
			.withInitializer((context) -> {
				MutablePropertySources sources = context.getEnvironment().getPropertySources();
				sources.replace("systemEnvironment",
						new SystemEnvironmentPropertySource("systemEnvironment", variables));
				assertThatNoException().isThrownBy(() -> new YamlPropertySourceLoader()
					.load("file", new ByteArrayResource(yaml.getBytes(StandardCharsets.UTF_8)))
					.forEach(sources::addLast));
				sources.addLast(new MapPropertySource("machine",
						Map.of("cuda.pool.driver", "simulated", "cuda.pool.simulated.count", "2")));
				ConfigurationPropertySources.attach(context.getEnvironment());
			});
	}

}
