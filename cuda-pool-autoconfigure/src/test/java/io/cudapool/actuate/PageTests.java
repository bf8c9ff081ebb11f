package io.cudapool.actuate;

import java.net.URI;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.PinnedBuffer;
import io.cudapool.driver.simulated.SimulatedDriver;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import static org.assertj.core.api.Assertions.assertThat;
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
			browser.press("TAB", "TAB", "TAB", "HOME");
			browser.awaitText("#device-0 .map-detail", Long.toHexString(held.address()),
					"tenant " + MARKUP + " · " + MARKUP);
			browser.press("ARROW_RIGHT");
			browser.awaitText("#device-0 .map-detail", "256 MiB free");
			browser.press("TAB", "TAB", "ENTER");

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
			browser.awaitText("#device-0 .leak-count", "None");
			assertThat(browser.text("#device-0 .leaks")).isEmpty();
			assertThat(browser.complaints()).isEmpty();
		}
	}

	@Test
	void listsAHundredThousandBlocksOnlyWhenAsked() {
		try (PageServer server = new PageServer("cuda.pool.leak-detection.mode=off")) {
			DevicePool pool = server.pool(0);
			List<DeviceBuffer> buffers = IntStream.range(0, 100_000).mapToObj((i) -> pool.allocate(4096)).toList();
			browser.open(server.page());
			browser.awaitText("#device-0 .map-summary", "100,0", "391 MiB used");
			assertThat((Long) browser.evaluate("return document.querySelectorAll('*').length")).isLessThan(500);
			CudaStream stream = pool.createStream();
			DeviceBuffer busy = pool.allocate(stream, 256 * MIB);
			try (SimulatedDriver.Hold hold = server.driver().hold(stream.handle())) {
				busy.zero().close();
				long polls = browser.requests("/all");
				browser.await(() -> assertThat(browser.requests("/all")).isGreaterThan(polls + 1));
				assertThat(browser.requests("/map")).isOne();
				browser.click("#device-0 .refresh");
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
			assertThat(browser.complaints()).isEmpty();
		}
		browser.awaitText("#offline", "not answering", "These figures are from");
		try (PageServer server = new PageServer("server.port=" + page.getPort(), "cuda.pool.simulated.count=1")) {
			browser.awaitText("#connection", "live");
			assertThat(browser.text("#offline")).isEmpty();
			assertThat(browser.text("#devices")).contains(server.pool(0).state().toString()).doesNotContain("Device 1");
			browser.click("#device-0 .trim");
			browser.awaitText("#device-0 .outcome", "Writes are off");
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

}
