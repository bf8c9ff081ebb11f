package io.cudapool.actuate;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.DeviceStats;
import io.cudapool.MemorySize;
import io.cudapool.SpillGroup;
import io.cudapool.TenantStats;
import io.cudapool.driver.simulated.SimulatedDriver;
import jakarta.servlet.Filter;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.LivenessState;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * The endpoint, health and the scrape, over HTTP on loopback.
 */
class WebEndpointTests {

	private static final long MIB = 1 << 20;

	private static Server server;

	private static CudaPools pools;

	@BeforeAll
	static void start() {
		server = new Server("management.endpoint.cudapool.access=unrestricted");
		pools = server.pools();
	}

	@AfterAll
	static void stop() {
		server.close();
	}

	@AfterEach
	void restore() {
		for (DevicePool pool : pools.pools()) {
			pool.resume();
			pool.removeTenant("team a");
			pool.setLimit(MemorySize.of("90%"));
			pool.setReleaseThreshold(MemorySize.of("100%"));
		}
		pools.emptyCache();
		pools.resetStats();
	}

	@Test
	void configpropsShowsSizesAsTheyAreWritten() {
		assertThat(server.json("GET", "configprops/cuda.pool").findValue("properties").toString())
			.contains("\"limit\":\"40%\"", "\"memory\":\"4GiB\"");
	}

	@Test
	void summaryHasEveryKindOfMemoryAndTheSums() {
		try (DeviceBuffer first = pools.allocate(0, MIB); DeviceBuffer second = pools.allocate(1, 2 * MIB)) {
			JsonNode body = server.json("GET", "cudapool");
			assertThat(body.get("driver").asString()).isEqualTo("simulated");
			assertThat(body.at("/total/usedBytes").asLong()).isEqualTo(first.sizeBytes() + second.sizeBytes());
			assertThat(body.at("/pinned/limitBytes").asLong()).isEqualTo(1024 * MIB);
			assertThat(body.at("/managed/limitBytes").asLong()).isEqualTo(4096 * MIB);
			assertThat(body.at("/devices/1").propertyNames()).contains("id", "name", "uuid", "state", "allocator",
					"limitBytes", "reservedBytes", "usedBytes", "cachedBytes", "peakUsedBytes", "peakReservedBytes",
					"releaseThresholdBytes", "hits", "misses", "failures", "waiting");
			assertThat(server.json("GET", "cudapool/1").get("usedBytes").asLong()).isEqualTo(2 * MIB);
			assertThat(server.json("GET", "cudapool/all").at("/devices/0/suspectedLeaks").isArray()).isTrue();
		}
	}

	@Test
	void blocksArePagedAndNameTheirHolders() {
		pools.scope().device(0).tenant("search").label("<b>x</b>").run((scope) -> {
			DeviceBuffer first = scope.allocate(4 * MIB);
			scope.allocate(4 * MIB);
			JsonNode all = server.json("GET", "cudapool/0/blocks?limit=999999");
			assertThat(all.get("limit").asInt()).isEqualTo(10_000);
			assertThat(all.get("blocks")).hasSize(all.get("count").asInt()).anySatisfy((block) -> {
				assertThat(block.get("address").asString()).isEqualTo("0x" + Long.toHexString(first.address()));
				assertThat(block.get("label").asString()).isEqualTo("<b>x</b>");
				assertThat(block.get("tenant").asString()).isEqualTo("search");
			});
			assertThat(server.json("GET", "cudapool/0/blocks?offset=1&limit=1").get("blocks"))
				.containsExactly(all.at("/blocks/1"));
		});
	}

