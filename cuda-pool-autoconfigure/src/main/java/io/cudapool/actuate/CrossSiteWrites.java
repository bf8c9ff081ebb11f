package io.cudapool.actuate;

import java.util.Locale;
import java.util.function.Function;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Stream;

import io.cudapool.error.Internal;
import jakarta.servlet.http.HttpServletRequest;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.actuate.autoconfigure.endpoint.web.CorsEndpointProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.core.env.Environment;
import org.springframework.web.context.request.RequestContextHolder;
import org.springframework.web.context.request.ServletRequestAttributes;
import org.springframework.web.cors.CorsConfiguration;

/**
 * Recognises a write that a page of another origin made the operator's browser send. A
 * POST without a body needs no preflight, so the browser does not stop it.
 * <p>
 * Only headers that such a page cannot set are believed. It cannot set
 * {@code Sec-Fetch-Site}, {@code Origin} or {@code Host} at all, and the others only
 * after a preflight that the application has allowed. A client that is no browser can set
 * any, but needs nobody's browser to reach the endpoint.
 *
 * @hidden
 */
@Internal
public final class CrossSiteWrites {

	static final int STATUS = 403;

	static final String REASON = "A page of another origin may not change the pools. To allow one, name it in"
			+ " management.endpoints.web.cors.allowed-origins, and POST in allowed-methods. If the page is this"
			+ " application's own, have its proxy pass on Host or set X-Forwarded-Host.";

	private static final Pattern FORWARDED_HOST = Pattern.compile("(?i)\\bhost=\"?([^;,\"]+)");

	private static final Pattern SCHEME_OR_DEFAULT_PORT = Pattern.compile("^https?://|:(80|443)$");

	private final Environment environment;

	public CrossSiteWrites(Environment environment) {
		this.environment = environment;
	}

	/** Whether this thread serves a servlet request that must be refused. */
	boolean includeCurrentRequest() {
		return RequestContextHolder.getRequestAttributes() != null && Servlet.isIn(this);
	}

	/**
	 * Whether a request must be refused.
	 * @param headers gives the first value of a header
	 * @param server the host and port that the framework takes the request to be for
	 */
	boolean include(Function<String, @Nullable String> headers, String server) {
		String origin = headers.apply("Origin");
		String site = headers.apply("Sec-Fetch-Site");
		// Browsers send Sec-Fetch-Site only over HTTPS and to localhost.
		boolean own = (site != null) ? site.equals("same-origin") || site.equals("none")
				: origin == null || isFromScript(headers) || isOwn(origin, headers, server);
		return !own && !isAllowedByCors(origin);
	}

	/** The endpoint's page sends this, so it works behind a proxy that hides the host. */
	private static boolean isFromScript(Function<String, @Nullable String> headers) {
		return "XMLHttpRequest".equals(headers.apply("X-Requested-With"));
	}

	private static boolean isOwn(String origin, Function<String, @Nullable String> headers, String server) {
		String forwardedHost = first(headers.apply("X-Forwarded-Host"));
		String host = forwardedHost.isEmpty() ? first(headers.apply("Host")) : forwardedHost;
		String port = first(headers.apply("X-Forwarded-Port"));
		Stream<String> forwarded = FORWARDED_HOST.matcher(first(headers.apply("Forwarded")))
			.results()
			.map((MatchResult match) -> match.group(1));
		return Stream.concat(Stream.of(server, host, host + ":" + port), forwarded)
			.map(CrossSiteWrites::authority)
			.anyMatch(authority(origin)::equals);
	}

	/** In a chain of proxies, the first value is from the one nearest to the browser. */
	private static String first(@Nullable String values) {
		return (values != null) ? values.split(",", 2)[0].strip() : "";
	}

	private static String authority(String address) {
		return SCHEME_OR_DEFAULT_PORT.matcher(address.toLowerCase(Locale.ROOT)).replaceAll("");
	}

	/** The properties' bean is out of reach when Actuator has a port of its own. */
	private boolean isAllowedByCors(@Nullable String origin) {
		CorsConfiguration cors = Binder.get(this.environment)
			.bindOrCreate("management.endpoints.web.cors", CorsEndpointProperties.class)
			.toCorsConfiguration();
		return cors != null && cors.checkOrigin(origin) != null;
	}

	/** Loaded only where the servlet API is there. */
	private static final class Servlet {

		static boolean isIn(CrossSiteWrites writes) {
			if (RequestContextHolder.getRequestAttributes() instanceof ServletRequestAttributes attributes) {
				HttpServletRequest request = attributes.getRequest();
				return writes.include(request::getHeader, request.getServerName() + ":" + request.getServerPort());
			}
			return false;
		}

	}

}
