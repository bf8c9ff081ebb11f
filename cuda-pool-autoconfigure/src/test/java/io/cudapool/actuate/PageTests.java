package io.cudapool.actuate;

import java.net.URI;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import ai.onnxruntime.OrtException;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.DeviceStats;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.PinnedBuffer;
import io.cudapool.SpillGroup;
import io.cudapool.TenantStats;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.memory.Models;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.guest.onnx.OnnxModel;
import io.cudapool.guest.onnx.OnnxModels;
import io.cudapool.guest.onnx.TestModel;
import io.cudapool.metrics.CudaPoolMetrics;
import io.cudapool.support.IdleModel;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.tuple;
import static org.assertj.core.api.Assertions.within;

/**
 * The page in Chromium.
 */
@Tag("browser")
class PageTests {

	private static final long MIB = 1 << 20;

	private static final String MARKUP = "<img><b>&amp;</b>";

	private static Browser browser;

	/** Not before all, where a skip's reason would go unreported. */
	@BeforeEach
	void start() {
		if (browser == null) {
			browser = new Browser();
		}
		browser.reset();
	}

	@AfterAll
	static void stop() {
		if (browser != null) {
			browser.close();
			browser = null;
		}
	}

	@Test
	void showsAPoolAtWorkAndKeepsUsersTextAsText() {
		try (PageServer server = new PageServer("cuda.pool.tenants[" + MARKUP + "].limit=1GiB",
				"cuda.pool.leak-detection.mode=all", "cuda.pool.leak-detection.threshold=1ms",
				"cuda.pool.acquire-timeout=10m"); PinnedBuffer pinned = server.pools().pinned().allocate(8 * MIB)) {
			DevicePool pool = server.pool(0);
			DeviceBuffer held = pool.tenant(MARKUP).allocate(768 * MIB).label(MARKUP);
			pool.allocate(256 * MIB).close();
			pool.allocate(256 * MIB).close();
			pool.defaultStream().synchronize();
			browser.open(server.page());
			browser.awaitText("#device-0 .figures", "768 MiB", "256 MiB", "2 GiB", "33.3%", "1 hit, 2 misses");
			assertThat(browser.text("#simulated")).contains("Simulated");
			assertThat(browser.text("#kinds")).containsSubsequence("Pinned", pinned.sizeBytes() / MIB + " MiB", "1 GiB",
					"Managed", "4 GiB");
			assertThat(browser.text("#device-0 .tenants")).containsSubsequence(MARKUP, "768 MiB", "1 GiB");
			browser.awaitText("#device-0 .map-summary", "768 MiB used, 256 MiB free");
			assertThat(browser.share("#device-0 .map", "used") / browser.share("#device-0 .map", "free")).isCloseTo(3,
					within(0.1));
			browser.await(() -> assertThat(browser.share("#device-0 .chart", "used")).isPositive());

			browser.press("TAB", "ENTER");
			browser.awaitText("#device-0 .outcome", PageServer.WRITABLE);
			assertThat(browser.requests("/trim")).isZero();
			browser.press("TAB", "TAB", "TAB", "TAB", "TAB", "HOME");
			browser.awaitText("#device-0 .map-detail", Long.toHexString(held.address()),
					"tenant " + MARKUP + " · " + MARKUP);
			browser.press("ARROW_RIGHT");
			browser.awaitText("#device-0 .map-detail", "256 MiB free");
			browser.awaitText("#device-0 .leaks", "768 MiB");
			browser.press("TAB", "ENTER");

			CompletableFuture<DeviceBuffer> waiter = pool.acquireAsync(1536 * MIB);
			browser.awaitText("#device-0 .waiting-now", "1");
			assertThat(browser.text("#device-0 .leaks")).as("The stack stays open across polls")
				.contains("768 MiB " + MARKUP, "PageTests.showsAPoolAtWork");
			assertThat(browser.evaluate("return document.querySelectorAll('img, b').length")).isEqualTo(0L);

			browser.resize(360, 740);
			browser.prefer("dark");
			browser.await(() -> assertThat(browser.share("#device-0 .map", "used")).isGreaterThan(0.5));
			assertThat(browser
				.evaluate("return document.documentElement.scrollWidth - document.documentElement.clientWidth"))
				.isEqualTo(0L);
			waiter.cancel(false);
			held.close();
			pinned.close();
			browser.awaitText("#device-0 .leak-count", "None");
			assertThat(browser.text("#device-0 .leaks")).isEmpty();
			assertThat(browser.complaints()).isEmpty();
		}
	}

