package io.cudapool.actuate;

import java.nio.charset.StandardCharsets;

import io.cudapool.error.Internal;
import reactor.core.publisher.Mono;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.actuate.endpoint.web.PathMappedEndpoints;
import org.springframework.http.HttpMethod;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.MediaType;
import org.springframework.http.server.reactive.ServerHttpRequest;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.web.server.ServerWebExchange;
import org.springframework.web.server.WebFilter;
import org.springframework.web.server.WebFilterChain;
import org.springframework.web.util.pattern.PathPatternParser;

/**
 * Refuses {@link CrossSiteWrites} on WebFlux, where an endpoint's operation cannot see
 * its request. A separate management port inherits the filter.
 *
 * @hidden
 */
@Internal
public final class CrossSiteWebFilter implements WebFilter {

	private final CrossSiteWrites writes;

	private final ObjectProvider<PathMappedEndpoints> paths;

	private final PathPatternParser parser = new PathPatternParser();

	public CrossSiteWebFilter(CrossSiteWrites writes, ObjectProvider<PathMappedEndpoints> paths) {
		this.writes = writes;
		this.paths = paths;
		// An application may route without regard to case.
		this.parser.setCaseSensitive(false);
	}

	@Override
	public Mono<Void> filter(ServerWebExchange exchange, WebFilterChain chain) {
		ServerHttpRequest request = exchange.getRequest();
		if (!isWrite(request) || !this.writes.include(request.getHeaders()::getFirst,
				String.valueOf(request.getURI().getRawAuthority()))) {
			return chain.filter(exchange);
		}
		ServerHttpResponse response = exchange.getResponse();
		response.setStatusCode(HttpStatusCode.valueOf(CrossSiteWrites.STATUS));
		response.getHeaders().setContentType(MediaType.APPLICATION_JSON);
		byte[] body = ("{\"error\":\"" + CrossSiteWrites.REASON + "\"}").getBytes(StandardCharsets.UTF_8);
		return response.writeWith(Mono.just(response.bufferFactory().wrap(body)));
	}

	private boolean isWrite(ServerHttpRequest request) {
		String path = HttpMethod.POST.equals(request.getMethod()) ? this.paths.getObject().getPath(CudaPoolPage.ID)
				: null;
		return path != null && this.parser.parse(("/" + path + "/**").replaceAll("/+", "/"))
			.matches(request.getPath().pathWithinApplication());
	}

}
