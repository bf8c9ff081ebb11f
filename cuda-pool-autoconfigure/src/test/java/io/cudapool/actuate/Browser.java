package io.cudapool.actuate;

import java.io.File;
import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.logging.Level;

import org.awaitility.Awaitility;
import org.awaitility.core.ThrowingRunnable;
import org.openqa.selenium.Alert;
import org.openqa.selenium.By;
import org.openqa.selenium.Keys;
import org.openqa.selenium.OutputType;
import org.openqa.selenium.WebDriverException;
import org.openqa.selenium.WebElement;
import org.openqa.selenium.chrome.ChromeDriver;
import org.openqa.selenium.chrome.ChromeDriverService;
import org.openqa.selenium.chrome.ChromeOptions;
import org.openqa.selenium.interactions.Actions;
import org.openqa.selenium.logging.LogEntry;
import org.openqa.selenium.logging.LogType;
import org.openqa.selenium.logging.LoggingPreferences;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assertions.fail;
import static org.junit.jupiter.api.Assumptions.abort;

/**
 * Headless Chromium from the PATH. No other test class names Selenium's types, so tests
 * can be discovered where it is left out.
 */
final class Browser implements AutoCloseable {

	private final ChromeDriver driver;

	Browser() {
		ChromeOptions options = new ChromeOptions().setBinary(find("chromium", "chromium-browser", "google-chrome"))
			.addArguments("--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
					"--disable-background-networking", "--disable-component-update", "--disable-sync",
					"--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
		if ("root".equals(System.getProperty("user.name"))) {
			options.addArguments("--no-sandbox");
		}
		// An offer to save the password would take the focus.
		options.setExperimentalOption("prefs",
				Map.of("credentials_enable_service", false, "profile.password_manager_leak_detection", false));
		LoggingPreferences logging = new LoggingPreferences();
		logging.enable(LogType.BROWSER, Level.WARNING);
		options.setCapability(ChromeOptions.LOGGING_PREFS, logging);
		this.driver = new ChromeDriver(
				new ChromeDriverService.Builder().usingDriverExecutable(find("chromedriver")).build(), options);
	}

	private static File find(String... names) {
		Optional<File> found = Arrays.stream(System.getenv().getOrDefault("PATH", "").split(File.pathSeparator))
			.flatMap((folder) -> Arrays.stream(names).map((name) -> new File(folder, name)))
			.filter((file) -> file.isFile() && file.canExecute())
			.findFirst();
		String reason = names[0] + " is not on the PATH. On Debian, install chromium and chromium-driver.";
		return found.orElseGet(() -> Boolean.parseBoolean(System.getenv("CI")) ? fail(reason) : abort(reason));
	}

	/** Leaves the page, and forgets its cookies and its console. */
	void reset() {
		this.driver.get("about:blank");
		this.driver.executeCdpCommand("Network.clearBrowserCookies", Map.of());
		resize(1280, 900);
		prefer("light");
		complaints();
	}

	void open(URI address) {
		this.driver.get(address.toString());
	}

	void resize(int width, int height) {
		this.driver.executeCdpCommand("Emulation.setDeviceMetricsOverride",
				Map.of("width", width, "height", height, "deviceScaleFactor", 1, "mobile", false));
	}

	void prefer(String colourScheme) {
		this.driver.executeCdpCommand("Emulation.setEmulatedMedia",
				Map.of("features", List.of(Map.of("name", "prefers-color-scheme", "value", colourScheme))));
	}

	void signIn(String user, String password) {
		element("#username").sendKeys(user);
		element("#password").sendKeys(password, Keys.ENTER);
	}

	void forgetCookies() {
		this.driver.manage().deleteAllCookies();
	}

	/** What a user sees, so empty for what is hidden. */
	String text(String selector) {
		return element(selector).getText();
	}

	String value(String selector) {
		return element(selector).getDomProperty("value");
	}

	boolean isInView(String selector) {
		return (Boolean) evaluate("const box = arguments[0].getBoundingClientRect();"
				+ "return box.height > 0 && box.top > -1 && box.bottom < innerHeight + 1", element(selector));
	}

	void awaitText(String selector, String... parts) {
		await(() -> assertThat(text(selector)).contains(parts));
	}

	void await(ThrowingRunnable assertion) {
		Awaitility.await()
			.atMost(Duration.ofSeconds(30))
			.pollInSameThread()
			.pollDelay(Duration.ZERO)
			.ignoreExceptionsInstanceOf(WebDriverException.class)
			.untilAsserted(assertion);
	}

	void click(String selector) {
		element(selector).click();
	}

	/** Two clicks that the browser counts as one double click, with something between. */
	void doubleClick(String selector, Runnable between) {
		for (int count = 1; count <= 2; count++) {
			List<?> point = (List<?>) evaluate("const box = arguments[0].getBoundingClientRect();"
					+ "return [box.x + box.width / 2, box.y + box.height / 2]", element(selector));
			for (String type : List.of("mousePressed", "mouseReleased")) {
				this.driver.executeCdpCommand("Input.dispatchMouseEvent", Map.of("type", type, "x", point.get(0), "y",
						point.get(1), "button", "left", "clickCount", count));
			}
			between.run();
		}
	}

	void fill(String selector, String text) {
		element(selector).clear();
		element(selector).sendKeys(text);
	}

	/** Says yes or no to the question that the page is asking, and returns it. */
	String confirm(boolean yes) {
		Alert question = this.driver.switchTo().alert();
		String text = question.getText();
		if (yes) {
			question.accept();
		}
		else {
			question.dismiss();
		}
		return text;
	}

	void saveDownloadsIn(Path folder) {
		this.driver.executeCdpCommand("Browser.setDownloadBehavior",
				Map.of("behavior", "allow", "downloadPath", folder.toString()));
	}

	/** What a screen reader calls each of the visible matches. */
	List<String> accessibleNames(String selector) {
		return this.driver.findElements(By.cssSelector(selector))
			.stream()
			.map(WebElement::getAccessibleName)
			.filter((name) -> !name.isEmpty())
			.toList();
	}

	boolean has(String selector) {
		return !this.driver.findElements(By.cssSelector(selector)).isEmpty();
	}

	/** The whole page, as a PNG. */
	byte[] screenshot() {
		resize(((Number) evaluate("return innerWidth")).intValue(),
				((Number) evaluate("return document.documentElement.offsetHeight")).intValue());
		this.driver.executeAsyncScript("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))");
		return this.driver.getScreenshotAs(OutputType.BYTES);
	}

	/** Presses keys, named as in {@link Keys}, wherever the focus is. */
	void press(String... keys) {
		new Actions(this.driver).sendKeys(Arrays.stream(keys).map(Keys::valueOf).toArray(Keys[]::new)).perform();
	}

	Object evaluate(String script, Object... arguments) {
		return this.driver.executeScript(script, arguments);
	}

	/** The share of a canvas that is painted in one of the theme's colours. */
	double share(String selector, String colour) {
		return ((Number) evaluate("""
				const canvas = arguments[0];
				const hex = getComputedStyle(canvas).getPropertyValue('--' + arguments[1]);
				const { buffer } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data;
				const view = new DataView(buffer);
				let matching = 0;
				for (let at = 0; at < buffer.byteLength; at += 4) {
					matching += view.getUint32(at) === parseInt(hex.slice(1) + 'ff', 16);
				}
				return 4 * matching / buffer.byteLength;""", element(selector), colour)).doubleValue();
	}

	/** The share of a canvas's rows that have one of the theme's colours in them. */
	double paintedHeight(String selector, String colour) {
		return ((Number) evaluate(
				"""
						const canvas = arguments[0];
						const wanted = parseInt(getComputedStyle(canvas).getPropertyValue('--' + arguments[1]).slice(1) + 'ff', 16);
						const view = new DataView(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer);
						const rows = new Set();
						for (let at = 0; at < view.byteLength; at += 4) {
							if (view.getUint32(at) === wanted) {
								rows.add(Math.floor(at / 4 / canvas.width));
							}
						}
						return rows.size / canvas.height;""",
				element(selector), colour))
			.doubleValue();
	}

	/** How many requests the page has made to addresses that end so. */
	long requests(String ending) {
		return (Long) evaluate(
				"return performance.getEntriesByType('resource').filter(e => e.name.endsWith(arguments[0])).length",
				ending);
	}

	/** The console's errors since the last call, the security policy's among them. */
	List<String> complaints() {
		return this.driver.manage()
			.logs()
			.get(LogType.BROWSER)
			.getAll()
			.stream()
			.filter((entry) -> entry.getLevel().equals(Level.SEVERE))
			.map(LogEntry::getMessage)
			.toList();
	}

	private WebElement element(String selector) {
		return this.driver.findElement(By.cssSelector(selector));
	}

	@Override
	public void close() {
		this.driver.quit();
	}

}