	@Test
	void listsAHundredThousandBlocksOnlyWhenTheyHaveChanged() {
		try (PageServer server = new PageServer("cuda.pool.leak-detection.mode=off")) {
			DevicePool pool = server.pool(0);
			List<DeviceBuffer> buffers = IntStream.range(0, 100_000).mapToObj((i) -> pool.allocate(4096)).toList();
			browser.open(server.page());
			browser.awaitText("#device-0 .map-summary", "100,0", "391 MiB used");
			assertThat((Long) browser.evaluate("return document.querySelectorAll('*').length")).isLessThan(500);
			awaitPolls(2);
			assertThat(browser.requests("/map")).isOne();
			browser.click("#device-0 .refresh");
			browser.await(() -> assertThat(browser.requests("/map")).isEqualTo(2));
			CudaStream stream = pool.createStream();
			DeviceBuffer busy = pool.allocate(stream, 256 * MIB);
			try (SimulatedDriver.Hold hold = server.driver().hold(stream.handle())) {
				busy.zero().close();
				browser.awaitText("#device-0 .map-summary", "pending");
				assertThat(browser.share("#device-0 .map", "pending")).isBetween(0.25, 0.45);
			}
			buffers.forEach(DeviceBuffer::close);
		}
	}

	@Test
	void followsTheDevicesAndTheServerThroughTheirStates() {
		URI page;
		try (PageServer server = new PageServer(PageServer.WRITABLE, "cuda.pool.devices.0.initial-size=128MiB")) {
			page = server.page();
			server.pool(0).allocate(512 * MIB).close();
			long cached = server.pool(0).stats().cachedBytes() / MIB;
			browser.open(page);
			browser.awaitText("#device-1", "idle", "Not used yet");
			browser.click("#device-0 .trim");
			browser.awaitText("#device-0 .outcome", "Trim released " + (cached - 128) + " MiB.");
			browser.click("#device-0 .empty-cache");
			browser.awaitText("#device-0 .outcome", "Empty cache released 128 MiB.");
			browser.awaitText("#device-0 .map-summary", "0 blocks");
			browser.click("#device-1 .trim");
			browser.awaitText("#device-1 .outcome", "Trim released nothing.");
			assertThat(server.driver().everHadContext(1)).isFalse();

			server.pool(0).drain();
			server.pool(1).allocate(MIB).close();
			server.driver().injectStickyError(1);
			browser.awaitText("#device-0", "draining", "takes no new work");
			browser.awaitText("#device-1 .condition", "Failed", "700");
			assertThat(browser.text("#total")).contains("1 failed");
			assertThat(browser.text("#troubles")).containsSubsequence("Device 1 has failed", "Device 0 is draining");
			assertThat(browser.text("#health.bad")).isEqualTo("in trouble");
			assertThat(browser.has("header .good")).isFalse();
			assertThat(browser.complaints()).isEmpty();
		}
		browser.awaitText("#offline", "not answering", "These figures are from");
		assertThat(browser.text("#health")).isEmpty();
		try (PageServer server = new PageServer("server.port=" + page.getPort(), "cuda.pool.simulated.count=1")) {
			browser.awaitText("#connection", "live");
			assertThat(browser.text("#offline")).isEmpty();
			assertThat(browser.text("#devices")).contains(server.pool(0).state().toString()).doesNotContain("Device 1");
			assertThat(browser.text("#restarted")).contains("has restarted");
			assertThat(browser.text("#troubles")).isEmpty();
			assertThat(browser.has("#device-0 .outcome")).isFalse();
			server.pool(0).createStream().close();
			browser.awaitText("#device-0 .map-summary", "No memory is reserved");
			browser.click("#device-0 .trim");
			browser.awaitText("#device-0 .outcome", "Writes are off");
		}
	}