	@Test
	void emptyingAllCachesReportsPinnedMemoryApart() {
		pools.allocate(0, 100 * MIB).close();
		pools.allocate(1, 100 * MIB).close();
		pools.pinned().allocate(MIB).close();
		long first = pools.pools().get(0).stats().reservedBytes();
		long second = pools.pools().get(1).stats().reservedBytes();
		long pinned = pools.pinned().stats().reservedBytes();
		assertThat(server.json("POST", "cudapool/0/empty-cache").get("releasedBytes").asLong()).isEqualTo(first);
		JsonNode body = server.json("POST", "cudapool/all/empty-cache");
		assertThat(body.get("releasedBytes").asLong()).isPositive().isEqualTo(second);
		assertThat(body.get("releasedPinnedBytes").asLong()).isPositive().isEqualTo(pinned);
		assertThat(body.at("/total/reservedBytes").asLong()).isZero();
	}

	@Test
	void spillingMovesIdleGroupsAndReportsTheirPlacesAndTraffic() {
		DevicePool pool = pools.pools().get(0);
		try (SpillGroup idle = pool.tenant("search").createSpillGroup("<idle>");
				SpillGroup held = pool.createSpillGroup("held")) {
			idle.allocate(8 * MIB).zero();
			held.allocate(4 * MIB);
			JsonNode body = pools.scope()
				.device(0)
				.using(held)
				.call((scope) -> server.json("POST", "cudapool/0/spill"));
			assertThat(body.get("releasedBytes").asLong()).isGreaterThanOrEqualTo(8 * MIB);
			assertThat(body.get("reservedBytes").asLong()).isEqualTo(4 * MIB);
			assertThat(body.get("spillGroups")).hasSize(2)
				.anySatisfy((group) -> assertThat(group.toString()).contains("\"name\":\"<idle>\"",
						"\"tenant\":\"search\"", "\"sizeBytes\":8388608", "\"resident\":false", "\"place\":\"host\""))
				.anySatisfy((group) -> assertThat(group.toString())
					.contains("\"name\":\"held\"", "\"resident\":true", "\"place\":\"device\"", "\"idleSeconds\":0")
					.doesNotContain("tenant"));
			assertThat(body.at("/spills/count").asLong()).isOne();
			assertThat(body.at("/spills/bytes").asLong()).isEqualTo(8 * MIB);
			assertThat(body.at("/spills/seconds").asDouble()).isPositive();
			assertThat(body.at("/restores/count").asLong()).isZero();
			assertThat(server.json("GET", "cudapool").at("/spilled/usedBytes").asLong()).isEqualTo(8 * MIB);
			pools.scope().device(0).using(idle).run((scope) -> assertThat(idle.isResident()).isTrue());
			assertThat(server.json("GET", "cudapool/0").at("/restores/bytes").asLong()).isEqualTo(8 * MIB);
		}
	}

	@Test
	void trimAndThresholdReleaseDownToASize() {
		pools.allocate(0, 2048 * MIB).close();
		assertThat(server.json("POST", "cudapool/0/trim/1.5GiB").get("reservedBytes").asLong()).isEqualTo(1536 * MIB);
		JsonNode body = server.json("POST", "cudapool/0/release-threshold/25%25");
		assertThat(body.get("releaseThresholdBytes").asLong()).isEqualTo(1024 * MIB);
		assertThat(server.json("POST", "cudapool/0/trim").get("reservedBytes").asLong()).isZero();
	}

	@Test
	void limitDrainAndResetTakeEffect() {
		pools.allocate(1, MIB).close();
		assertThat(server.json("POST", "cudapool/1/limit/2%20gb").get("limitBytes").asLong()).isEqualTo(2048 * MIB);
		assertThat(server.json("POST", "cudapool/1/drain").get("state").asString()).isEqualTo("draining");
		assertThat(server.json("GET", "health").get("status").asString()).isEqualTo("UP");
		assertThat(server.json("POST", "cudapool/1/resume").get("misses").asLong()).isOne();
		JsonNode body = server.json("POST", "cudapool/1/reset-stats");
		assertThat(body.get("misses").asLong()).isZero();
		assertThat(body.get("state").asString()).isEqualTo("ready");
	}

