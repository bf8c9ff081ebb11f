package io.cudapool.actuate;

import java.net.http.HttpResponse;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

import io.cudapool.DeviceState;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import tools.jackson.databind.json.JsonMapper;

import org.springframework.mock.env.MockEnvironment;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Writes with the headers that browsers and proxies send, to applications on loopback.
 */
class CrossSiteTests {

	private static final String OTHER = "http://other.example";

	@ParameterizedTest
	@CsvSource(delimiter = '|', textBlock = """
			false | Host: app:8080
			false | Sec-Fetch-Site: same-origin & Origin: https://ops.example
			false | Sec-Fetch-Site: none
			true  | Sec-Fetch-Site: cross-site
			true  | Sec-Fetch-Site: same-site & Origin: http://app:3000
			true  | Sec-Fetch-Site: cross-site & Origin: https://other.example & X-Requested-With: XMLHttpRequest
			false | Origin: http://app:8080
			true  | Origin: http://app:3000
			true  | Origin: http://app
			true  | Origin: null
			true  | Origin: http://other.example & X-Requested-With: com.example.browser
			false | Origin: http://ops.example & X-Requested-With: XMLHttpRequest
			false | Origin: http://ops.example & Host: OPS.example:80
			false | Origin: http://ops.example:81 & Host: ops.example & X-Forwarded-Port: 81
			false | Origin: http://ops.example & X-Forwarded-Host: ops.example, inner
			true  | Origin: http://ops.example.other.example & X-Forwarded-Host: ops.example
			false | Origin: http://[::1]:81 & Forwarded: for=a;Host="[::1]:81";proto=http, host=inner
			true  | Origin: http://other.example & Forwarded: host=ops.example
			false | Sec-Fetch-Site: cross-site & Origin: https://a.admin.example
			""")
	void theHeadersTellWhoseWriteItIs(boolean refused, String headers) {
		Map<String, String> byName = Stream.of(headers.split(" & "))
			.map((header) -> header.split(": ", 2))
			.collect(Collectors.toMap((pair) -> pair[0], (pair) -> pair[1]));
		CrossSiteWrites writes = new CrossSiteWrites(new MockEnvironment()
			.withProperty("management.endpoints.web.cors.allowed-origin-patterns", "https://*.admin.example"));
		assertThat(writes.include(byName::get, "app:8080")).isEqualTo(refused);
	}

	@ParameterizedTest
	@CsvSource({ "servlet, false", "servlet, true", "reactive, false", "reactive, true" })
	void anotherSiteCannotDrainADevice(String stack, boolean ownPort) {
		Stream<String> moved = Stream.of("management.server.port=0", "management.server.address=127.0.0.1",
				"management.server.base-path=/ops", "management.endpoints.web.base-path=/",
				"management.endpoints.web.path-mapping.cudapool=gpu", "server.forward-headers-strategy=framework");
		String device = ownPort ? "/ops/gpu/0" : "/actuator/cudapool/0";
		try (PageServer server = new PageServer(Stream
			.concat(Stream.of(PageServer.WRITABLE, "spring.main.web-application-type=" + stack),
					ownPort ? moved : Stream.empty())
			.toArray(String[]::new))) {
			HttpResponse<String> refusal = server.post(device + "/drain", "Origin", OTHER);
			assertThat(refusal.statusCode()).isEqualTo(403);
			assertThat(JsonMapper.shared().readTree(refusal.body()).get("error").asString())
				.contains("cors.allowed-origins");
			assertThat(server.post(device + "/limit/1GiB", "Sec-Fetch-Site", "cross-site").statusCode()).isEqualTo(403);
			assertThat(server.post(device.replace("p", "%70").replace("o%70s", "ops") + "/drain", "Origin", OTHER)
				.statusCode()).isEqualTo(403);
			assertThat(server.pool(0).stats().state()).isEqualTo(DeviceState.IDLE);
			assertThat(server.post("/elsewhere", "Origin", OTHER).statusCode()).isEqualTo(404);

			assertThat(server.send("POST", device + "/trim", null).statusCode()).isEqualTo(200);
			assertThat(server.post(device + "/trim", "Origin", server.address("").toString()).statusCode())
				.isEqualTo(200);
			assertThat(server.post(device + "/drain", "Origin", "http://ops.example", "X-Forwarded-Host", "ops.example")
				.statusCode()).isEqualTo(200);
			assertThat(server.pool(0).stats().state()).isEqualTo(DeviceState.DRAINING);
		}
	}

	@ParameterizedTest
	@ValueSource(strings = { "servlet", "reactive" })
	void anOriginThatActuatorAllowsMayWrite(String stack) {
		try (PageServer server = new PageServer(PageServer.WRITABLE, "spring.main.web-application-type=" + stack,
				"management.endpoints.web.cors.allowed-origins=" + OTHER,
				"management.endpoints.web.cors.allowed-methods=GET,POST")) {
			String trim = "/actuator/cudapool/0/trim";
			assertThat(server.post(trim, "Origin", OTHER, "Sec-Fetch-Site", "cross-site").statusCode()).isEqualTo(200);
			assertThat(server.post(trim, "Origin", "http://third.example").statusCode()).isEqualTo(403);
		}
	}

	@ParameterizedTest
	@ValueSource(strings = { "servlet", "reactive" })
	void aSignedInBrowserIsProtectedWhereSpringSecurityChecksNoToken(String stack) {
		try (PageServer server = new PageServer(PageServer.WRITABLE, "spring.main.web-application-type=" + stack,
				"csrf=off")) {
			String trim = "/actuator/cudapool/0/trim";
			assertThat(server.post(trim, "Authorization", PageServer.OPERATOR).statusCode()).isEqualTo(200);
			assertThat(server.post(trim, "Authorization", PageServer.OPERATOR, "Origin", OTHER).statusCode())
				.isEqualTo(403);
		}
	}

}