	@Test
	void runsEveryOperationOfTheEndpoint(@TempDir Path downloads) {
		try (PageServer server = new PageServer(PageServer.WRITABLE);
				SpillGroup group = server.pool(0).createSpillGroup("index")) {
			DevicePool pool = server.pool(0);
			pool.allocate(64 * MIB).close();
			browser.saveDownloadsIn(downloads);
			browser.open(server.page());
			browser.awaitText("#device-0 .cached-now", "64 MiB");
			browser.doubleClick("#device-0 .empty-cache", () -> browser.awaitText("#device-0 .outcome", "released"));
			assertThat(browser.text("#device-0 .outcome")).endsWith("Empty cache released 64 MiB.");
			assertThat(browser.requests("/empty-cache")).isOne();

			group.allocate(8 * MIB);
			press("spill", "1 group left the card. That and emptying the cache freed 8 MiB.");
			assertThat(browser.text("#device-0 .spilling")).contains("on the host", "1 spill of 8 MiB");

			browser.click("#device-0 .drain");
			assertThat(browser.confirm(false)).contains("Drain device 0?");
			browser.click("#device-0 .drain");
			browser.confirm(true);
			browser.awaitText("#device-0 .outcome", "The drain began.");
			assertThat(browser.requests("/drain")).isOne();
			assertThat(pool.state()).isEqualTo(DeviceState.DRAINING);
			press("resume", "resumed");
			assertThat(pool.state()).isEqualTo(DeviceState.READY);

			browser.click("#device-0 .settings summary");
			submit("set-limit", "new-limit", "1TiB");
			browser.awaitText("#device-0 .outcome.bad", "only 4 GiB");
			submit("set-limit", "new-limit", "1.5 GiB");
			browser.awaitText("#device-0 .outcome", "The limit was set to 1.5 GiB.");
			submit("release-threshold", "new-threshold", "12.5%");
			browser.awaitText("#device-0 .outcome", "threshold was set to 512 MiB.");

			String name = "<b> a?b#c&d+é";
			browser.fill("#device-0 .tenant-guarantee", "64MiB");
			for (String unfit : List.of("..", "a/b")) {
				submit("set-tenant", "tenant-name", unfit);
				browser.awaitText("#device-0 .outcome.bad", "“" + unfit + "” cannot be part of a web address");
			}
			submit("set-tenant", "tenant-name", name);
			browser.awaitText("#device-0 .outcome", "Tenant “" + name + "” now has a guarantee of 64 MiB");
			assertThat(pool.stats().tenants()).extracting(TenantStats::name, TenantStats::guaranteedBytes)
				.containsExactly(tuple(name, 64 * MIB));
			browser.click("#device-0 .old-tenant option:last-child");
			browser.click("#device-0 .remove-tenant");
			browser.confirm(true);
			browser.awaitText("#device-0 .outcome", "was removed");
			assertThat(pool.stats().tenants()).isEmpty();

			press("record", "100,000 events");
			assertThat(browser.text("#device-0 .recording")).contains("100,000 events", "slower");
			assertThat(browser.text("#troubles")).contains("Device 0 is recording");
			pool.allocate(123_456).close();
			press("stop-recording", "stopped");
			assertThat(browser.text("#device-0 .recording")).isEmpty();
			press("log", "Downloaded cuda-pool-device-0.csv");
			press("snapshot", "Downloaded cuda-pool-device-0.pickle");
			browser.await(() -> {
				assertThat(downloads.resolve("cuda-pool-device-0.csv")).content().contains(",123456,");
				assertThat(downloads.resolve("cuda-pool-device-0.pickle")).binaryContent().startsWith(0x80);
			});
			press("reset-stats", "reset");
			assertThat(pool.stats().misses()).isZero();
			assertThat(server.driver().everHadContext(1)).isFalse();
		}
	}

