package io.cudapool.actuate;

import java.net.http.HttpResponse;
import java.util.Arrays;
import java.util.List;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Who gets the page and who gets JSON. These need no browser.
 */
class PageRouteTests {

	private static final String BROWSER = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";

	private static final String PAGE = "/actuator/cudapool";

	@ParameterizedTest
	@ValueSource(strings = { "servlet", "reactive" })
	void onlyARequestThatPrefersHtmlGetsThePage(String stack) {
		try (PageServer server = new PageServer("spring.main.web-application-type=" + stack, PageServer.WRITABLE,
				"management.endpoints.access.max-permitted=read-only")) {
			for (String path : List.of(PAGE, PAGE + "/")) {
				for (String accept : Arrays.asList(null, "*/*", "application/json", "application/json, text/plain, */*",
						"text/html;q=0.5, application/json", "application/vnd.spring-boot.actuator.v3+json")) {
					assertAnswer(server.send("GET", path, accept), 200, "json", "\"driver\":\"simulated\"");
				}
				for (String accept : List.of(BROWSER, "text/html")) {
					assertAnswer(server.send("GET", path, accept), 200, "text/html", "default-src 'none'");
				}
			}
			assertAnswer(server.send("GET", PAGE + "/0", BROWSER), 200, "json", "\"suspectedLeaks\"");
			assertAnswer(server.send("GET", PAGE + "/0/map", BROWSER), 200, "json", "\"spans\":[]");
			assertAnswer(server.send("GET", PAGE + "/all/map", null), 400, "json", "one device");
			assertAnswer(server.send("GET", PAGE + "/0/limit/1GiB", BROWSER), 404, "json", "no such route");
			assertAnswer(server.send("GET", PAGE + "/page/main.js", "*/*"), 200, "text/javascript", "import");
			assertAnswer(server.send("GET", PAGE + "/page/start", null), 200, "json", "\"writable\":false");
			assertAnswer(server.send("GET", PAGE + "/page/csrf", null), 200, "json", "{}");
			for (String name : List.of("absent.js", "index.html", "CudaPoolPage.class")) {
				assertAnswer(server.send("GET", PAGE + "/page/" + name, null), 404, "json", "no part");
			}
			assertThat(server.driver().everHadContext(0)).isFalse();
		}
	}

	private static void assertAnswer(HttpResponse<String> response, int status, String type, String content) {
		String request = response.uri() + " " + response.request().headers().map();
		assertThat(response.statusCode()).as(request).isEqualTo(status);
		assertThat(response.headers().firstValue("Content-Type").orElseThrow()).as(request).contains(type);
		assertThat(response.body()).as(request).contains(content);
	}

}
