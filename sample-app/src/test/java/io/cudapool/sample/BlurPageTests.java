package io.cudapool.sample;

import java.awt.image.BufferedImage;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.time.Duration;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;

import io.cudapool.test.AutoConfigureCudaPool;
import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import org.awaitility.Awaitility;
import org.awaitility.core.ThrowingRunnable;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.openqa.selenium.By;
import org.openqa.selenium.Keys;
import org.openqa.selenium.WebElement;
import org.openqa.selenium.chrome.ChromeDriver;
import org.openqa.selenium.chrome.ChromeDriverService;
import org.openqa.selenium.chrome.ChromeOptions;

import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.context.SpringBootTest.WebEnvironment;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Import;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;
import static org.junit.jupiter.api.Assertions.fail;
import static org.junit.jupiter.api.Assumptions.abort;
import static org.junit.jupiter.api.Named.named;

/**
 * The sample's page in headless Chromium, from the PATH.
 */
@SpringBootTest(webEnvironment = WebEnvironment.RANDOM_PORT, properties = "blur.max-pixels=2000000")
@AutoConfigureCudaPool
@Import(BlurPageTests.Gate.class)
class BlurPageTests {

	private static ChromeDriver browser;

	@TempDir
	Path folder;

	@Autowired
	private Gate gate;

	private Client client;

