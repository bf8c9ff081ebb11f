package io.cudapool.actuate;

import java.util.Map;

import reactor.core.publisher.Mono;

import org.springframework.security.web.csrf.CsrfToken;
import org.springframework.util.ClassUtils;
import org.springframework.web.context.request.RequestAttributes;
import org.springframework.web.context.request.RequestContextHolder;
import org.springframework.web.server.ServerWebExchange;

/**
 * The header, if any, that Spring Security wants on a write from the present request's
 * browser. Each nested class is loaded only where the libraries that it names are there.
 */
final class CsrfHeaders {

	private CsrfHeaders() {
	}

	/** A map from the header's name to its value; on WebFlux, a {@code Mono} of one. */
	static Object current() {
		if (!isPresent("org.springframework.security.web.csrf.CsrfToken")) {
			return Map.of();
		}
		if (Servlet.isCurrent()) {
			return Servlet.headers();
		}
		return isPresent("reactor.core.publisher.Mono") ? Reactive.headers() : Map.of();
	}

	private static boolean isPresent(String type) {
		return ClassUtils.isPresent(type, CsrfHeaders.class.getClassLoader());
	}

	private static final class Servlet {

		static boolean isCurrent() {
			return RequestContextHolder.getRequestAttributes() != null;
		}

		static Object headers() {
			Object attribute = RequestContextHolder.currentRequestAttributes()
				.getAttribute(CsrfToken.class.getName(), RequestAttributes.SCOPE_REQUEST);
			return (attribute instanceof CsrfToken token) ? Map.of(token.getHeaderName(), token.getToken()) : Map.of();
		}

	}

	private static final class Reactive {

		private static final Class<org.springframework.security.web.server.csrf.CsrfToken> TOKEN = org.springframework.security.web.server.csrf.CsrfToken.class;

		/** Spring Security puts the exchange in the subscriber's context. */
		static Object headers() {
			return Mono
				.deferContextual(
						(context) -> Mono.justOrEmpty(context.<ServerWebExchange>getOrEmpty(ServerWebExchange.class)))
				.flatMap((exchange) -> exchange.<Mono<?>>getAttributeOrDefault(TOKEN.getName(), Mono.empty()))
				.cast(TOKEN)
				.map((token) -> Map.of(token.getHeaderName(), token.getToken()))
				.defaultIfEmpty(Map.of());
		}

	}

}