	@Test
	void putsTroubleAtTheTop() {
		try (PageServer server = new PageServer("cuda.pool.acquire-timeout=10m", "cuda.pool.pinned.limit=4MiB")) {
			DevicePool pool = server.pool(0);
			pool.setTenant(MARKUP, MemorySize.of("0"), MemorySize.of("1GiB"));
			DeviceBuffer held = pool.tenant(MARKUP).allocate(64 * MIB);
			browser.open(server.page());
			browser.awaitText("#health.good", "healthy");
			assertThat(browser.text("#troubles")).isEmpty();

			pool.setTenant(MARKUP, MemorySize.of("0"), MemorySize.of("32MiB"));
			CompletableFuture<DeviceBuffer> waiter = pool.acquireAsync(2040 * MIB);
			browser.awaitText("#troubles", "Device 0 has 1 request waiting", MARKUP + "”, that uses 64 MiB, above");
			assertThat(browser.text("#health.warn")).isEqualTo("needs attention");
			waiter.cancel(false);

			pool.setLimit(MemorySize.of("8MiB"));
			browser.awaitText("#troubles .bad", "Device 0 uses 64 MiB, above its limit of 8 MiB.");
			held.close();
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> pool.allocate(16 * MIB));
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> server.pools().pinned().allocate(16 * MIB));
			browser.open(server.page());
			browser.awaitText("#troubles",
					"Device 0 had 1 request fail in the last minute, for want of memory (too-large)",
					"Pinned memory had 1");
			assertThat(browser.text("#health.bad")).isEqualTo("in trouble");
			assertThat(browser.text("#device-0 .failures-now.attention")).isEqualTo("1");
			assertThat(browser.has(".good:not(:empty)")).as("Anything green").isFalse();
		}
	}

	@Test
	void isNotHealthyWhileRequestsFailOnADriverErrorOrNameARemovedTenant() {
		try (PageServer server = new PageServer("cuda.pool.tenants.acme.limit=1GiB")) {
			browser.open(server.page());
			browser.awaitText("#health.good", "healthy");
			server.driver().failNext("createPage", 999);
			assertThatExceptionOfType(CudaDriverException.class)
				.isThrownBy(() -> server.pools().scope().device(0).run((scope) -> scope.allocate(MIB)));
			browser.awaitText("#troubles", "Device 0 had 1 request fail in the last minute, on a driver error", "999");
			server.pool(1).removeTenant("acme");
			assertThatExceptionOfType(IllegalArgumentException.class)
				.isThrownBy(() -> server.pools().scope().device(1).tenant("acme").open());
			browser.awaitText("#troubles", "Device 1 had 1 request fail", "removed tenant", "no tenant 'acme'");
			assertThat(browser.text("#health.bad")).isEqualTo("in trouble");
			assertThat(browser.text("#device-1 .failures-now")).isEqualTo("1");
		}
	}

	@Test
	void changesOneHalfOfATenantsBudgetAndKeepsTheOtherToTheByte() {
		try (PageServer server = new PageServer(PageServer.WRITABLE, "cuda.pool.tenants.acme.guaranteed=10%",
				"cuda.pool.tenants.acme.limit=75%")) {
			long guarantee = server.pool(0).stats().tenants().get(0).guaranteedBytes();
			browser.open(server.page());
			browser.awaitText("#connection", "live");
			browser.click("#device-0 .settings summary");
			browser.fill("#device-0 .tenant-name", "Acme ");
			assertThat(List.of("guarantee", "limit")).map((field) -> browser.value("#device-0 .tenant-" + field))
				.containsExactly("410 MiB", "3 GiB");
			submit("set-tenant", "tenant-limit", "1GiB");
			browser.awaitText("#device-0 .outcome.good",
					"Tenant “acme” now has a guarantee of 410 MiB and a limit of 1 GiB on device 0.");
			assertThat(server.pools().stats().devices()).flatMap(DeviceStats::tenants)
				.extracting(TenantStats::name, TenantStats::guaranteedBytes, TenantStats::limitBytes)
				.containsExactly(tuple("acme", guarantee, 1024 * MIB), tuple("acme", guarantee, 2048 * MIB));

			browser.click("#device-0 .set-everywhere");
			submit("set-tenant", "tenant-guarantee", "64MiB");
			browser.awaitText("#device-0 .outcome.good", "a guarantee of 64 MiB and a limit of 1 GiB on all devices.");
			assertThat(server.pool(1).stats().tenants().get(0).limitBytes()).isEqualTo(1024 * MIB);

			browser.click("#device-0 .old-tenant option:last-child");
			browser.click("#device-0 .remove-everywhere");
			browser.click("#device-0 .remove-tenant");
			assertThat(browser.confirm(true)).contains("from all devices");
			browser.awaitText("#device-0 .outcome.good", "was removed from all devices");
			assertThat(server.pools().stats().devices()).flatMap(DeviceStats::tenants).isEmpty();
		}
	}

	@Test
	void theMapFollowsTwoGroupsOfOneSizeThatSwapPlacesAndEveryGroupCanBeSeen() {
		try (PageServer server = new PageServer()) {
			DevicePool pool = server.pool(0);
			List<SpillGroup> groups = IntStream.range(0, 12)
				.mapToObj((i) -> pool.createSpillGroup("index-" + i))
				.toList();
			for (SpillGroup group : groups) {
				group.allocate(8 * MIB);
				group.spill();
			}
			server.pools().scope().using(groups.get(0)).open().close();
			browser.open(server.page());
			awaitMapOf("index-0");
			groups.get(0).spill();
			server.pools().scope().using(groups.get(11)).open().close();
			awaitMapOf("index-11");
			assertThat(browser.text("#device-0 .groups")).doesNotContain("index-11");
			browser.click("#device-0 .all-groups");
			awaitPolls(2);
			assertThat(browser.text("#device-0 .groups")).containsSubsequence("index-0", "index-11", "on the card");
		}
	}

	private static void awaitMapOf(String group) {
		browser.await(() -> {
			browser.click("#device-0 .map");
			assertThat(browser.text("#device-0 .map-detail")).endsWith(group);
		});
	}

	@Test
	void saysWhyGroupsStayedAndThatAFailedDeviceCannotDrain() {
		try (PageServer server = new PageServer(PageServer.WRITABLE, "cuda.pool.spill.limit=16MiB")) {
			DevicePool pool = server.pool(0);
			SpillGroup held = pool.createSpillGroup("held");
			held.allocate(8 * MIB);
			pool.createSpillGroup("large").allocate(64 * MIB);
			pool.allocate(32 * MIB).close();
			browser.open(server.page());
			browser.awaitText("#connection", "live");
			server.pools().scope().using(held).run((scope) -> {
				browser.click("#device-0 .spill");
				browser.awaitText("#device-0 .outcome.warn", "No group left the card.", "1 group stayed: in use.",
						"1 group stayed: no room on the host; raise cuda.pool.spill.limit.",
						"Emptying the cache freed");
			});
			server.driver().injectStickyError(0);
			browser.awaitText("#device-0 .condition", "Failed");
			browser.click("#device-0 .drain");
			browser.confirm(true);
			browser.awaitText("#device-0 .outcome.bad", "Device 0 has failed, so it cannot do 'drain'");
		}
	}

	@Test
	void aPressDuringAnotherActionIsAnsweredAndTheFocusStays() {
		try (PageServer server = new PageServer(PageServer.WRITABLE)) {
			DevicePool pool = server.pool(0);
			browser.open(server.page());
			browser.awaitText("#connection", "live");
			// Holds the trim's request back, as a slow server would.
			browser.evaluate("""
					const send = fetch;
					const released = new Promise(resolve => window.release = resolve);
					window.fetch = async (url, options) => {
						await (String(url).endsWith('/trim') && released);
						return send(url, options);
					};""");
			browser.click("#device-0 .trim");
			browser.click("#device-0 .drain");
			browser.confirm(true);
			browser.awaitText("#device-0 .outcomes", "Trim is running", "The drain began.");
			browser.evaluate("release()");
			browser.awaitText("#device-0 .outcomes", "Trim released nothing.", "The drain began.");
			assertThat(browser.has("#device-0 .resume:focus")).isTrue();
			browser.press("ENTER");
			browser.awaitText("#device-0 .outcome", "resumed");
			assertThat(pool.state()).isNotEqualTo(DeviceState.DRAINING);
			assertThat(browser.has("#device-0 .drain:focus")).isTrue();
		}
	}

	@Test
	void anAnswerAppearsBesideItsFormAndRecordAsksBeforeItDiscardsALog() {
		try (PageServer server = new PageServer(PageServer.WRITABLE)) {
			server.pool(0).allocate(MIB).close();
			browser.resize(1280, 400);
			browser.open(server.page());
			browser.awaitText("#connection", "live");
			browser.click("#device-0 .settings summary");
			browser.fill("#device-0 .events", "1000");
			browser.press("ENTER");
			browser.awaitText("#device-0 .outcome.good", "1,000 events");
			assertThat(List.of(".events:focus", ".outcome")).allMatch((part) -> browser.isInView("#device-0 " + part));

			server.pool(0).allocate(123_456).close();
			press("stop-recording", "stopped");
			assertThat(browser.has("#device-0 :focus")).isTrue();
			browser.click("#device-0 .record");
			assertThat(browser.confirm(false)).contains("discards the log");
			assertThat(server.send("GET", "/actuator/cudapool/0/log", null).body()).contains(",123456,");
			browser.click("#device-0 .record");
			browser.confirm(true);
			browser.awaitText("#device-0 .outcome.good", "1,000 events");
		}
	}

	@Test
	void saysWhichModelIsSlowAndWhy() {
		try (PageServer server = new PageServer()) {
			Models models = Internals.engine(server.pool(0)).models;
			Models.Usage quick = models.add("quick",
					new IdleModel(MIB, 0, 1, 0, new Models.Replays(750, 2, 6 * MIB, null)));
			Models.Usage crowded = models.add("crowded", new IdleModel(3 * MIB, 0, 4, 17));
			Models.Usage starved = models.add("starved",
					new IdleModel(MIB, 0, 1, 0, new Models.Replays(0, 0, 0, "A node runs on the host.")));
			browser.open(server.page());
			browser.awaitText("#device-0 .models", "Idle.", "Runs are in line");
			for (Models.Usage model : List.of(quick, crowded, starved)) {
				model.runs.add(1000);
				model.runNanos.add(1000 * 2_345_678L);
			}
			crowded.laneWaitNanos.add(1000 * 10_000_000L);
			starved.memoryWaitNanos.add(1000 * 50_000_000L);
			browser
				.await(() -> assertThat(browser.text("#device-0 .models").replaceAll("\\s+", " ")).containsSubsequence(
						"starved Waits for memory.", "Not replayed: A node runs on the host.", "50 ms 2.35 ms 0%",
						"crowded Waits for a lane. Raise its concurrency", "3 MiB 4 of 4 17 1,000 10 ms 2.35 ms off",
						"quick Its time goes to the runs themselves. Keeps 2 graphs in 6 MiB.", "75%"));
			quick.failures.add(3);
			browser.awaitText("#troubles .bad", "3 runs of the model “quick” fail");
			assertThat(browser.evaluate("return [...document.querySelectorAll('.serving')].map(one => one.hidden)"))
				.isEqualTo(List.of(false, true));
		}
	}

	@Test
	void givesAReasonOnlyWhileRunsAreNotReplayedAndDoesNotBlameTheCardForTheLanesOfReplays() {
		try (PageServer server = new PageServer()) {
			Models models = Internals.engine(server.pool(0)).models;
			Models.Usage recovered = models.add("recovered", new OneLaneOfEight(new Models.Replays(9, 0, 0, "Old.")));
			Models.Usage varied = models.add("varied", new OneLaneOfEight(new Models.Replays(0, 0, 0, null)));
			for (Models.Usage model : List.of(recovered, varied)) {
				model.runs.add(9);
				model.runNanos.add(9_000_000);
			}
			recovered.laneWaitNanos.add(90_000_000);
			browser.open(server.page());
			browser.awaitText("#device-0 .models", "Waits for a lane. Its replays have lanes of their own",
					"Not replayed: Most runs have a shape that has no graph.");
			assertThat(browser.text("#device-0 .models")).doesNotContain("Old.");
		}
	}

	@Test
	@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
	void thePageTheEndpointAndTheMetersCountTheReplaysOfARealModel() throws OrtException {
		try (PageServer server = new PageServer("cuda.pool.simulated.count=1");
				OnnxModels models = new OnnxModels(server.pools());
				CudaPoolMetrics metrics = new CudaPoolMetrics(server.pools())) {
			SimpleMeterRegistry registry = new SimpleMeterRegistry();
			metrics.bindTo(registry);
			OnnxModel ranker = models.model("ranker").replay().load(TestModel.bytes(2));
			// The third run is captured.
			IntStream.range(0, 10).forEach((run) -> TestModel.check(ranker, 2, 256));
			long bytes = (long) registry.get("cuda.pool.model.replay.memory").gauge().value();
			assertThat(bytes).isPositive();
			assertThat(registry.get("cuda.pool.model.replay.graphs").gauge().value()).isOne();
			assertThat(registry.get("cuda.pool.model.replays").functionCounter().count()).isEqualTo(7);
			assertThat(server.send("GET", "/actuator/cudapool/0", null).body()).contains("\"runs\":10,",
					"\"replays\":{\"enabled\":true,\"runs\":7,\"graphs\":1,\"bytes\":" + bytes + "}");
			browser.open(server.page());
			browser.awaitText("#device-0 .models", "ranker", "70%");
			assertThat(browser.text("#device-0 .models")).doesNotContain("Not replayed");
			browser.awaitText("#device-0 .map-summary", "blocks");
			assertThat(registry.get("cuda.pool.model.replay.graphs").gauge().value()).as("graphs after the map")
				.isOne();
		}
	}

	@Test
	void accountsForEveryByteOnAnyScreen() {
		try (PageServer server = new PageServer("cuda.pool.simulated.memory=16GiB", "cuda.pool.limit=90%")) {
			DevicePool pool = server.pool(0);
			String tenant = "a-tenant-with-a-long-name-that-has-to-wrap-on-a-phone";
			pool.setTenant(tenant, MemorySize.of("1.25GiB"), MemorySize.of("10.5GiB"));
			Internals.engine(pool).models.add("<i>resnet", new IdleModel());
			pool.tenant(tenant).createSpillGroup(MARKUP).allocate(32 * MIB);
			List<DeviceBuffer> buffers = new ArrayList<>(
					List.of(pool.allocate(40 * MIB).label("<i>resnet"), pool.allocate(4 * MIB)));
			IntStream.range(0, 10).forEach((i) -> buffers.add(pool.allocate(2 * MIB).label("part " + i)));
			server.driver().occupy(0, 1024 * MIB);
			browser.open(server.page());
			browser.awaitText("#device-0 .used-now", "96 MiB");
			assertThat(browser.text("#device-0 .holders").replace('\n', ' ')).containsSubsequence(
					"<i>resnet model 40 MiB", MARKUP + " spill group 32 MiB", "part 0 label 2 MiB",
					"part 5 label 2 MiB", "Smaller holders 8 MiB", "No label 4 MiB");
			assertThat(browser.text("#device-0 .tenants")).containsSubsequence(tenant, "32 MiB", "No tenant", "64 MiB");
			assertThat(browser.text("#device-0 .groups")).contains(MARKUP + " of " + tenant, "32 MiB", "on the card");
			assertThat(browser.has("img, b, i")).isFalse();
			assertThat(browser.text("#device-0 .outside-now")).isEqualTo("1 GiB");
			assertThat(browser.text("#device-1 .outside-note")).isEqualTo("known after first use");

			awaitPolls(2);
			assertThat(browser.paintedHeight("#device-0 .chart", "used")).as("96 MiB under 14.4 GiB")
				.isGreaterThan(0.4);
			assertThat(browser.text("#device-0 .key.limit")).contains("above the chart at 14.4 GiB");

			browser.click("#device-0 .settings summary");
			browser.click("#device-1 .settings summary");
			assertThat(browser.accessibleNames("button, input, select, summary")).doesNotHaveDuplicates()
				.contains("Trim, device 0", "Trim, device 1", "Limit, device 1", "Download log, device 1");
			for (int width : List.of(390, 700, 1100)) {
				browser.resize(width, 800);
				assertThat(browser.evaluate(
						"""
								return [...document.querySelectorAll('td, button, input')].filter(one => one.scrollWidth > one.clientWidth + 1
										|| one.getBoundingClientRect().right > one.closest('.table, .card').getBoundingClientRect().right + 1)
									.map(one => one.outerHTML)"""))
					.as("Clipped at %d px", width)
					.isEqualTo(List.of());
			}
			assertThat(server.driver().everHadContext(1)).isFalse();
			buffers.forEach(DeviceBuffer::close);
		}
	}

	@Test
	void theMapOfABurstDoesNotPassForLiveAfterIt() {
		try (PageServer server = new PageServer()) {
			DevicePool pool = server.pool(0);
			DeviceBuffer burst = pool.allocate(512 * MIB);
			browser.open(server.page());
			browser.awaitText("#device-0 .map-summary", "512 MiB used");
			// Notes each time that a map full of used memory stands unmarked beside "0
			// B".
			browser.evaluate(
					"""
							const part = name => document.querySelector('#device-0 .' + name);
							window.marks = [];
							new MutationObserver(() => {
								if (part('used-now').textContent === '0 B' && part('map-summary').textContent.includes('used')) {
									marks.push(part('map').matches('.stale') && part('map-warning').textContent);
								}
							}).observe(document.body, { subtree: true, childList: true });""");
			burst.close();
			browser.awaitText("#device-0 .map-summary", "512 MiB free");
			assertThat(browser.evaluate("return [...new Set(marks)]")).isEqualTo(List.of("Out of date"));
			browser.await(() -> assertThat(browser.text("#device-0 .map-warning")).isEmpty());
			assertThat(browser.share("#device-0 .map", "used")).isZero();
		}
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|',
			textBlock = """
					servlet  | session | /shop/ops/gpu       | server.servlet.context-path=/shop management.endpoints.web.base-path=/ops management.endpoints.web.path-mapping.cudapool=gpu
					servlet  | cookie  | /admin/cudapool/    | management.server.port=0 management.server.address=127.0.0.1 management.server.base-path=/admin management.endpoints.web.base-path=/
					servlet  | spa     | /actuator/cudapool  | cuda.pool.allocator=segmented
					reactive | session | /actuator/cudapool  | management.server.port=0 management.server.address=127.0.0.1
					reactive | cookie  | /shop/ops/cudapool/ | spring.webflux.base-path=/shop management.endpoints.web.base-path=/ops
					""")
	void writesBehindSpringSecurityWhereverItIsMapped(String stack, String csrf, String path, String properties) {
		try (PageServer server = new PageServer(Stream
			.concat(Stream.of(PageServer.WRITABLE, "spring.main.web-application-type=" + stack, "csrf=" + csrf),
					Stream.of(properties.split(" ")))
			.toArray(String[]::new))) {
			server.pool(0).allocate(256 * MIB).close();
			browser.open(server.address(path));
			browser.signIn("operator", PageServer.PASSWORD);
			browser.awaitText("#device-0 .cached-now", "256 MiB");
			assertThat(browser.evaluate("return fetch(arguments[0], { method: 'POST' }).then(answer => answer.status)",
					path.replaceAll("/$", "") + "/0/empty-cache"))
				.as("A write with no token")
				.isEqualTo(403L);
			browser.click("#device-0 .empty-cache");
			browser.awaitText("#device-0 .outcome", "Empty cache released 256 MiB.");
			assertThat(server.pool(0).stats().reservedBytes()).isZero();
			browser.click("#device-0 .settings summary");
			submit("set-limit", "new-limit", "25%");
			browser.awaitText("#device-0 .outcome", "The limit was set to 1 GiB.");
		}
	}

	@Test
	void saysWhenSecurityRefusesAndWhenTheSessionHasEnded() {
		try (PageServer server = new PageServer(PageServer.WRITABLE, "csrf=session")) {
			browser.open(server.page());
			browser.signIn("viewer", PageServer.PASSWORD);
			browser.awaitText("#connection", "live");
			browser.click("#device-0 .trim");
			browser.awaitText("#device-0 .outcome", "security refused");
			browser.forgetCookies();
			browser.awaitText("#offline", "not signed in");
		}
	}

	@Test
	void refusesToWriteFromInsideAFrame() {
		try (PageServer server = new PageServer(PageServer.WRITABLE, PageServer.WEBFLUX)) {
			browser.open(server.address("/actuator"));
			browser.evaluate("document.body.appendChild(document.createElement('iframe')).src = arguments[0]",
					server.page().toString());
			browser.await(() -> assertThat(browser.evaluate("""
					const card = frames[0].document.getElementById('device-0');
					card.querySelector('.trim').click();
					return card.querySelector('.outcome').textContent;""")).asString().contains("inside a frame"));
		}
	}

	private static void press(String button, String outcome) {
		browser.click("#device-0 ." + button);
		browser.awaitText("#device-0 .outcome.good", outcome);
	}

	private static void submit(String button, String field, String text) {
		browser.fill("#device-0 ." + field, text);
		browser.click("#device-0 ." + button);
	}

	private static void awaitPolls(int count) {
		long polls = browser.requests("/now");
		browser.await(() -> assertThat(browser.requests("/now")).isGreaterThanOrEqualTo(polls + count));
	}

	private record OneLaneOfEight(Models.Replays replays) implements Models.Figures {

		@Override
		public long workingBytes() {
			return 0;
		}

		@Override
		public long groupBytes() {
			return 0;
		}

		@Override
		public int lanes() {
			return 1;
		}

		@Override
		public int mostLanes() {
			return 8;
		}

		@Override
		public int waiting() {
			return 0;
		}

	}

}