	@Test
	void aLimitThatOneDeviceRefusesChangesNone() {
		// Device 0 would take it, but the driver's pool on device 1 needs more.
		long before = pools.stats().total().limitBytes();
		HttpResponse<byte[]> response = server.send("POST", "cudapool/all/limit/4MiB");
		assertThat(response.statusCode()).isEqualTo(400);
		assertThat(response.body()).asString().contains("for device 1");
		assertThat(pools.stats().total().limitBytes()).isEqualTo(before);
	}

	@Test
	void aTenantIsAddedChangedAndRemovedWithItsMeters() {
		String meter = "cuda_pool_tenant_memory_guaranteed_bytes{device=\"1\",kind=\"device\",tenant=\"team a\"}";
		JsonNode added = server.json("POST", "cudapool/all/set-tenant/team%20a/1.5GiB/50%25");
		assertThat(added.get("devices")).hasSize(2).allSatisfy((device) -> {
			assertThat(device.at("/tenants/1/name").asString()).isEqualTo("team a");
			assertThat(device.at("/tenants/1/guaranteedBytes").asLong()).isEqualTo(1536 * MIB);
			assertThat(device.at("/tenants/1/limitBytes").asLong()).isEqualTo(2048 * MIB);
		});
		assertThat(server.send("GET", "prometheus").body()).asString().contains(meter + " 1.610612736E9");
		server.json("POST", "cudapool/1/set-tenant/team%20a/0/1MiB");
		assertThat(pools.pools()).map((pool) -> pool.tenant("team a").tryAllocate(2 * MIB).map((buffer) -> {
			buffer.close();
			return "served";
		}).orElse("refused")).containsExactly("served", "refused");
		assertThat(server.json("POST", "cudapool/0/remove-tenant/team%20a").get("tenants")).hasSize(1);
		assertThat(server.send("GET", "prometheus").body()).asString().contains(meter + " 0.0");
		assertThat(server.json("POST", "cudapool/all/remove-tenant/team%20a").at("/devices/1/tenants")).hasSize(1);
		assertThat(server.send("GET", "prometheus").body()).asString().contains("search").doesNotContain("team a");
	}

