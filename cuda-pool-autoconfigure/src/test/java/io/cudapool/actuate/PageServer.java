package io.cudapool.actuate;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.stream.Stream;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.driver.simulated.SimulatedDriver;

import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication.Type;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;
import org.springframework.http.HttpHeaders;
import org.springframework.security.config.Customizer;
import org.springframework.security.config.annotation.web.builders.HttpSecurity;
import org.springframework.security.config.annotation.web.configuration.EnableWebSecurity;
import org.springframework.security.config.annotation.web.reactive.EnableWebFluxSecurity;
import org.springframework.security.config.web.server.ServerHttpSecurity;
import org.springframework.security.core.userdetails.MapReactiveUserDetailsService;
import org.springframework.security.core.userdetails.User;
import org.springframework.security.core.userdetails.UserDetails;
import org.springframework.security.provisioning.InMemoryUserDetailsManager;
import org.springframework.security.web.SecurityFilterChain;
import org.springframework.security.web.csrf.CookieCsrfTokenRepository;
import org.springframework.security.web.server.SecurityWebFilterChain;
import org.springframework.security.web.server.csrf.CookieServerCsrfTokenRepository;

/**
 * An application with two simulated devices, on loopback. The property {@code csrf} puts
 * it behind a login form, and says where the token is kept. With {@code off} there is no
 * token, and Basic authentication works too.
 */
final class PageServer implements AutoCloseable {

	static final String WRITABLE = "management.endpoint.cudapool.access=unrestricted";

	static final String WEBFLUX = "spring.main.web-application-type=reactive";

	static final String PASSWORD = "password";

	static final String OPERATOR = "Basic " + HttpHeaders.encodeBasicAuth("operator", PASSWORD, null);

	private final HttpClient client = HttpClient.newHttpClient();

	private final ConfigurableApplicationContext context;

	PageServer(String... properties) {
		Map<String, Object> all = new LinkedHashMap<>();
		Stream
			.concat(Stream.of("server.address=127.0.0.1", "server.port=0", "server.shutdown=immediate",
					"spring.main.banner-mode=off", "management.endpoints.web.exposure.include=cudapool",
					"cuda.pool.driver=simulated", "cuda.pool.simulated.count=2", "cuda.pool.simulated.memory=4GiB",
					"cuda.pool.limit=2GiB"), Stream.of(properties))
			.map((property) -> property.split("=", 2))
			.forEach((pair) -> all.put(pair[0], pair[1]));
		this.context = new SpringApplicationBuilder(Application.class, ServletSecurity.class, ReactiveSecurity.class)
			.registerShutdownHook(false)
			.properties(all)
			.run();
	}

	CudaPools pools() {
		return this.context.getBean(CudaPools.class);
	}

	DevicePool pool(int id) {
		return pools().pool(id).orElseThrow();
	}

	SimulatedDriver driver() {
		return (SimulatedDriver) pools().driver();
	}

	URI address(String path) {
		return URI
			.create("http://127.0.0.1:" + this.context.getEnvironment().getProperty("local.management.port") + path);
	}

	URI page() {
		return address("/actuator/cudapool");
	}

	HttpResponse<String> send(String method, String path, String accept) {
		HttpRequest.Builder request = HttpRequest.newBuilder(address(path)).method(method, BodyPublishers.noBody());
		return send((accept != null) ? request.header("Accept", accept) : request);
	}

	HttpResponse<String> post(String path, String... headers) {
		return send(HttpRequest.newBuilder(address(path)).POST(BodyPublishers.noBody()).headers(headers));
	}

	private HttpResponse<String> send(HttpRequest.Builder request) {
		try {
			return this.client.send(request.build(), BodyHandlers.ofString());
		}
		catch (IOException | InterruptedException ex) {
			throw new AssertionError(ex);
		}
	}

	@Override
	public void close() {
		this.context.close();
	}

	private static UserDetails[] users() {
		return Stream.of("operator", "viewer")
			.map((name) -> User.withUsername(name).password("{noop}" + PASSWORD).authorities(name).build())
			.toArray(UserDetails[]::new);
	}

	@EnableAutoConfiguration
	static class Application {

	}

	@ConditionalOnProperty("csrf")
	@ConditionalOnWebApplication(type = Type.SERVLET)
	@EnableWebSecurity
	static class ServletSecurity {

		@Bean
		SecurityFilterChain chain(HttpSecurity http, Environment environment) throws Exception {
			switch (environment.getRequiredProperty("csrf")) {
				case "cookie" -> http.csrf((csrf) -> csrf.csrfTokenRepository(new CookieCsrfTokenRepository()));
				case "spa" -> http.csrf((csrf) -> csrf.spa());
				case "off" -> http.csrf((csrf) -> csrf.disable()).httpBasic(Customizer.withDefaults());
				default -> http.csrf(Customizer.withDefaults());
			}
			return http.userDetailsService(new InMemoryUserDetailsManager(users()))
				.authorizeHttpRequests(
						(requests) -> requests.requestMatchers((request) -> request.getRequestURI().endsWith("/trim"))
							.hasAuthority("operator")
							.anyRequest()
							.authenticated())
				.headers((headers) -> headers
					.contentSecurityPolicy((policy) -> policy.policyDirectives("default-src 'self'")))
				.formLogin(Customizer.withDefaults())
				.build();
		}

	}

	@ConditionalOnProperty("csrf")
	@ConditionalOnWebApplication(type = Type.REACTIVE)
	@EnableWebFluxSecurity
	static class ReactiveSecurity {

		@Bean
		MapReactiveUserDetailsService userDetails() {
			return new MapReactiveUserDetailsService(users());
		}

		@Bean
		SecurityWebFilterChain chain(ServerHttpSecurity http, Environment environment) {
			if (environment.getRequiredProperty("csrf").equals("cookie")) {
				http.csrf((csrf) -> csrf.csrfTokenRepository(new CookieServerCsrfTokenRepository()));
			}
			if (environment.getRequiredProperty("csrf").equals("off")) {
				http.csrf((csrf) -> csrf.disable()).httpBasic(Customizer.withDefaults());
			}
			return http.authorizeExchange((exchanges) -> exchanges.anyExchange().authenticated())
				.formLogin(Customizer.withDefaults())
				.build();
		}

	}

}