	@BeforeAll
	static void start() {
		ChromeOptions options = new ChromeOptions().setBinary(find("chromium", "chromium-browser", "google-chrome"))
			.addArguments("--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
					"--disable-background-networking", "--disable-component-update", "--disable-sync",
					"--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
		if ("root".equals(System.getProperty("user.name"))) {
			options.addArguments("--no-sandbox");
		}
		browser = new ChromeDriver(
				new ChromeDriverService.Builder().usingDriverExecutable(find("chromedriver")).build(), options);
	}

	private static File find(String... names) {
		String reason = names[0] + " is not on the PATH. On Debian, install chromium and chromium-driver.";
		return Arrays.stream(System.getenv().getOrDefault("PATH", "").split(File.pathSeparator))
			.flatMap((path) -> Arrays.stream(names).map((name) -> new File(path, name)))
			.filter((file) -> file.isFile() && file.canExecute())
			.findFirst()
			.orElseGet(() -> Boolean.parseBoolean(System.getenv("CI")) ? fail(reason) : abort(reason));
	}

	@AfterAll
	static void stop() {
		if (browser != null) {
			browser.quit();
		}
	}

	@BeforeEach
	void open(@Autowired ApplicationContext application) {
		this.client = new Client(application);
		this.gate.queries.clear();
		setOffline(false);
		browser.get(this.client.request("/").build().uri().toString());
	}

	@AfterEach
	void openTheGate() {
		this.gate.open.complete(null);
	}

	@Test
	void quickStepsOfTheRadiusWaitForTheRequestInFlight() throws IOException {
		this.gate.open = new CompletableFuture<>();
		choose(stripes(100, 50));
		await(() -> assertThat(this.gate.queries).hasSize(1));
		for (int step = 0; step < 10; step++) {
			element("radius").sendKeys(Keys.ARROW_RIGHT);
		}
		this.gate.open.complete(null);
		awaitText("caption", "radius 18");
		awaitText("status", "Done");
		assertThat(this.gate.queries).containsExactly("radius=8", "radius=18");
	}

	@Test
	void theBlurOfAnEarlierPhotoIsNotShownBesideALaterOne() throws IOException {
		this.gate.open = new CompletableFuture<>();
		choose(stripes(100, 50));
		await(() -> assertThat(this.gate.queries).hasSize(1));
		choose(new byte[] { 1, 2, 3 });
		awaitText("status", "cannot open this file");
		this.gate.open.complete(null);
		await(() -> assertThat((List<?>) browser.executeScript(
				"return performance.getEntriesByType('resource').filter((each) => each.name.includes('/blur'))"))
			.hasSize(1));
		assertThat(element("status").getText()).contains("cannot open this file");
		assertThat(element("blurred").isDisplayed()).isFalse();
		assertThat(element("original").isDisplayed()).isFalse();
	}

	@Test
	void showsThatItIsWorkingWhenThePhotoIsSwitched() throws IOException {
		this.gate.open = new CompletableFuture<>();
		choose(stripes(100, 50));
		await(() -> assertThat(this.gate.queries).hasSize(1));
		choose(stripes(60, 50));
		await(() -> assertThat(element("original").getSize().getWidth()).isEqualTo(60));
		assertThat(element("status").getText()).contains("Blurring");
		this.gate.open.complete(null);
		awaitText("status", "Done");
		assertThat(topRow("blurred")).hasSize(60 * 4);
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void carriesOnAfterBack(boolean loadedAgain) throws IOException {
		element("radius").sendKeys(Keys.ARROW_LEFT);
		choose(stripes(100, 50));
		awaitText("status", "Done");
		browser.executeScript("window.kept = new BroadcastChannel('test'); kept.onmessage = () => {}");
		browser.findElement(By.linkText("The pool's page")).click();
		await(() -> assertThat(browser.getCurrentUrl()).contains("actuator"));
		if (loadedAgain) {
			// The browser drops a page that it has kept for Back when a message comes for
			// it.
			browser.executeScript("new BroadcastChannel('test').postMessage('')");
		}
		browser.navigate().back();
		assertThat(browser.executeScript("return !window.kept")).isEqualTo(loadedAgain);
		awaitText("caption", "radius 7");
		assertThat(element("shown").getText()).isEqualTo("7");
		element("radius").sendKeys(Keys.ARROW_LEFT);
		awaitText("caption", "radius 6");
	}

	@Test
	void keepsThePhotoThatWasChosenUntilTheChangedFileIsChosenAgain() throws IOException {
		Path file = choose(stripes(100, 50));
		awaitText("status", "Done");
		Files.setLastModifiedTime(Files.write(file, stripes(60, 50)), FileTime.fromMillis(1_000_000));
		element("radius").sendKeys(Keys.ARROW_RIGHT);
		awaitText("caption", "radius 9");
		assertThat(topRow("blurred")).hasSize(100 * 4);
		element("photo").sendKeys(file.toString());
		await(() -> assertThat(element("blurred").getSize().getWidth()).isEqualTo(60));
	}

	@Test
	void aRefusalKeepsThePictureAndOffersARetry() throws IOException {
		choose(stripes(100, 50));
		awaitText("status", "Done");
		this.client.control("drain");
		try {
			element("radius").sendKeys(Keys.ARROW_RIGHT);
			awaitText("status", "busy or unavailable");
		}
		finally {
			this.client.control("resume");
		}
		assertThat(element("blurred").isDisplayed()).isTrue();
		assertThat(element("caption").getText()).endsWith("radius 8");
		element("retry").click();
		awaitText("caption", "radius 9");
		assertThat(element("retry").isDisplayed()).isFalse();
	}

	@Test
	void saysThatTheServerCannotBeReachedAndOffersARetry() throws IOException {
		setOffline(true);
		choose(stripes(100, 50));
		awaitText("status", "The server cannot be reached");
		setOffline(false);
		element("retry").click();
		awaitText("status", "Done");
	}

	@Test
	void explainsABadFileInAVisitorsWordsAndOffersNoRetry() throws IOException {
		choose(Job.encode(new BufferedImage(2000, 1500, BufferedImage.TYPE_BYTE_BINARY), "png"));
		awaitText("status", "or 3 megapixels. Choose one of at most 2 megapixels.");
		choose(new byte[] { 1, 2, 3 });
		awaitText("status", "cannot open this file");
		assertThat(element("status").getText()).doesNotContain("curl", "body");
		assertThat(element("retry").isDisplayed()).isFalse();
	}

	@Test
	void theFirstBlurShowsOnAPhotoAsWideAsAPhones() throws IOException {
		choose(stripes(4032, 32));
		awaitText("status", "Done");
		assertThat(contrast("original")).isGreaterThan(240);
		assertThat(contrast("blurred")).isLessThan(80);
	}

	@Test
	void aChosenRadiusIsKeptForTheNextPhoto() throws IOException {
		element("radius").sendKeys(Keys.ARROW_LEFT);
		choose(stripes(4032, 32));
		awaitText("caption", "radius 7");
	}

	static Stream<Named<byte[]>> flatPhotos() {
		byte[] png = Job.encode(Photos.Kind.RGB.image(), "png");
		byte[] jpeg = Job.encode(Photos.Kind.RGB.image(), "jpeg");
		byte[] greyJpeg = Job.encode(Photos.Kind.GREY.image(), "jpeg");
		HexFormat hex = HexFormat.of();
		// The white point and primaries of Adobe RGB.
		byte[] wide = hex.parseHex("00007a26000080840000fa00000080e8000052080001155800003a9800001770");
		return Stream.of(named("CMYK", Photos.cmyk(0xcc, 0x66, 0, 0x55)),
				named("PNG with a profile", Photos.withProfile(png, Photos.linearProfile(false))),
				named("grey JPEG with a profile", Photos.withProfile(greyJpeg, Photos.linearProfile(true))),
				named("grey JPEG with a leftover profile", Photos.withProfile(greyJpeg, Photos.linearProfile(false))),
				named("colour JPEG with a leftover profile", Photos.withProfile(jpeg, Photos.linearProfile(true))),
				named("JPEG with no end marker", Arrays.copyOf(jpeg, jpeg.length - 2)),
				named("gAMA", Photos.withChunk(png, "gAMA", hex.parseHex("000186a0"))),
				named("cHRM", Photos.withChunk(Photos.withChunk(png, "cHRM", wide), "gAMA", hex.parseHex("0000b18f"))),
				named("cICP", Photos.withChunk(png, "cICP", hex.parseHex("0c0d0001"))),
				named("translucent", Job.encode(Photos.Kind.ALPHA.image(), "png")),
				named("GIF", Job.encode(Photos.Kind.RGB.image(), "gif")));
	}

	@ParameterizedTest
	@MethodSource("flatPhotos")
	void aFlatColourComesBackAsTheBrowserShowsTheOriginal(byte[] file) throws IOException {
		choose(file);
		awaitText("status", "Done");
		int[] expected = topRow("original");
		int[] actual = topRow("blurred");
		for (int channel = 0; channel < 4; channel++) {
			assertThat(actual[channel]).isCloseTo(expected[channel], within(3));
		}
	}

	@Test
	void aTurnedPngComesBackAsTheBrowserShowsIt() throws IOException {
		choose(Photos.turned(stripes(100, 50), 6));
		awaitText("status", "Done");
		assertThat(topRow("blurred")).hasSameSizeAs(topRow("original")).hasSize(50 * 4);
	}

	private static byte[] stripes(int width, int height) {
		BufferedImage image = new BufferedImage(width, height, BufferedImage.TYPE_INT_RGB);
		for (int i = 0; i < width * height; i++) {
			image.setRGB(i % width, i / width, (i % width % 64 < 32) ? 0 : 0xffffff);
		}
		return Job.encode(image, "png");
	}

	/** The range of red, away from the edges. */
	private static int contrast(String id) {
		int[] row = topRow(id);
		int[] reds = new int[row.length / 8];
		Arrays.setAll(reds, (i) -> row[4 * (i + reds.length / 2)]);
		Arrays.sort(reds);
		return reds[reds.length - 1] - reds[0];
	}

	/** RGBA, as the browser draws it. */
	private static int[] topRow(String id) {
		List<?> values = (List<?>) browser.executeScript("""
				const image = arguments[0];
				return image.decode().then(() => {
					const canvas = new OffscreenCanvas(image.naturalWidth, 1).getContext('2d');
					canvas.drawImage(image, 0, 0);
					return [...canvas.getImageData(0, 0, image.naturalWidth, 1).data];
				});""", element(id));
		return values.stream().mapToInt((value) -> ((Number) value).intValue()).toArray();
	}

	private Path choose(byte[] content) throws IOException {
		Path file = Files.write(Files.createTempFile(this.folder, "photo", ".png"), content);
		element("photo").sendKeys(file.toString());
		return file;
	}

	private static void setOffline(boolean offline) {
		browser.executeCdpCommand("Network.enable", Map.of());
		browser.executeCdpCommand("Network.emulateNetworkConditions",
				Map.of("offline", offline, "latency", 0, "downloadThroughput", -1, "uploadThroughput", -1));
	}

	private static WebElement element(String id) {
		return browser.findElement(By.id(id));
	}

	private static void awaitText(String id, String part) {
		await(() -> assertThat(element(id).getText()).contains(part));
	}

	private static void await(ThrowingRunnable assertion) {
		Awaitility.await().atMost(Duration.ofMinutes(1)).pollInSameThread().untilAsserted(assertion);
	}

	/** Notes each request to blur, and holds it until the test lets it through. */
	static class Gate implements Filter {

		final List<String> queries = new CopyOnWriteArrayList<>();

		volatile CompletableFuture<Void> open = CompletableFuture.completedFuture(null);

		@Override
		public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain)
				throws IOException, ServletException {
			if (request instanceof HttpServletRequest http && http.getRequestURI().equals("/blur")) {
				this.queries.add(http.getQueryString());
				this.open.join();
			}
			chain.doFilter(request, response);
		}

	}

}