	@Test
	void aGuaranteeThatOneDeviceRefusesChangesNone() {
		pools.pools().get(1).setLimit(MemorySize.of("1GiB"));
		HttpResponse<byte[]> response = server.send("POST", "cudapool/all/set-tenant/team%20a/2GiB/100%25");
		assertThat(response.statusCode()).isEqualTo(400);
		assertThat(response.body()).asString().contains("for device 1");
		assertThat(pools.stats().devices()).flatMap(DeviceStats::tenants).map(TenantStats::name).containsOnly("search");
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|', textBlock = """
			GET  | 7                     | 404 | [0, 1]
			GET  | 7/blocks              | 404 | [0, 1]
			POST | x/trim                | 404 | [0, 1]
			POST | 0/explode             | 400 | empty-cache, trim
			GET  | 0/trim                | 400 | POST
			POST | 0/limit               | 400 | needs a value
			POST | 0/limit/0.8           | 400 | 80%
			POST | 0/limit/5GiB          | 400 | only 4 GiB
			POST | 0/trim/-1             | 400 | negative
			POST | 0/drain/now           | 400 | takes no value
			GET  | 0/blocks?offset=-1    | 400 | whole number
			GET  | all/log               | 400 | one device
			POST | all/record/many       | 400 | whole number
			POST | all/record/2000000    | 400 | 1000000
			POST | 0/limit/1GiB/2GiB     | 400 | takes one value
			POST | 0/set-tenant/a        | 400 | a name, a guarantee and a limit
			POST | 0/set-tenant/a/1GiB   | 400 | set-tenant/search/2GiB/40%25
			POST | 0/set-tenant/a/2G/1G  | 400 | limit
			POST | 0/set-tenant/a/0/0.8  | 400 | 80%
			POST | 0/set-tenant/%20/0/1G | 400 | blank
			POST | 7/set-tenant/a/0/1G   | 404 | [0, 1]
			POST | 0/remove-tenant       | 400 | needs a value
			POST | all/remove-tenant/a   | 404 | [search]
			""")
	void refusalsGiveTheReason(String method, String path, int status, String reason) {
		HttpResponse<byte[]> response = server.send(method, "cudapool/" + path);
		assertThat(response.statusCode()).isEqualTo(status);
		assertThat(JsonMapper.shared().readTree(response.body()).get("error").asString()).contains(reason);
	}

	@Test
	void recordingGivesALogAndASnapshot() {
		try (DeviceBuffer before = pools.allocate(0, 1111)) {
			assertThat(server.json("POST", "cudapool/0/record/100").get("recordingEvents").asInt()).isEqualTo(100);
			pools.allocate(0, 2222).close();
			assertThat(server.json("POST", "cudapool/0/record/0").get("recordingEvents").asInt()).isZero();
			HttpResponse<byte[]> log = server.send("GET", "cudapool/0/log", "Accept", "text/csv");
			assertThat(log.headers().firstValue("Content-Type")).hasValue("text/csv;charset=UTF-8");
			assertThat(log.body()).asString()
				.hasLineCount(4)
				.containsSubsequence(Long.toHexString(before.address()), ",1111,", "allocate", ",2222,", "free");
			assertThat(server.send("GET", "cudapool/0/log").body()).isEqualTo(log.body());
			HttpResponse<byte[]> snapshot = server.send("GET", "cudapool/0/snapshot");
			assertThat(snapshot.headers().firstValue("Content-Type")).hasValue("application/octet-stream");
			assertThat(snapshot.body()).startsWith(0x80).asString().contains("segments");
			assertThat(server.send("GET", "cudapool/7/log", "Accept", "text/csv").statusCode()).isEqualTo(404);
		}
	}

	@Test
	void prometheusGetsEveryMeter() {
		assertThat(server.send("GET", "prometheus").body()).asString()
			.contains("cuda_pool_memory_used_bytes{device=\"1\",kind=\"device\"}",
					"cuda_pool_memory_reserved_bytes{device=\"all\",kind=\"pinned\"}",
					"cuda_pool_memory_limit_bytes{device=\"all\",kind=\"managed\"}",
					"cuda_pool_allocations_total{device=\"0\",kind=\"device\",result=\"failed\"}", "cuda_pool_waiting{",
					"cuda_pool_wait_seconds_count{", "cuda_pool_leaks_total{", "cuda_pool_fragmentation{",
					"cuda_pool_failed{",
					"cuda_pool_tenant_memory_limit_bytes{device=\"0\",kind=\"device\",tenant=\"search\"}");
	}

	@Test
	void aFullPoolIsHealthy() {
		DevicePool pool = pools.pools().get(0);
		pool.setLimit(MemorySize.of("64MiB"));
		try (DeviceBuffer all = pool.allocate(64 * MIB)) {
			assertThat(pool.tryAllocate(all.sizeBytes())).isEmpty();
			JsonNode health = server.json("GET", "health").at("/components/cudaPool");
			assertThat(health.get("status").asString()).isEqualTo("UP");
			assertThat(health.at("/details/driver").asString()).isEqualTo("simulated");
			assertThat(server.send("GET", "health/liveness").statusCode()).isEqualTo(200);
		}
	}

	@Test
	void watchingGivesAnUnusedDeviceNoContext() {
		try (Server fresh = new Server("management.endpoint.cudapool.access=unrestricted")) {
			fresh.pools().allocate(1, MIB).close();
			for (String path : List.of("cudapool", "cudapool/all", "cudapool/0/blocks", "health", "prometheus")) {
				assertThat(fresh.send("GET", path).statusCode()).isEqualTo(200);
			}
			for (String action : List.of("empty-cache", "trim", "reset-stats", "limit/1GiB", "drain", "resume",
					"set-tenant/a/1MiB/1GiB", "remove-tenant/a")) {
				fresh.json("POST", "cudapool/all/" + action);
			}
			assertThat(fresh.json("GET", "cudapool/0").get("state").asString()).isEqualTo("idle");
			assertThat(fresh.driver().everHadContext(0)).isFalse();
		}
	}

	@Test
	void byDefaultItIsReadOnlyAndAFailedDeviceEndsLiveness() throws InterruptedException {
		try (Server fresh = new Server()) {
			assertThat(fresh.send("POST", "cudapool/0/empty-cache").statusCode()).isIn(404, 405);
			assertThat(fresh.send("POST", "cudapool/0/set-tenant/a/0/1GiB").statusCode()).isIn(404, 405);
			CountDownLatch broken = new CountDownLatch(1);
			fresh.context.addApplicationListener((event) -> {
				if (event instanceof AvailabilityChangeEvent<?> change && change.getState() == LivenessState.BROKEN) {
					broken.countDown();
				}
			});
			fresh.pools().allocate(1, MIB).close();
			fresh.driver().injectStickyError(1);
			assertThat(broken.await(30, TimeUnit.SECONDS)).isTrue();
			assertThat(fresh.send("GET", "health/liveness").statusCode()).isEqualTo(503);
			assertThat(fresh.send("GET", "health/cudaPool").body()).asString().contains("DOWN", "error 700");
			JsonNode body = fresh.json("GET", "cudapool");
			assertThat(body.get("failedDevices")).extracting(JsonNode::asInt).containsExactly(1);
			assertThat(body.at("/devices/1/error").asString()).contains("700");
			assertThat(body.at("/total/reservedBytes").asLong()).isZero();
		}
	}

	@EnableAutoConfiguration
	static class Application {

		/** Filters are made before other beans, and may inject a device's pool too. */
		@Bean
		Filter earlyFilter(DevicePool cudaDevicePool1) {
			return (request, response, chain) -> chain.doFilter(request, response);
		}

	}

	private static final class Server implements AutoCloseable {

		private final HttpClient client = HttpClient.newHttpClient();

		private final ConfigurableApplicationContext context;

		Server(String... properties) {
			this.context = new SpringApplicationBuilder(Application.class).registerShutdownHook(false)
				.properties(properties)
				.run(Stream
					.of("server.address=127.0.0.1", "server.port=0", "spring.main.banner-mode=off",
							"management.endpoints.web.exposure.include=cudapool,health,prometheus,configprops",
							"management.endpoint.configprops.show-values=always",
							"management.endpoint.health.show-details=always", "cuda.pool.driver=simulated",
							"cuda.pool.simulated.count=2", "cuda.pool.simulated.memory=4GiB",
							"cuda.pool.devices.1.allocator=driver", "cuda.pool.tenants.search.limit=40%")
					.map((property) -> "--" + property)
					.toArray(String[]::new));
		}

		CudaPools pools() {
			return this.context.getBean(CudaPools.class);
		}

		SimulatedDriver driver() {
			return (SimulatedDriver) pools().driver();
		}

		JsonNode json(String method, String path) {
			HttpResponse<byte[]> response = send(method, path);
			assertThat(response.statusCode()).as(() -> new String(response.body())).isEqualTo(200);
			return JsonMapper.shared().readTree(response.body());
		}

		HttpResponse<byte[]> send(String method, String path, String... headers) {
			String port = this.context.getEnvironment().getProperty("local.server.port");
			HttpRequest.Builder request = HttpRequest
				.newBuilder(URI.create("http://127.0.0.1:" + port + "/actuator/" + path))
				.method(method, BodyPublishers.noBody());
			try {
				return this.client.send(((headers.length > 0) ? request.headers(headers) : request).build(),
						BodyHandlers.ofByteArray());
			}
			catch (IOException | InterruptedException ex) {
				throw new AssertionError(ex);
			}
		}

		@Override
		public void close() {
			this.context.close();
		}

	}

}
