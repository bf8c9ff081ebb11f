package io.cudapool.actuate;

import java.util.Map;
import java.util.NoSuchElementException;
import java.util.function.Supplier;

import io.cudapool.error.CudaPoolException;
import io.cudapool.error.Internal;

import org.springframework.boot.actuate.endpoint.OperationResponseBody;
import org.springframework.boot.actuate.endpoint.annotation.ReadOperation;
import org.springframework.boot.actuate.endpoint.annotation.Selector;
import org.springframework.boot.actuate.endpoint.annotation.Selector.Match;
import org.springframework.boot.actuate.endpoint.annotation.WriteOperation;
import org.springframework.boot.actuate.endpoint.web.WebEndpointResponse;
import org.springframework.boot.actuate.endpoint.web.annotation.EndpointWebExtension;
import org.springframework.core.io.InputStreamResource;
import org.springframework.lang.Nullable;
import org.springframework.util.FastByteArrayOutputStream;
import org.springframework.util.MimeType;
import org.springframework.util.MimeTypeUtils;

/**
 * The endpoint's routes. Every argument of a write is in the path, so that a POST needs
 * no body and no content type.
 *
 * @hidden
 */
@Internal
@EndpointWebExtension(endpoint = CudaPoolEndpoint.class)
// Only Spring's own @Nullable makes a parameter optional on Boot 3 as well as 4.
@SuppressWarnings("deprecation")
public class CudaPoolWebExtension {

	private static final MimeType CSV = MimeType.valueOf("text/csv;charset=UTF-8");

	private final CudaPoolEndpoint endpoint;

	private final CudaPoolPage page;

	private final CrossSiteWrites crossSite;

	public CudaPoolWebExtension(CudaPoolEndpoint endpoint, CudaPoolPage page, CrossSiteWrites crossSite) {
		this.crossSite = crossSite;
		this.endpoint = endpoint;
		this.page = page;
	}

	@ReadOperation
	public WebEndpointResponse<Object> pools() {
		return respond(() -> json(this.endpoint.pools()));
	}

	/** Chosen over {@link #pools} only when the request prefers HTML to JSON. */
	@ReadOperation(produces = MimeTypeUtils.TEXT_HTML_VALUE)
	public WebEndpointResponse<Object> page() {
		return this.page.html(false);
	}

	/** Only a selector of all that remains matches a trailing slash. */
	@ReadOperation
	public WebEndpointResponse<Object> poolsAfterSlash(@Selector(match = Match.ALL_REMAINING) String... rest) {
		return (rest.length == 0) ? pools() : noRoute();
	}

	@ReadOperation(produces = MimeTypeUtils.TEXT_HTML_VALUE)
	public WebEndpointResponse<Object> pageAfterSlash(@Selector(match = Match.ALL_REMAINING) String... rest) {
		return (rest.length == 0) ? this.page.html(true) : noRoute();
	}

	@ReadOperation
	public WebEndpointResponse<Object> device(@Selector String device) {
		return respond(() -> json(this.endpoint.device(device)));
	}

	@ReadOperation(produces = { "application/json", "application/vnd.spring-boot.actuator.v3+json", "text/csv",
			"application/octet-stream" })
	public WebEndpointResponse<Object> view(@Selector String device, @Selector String view, @Nullable String offset,
			@Nullable String limit) {
		return respond(() -> {
			if (CudaPoolPage.FOLDER.equals(device)) {
				return this.page.part(view, this.endpoint);
			}
			this.endpoint.select(device);
			return switch (view) {
				case "map" -> json(this.endpoint.map(device));
				case "blocks" -> json(this.endpoint.blocks(device,
						(offset != null) ? CudaPoolEndpoint.wholeNumber("offset", offset) : 0, (limit != null)
								? CudaPoolEndpoint.wholeNumber("limit", limit) : CudaPoolEndpoint.DEFAULT_BLOCKS));
				case "log" -> file(this.endpoint.log(device), CSV);
				case "snapshot" -> file(this.endpoint.snapshot(device), MimeTypeUtils.APPLICATION_OCTET_STREAM);
				default -> throw new IllegalArgumentException(
						"There is no view '" + view + "'. Use blocks, map, log or snapshot, or POST for an action.");
			};
		});
	}

	@WriteOperation
	public WebEndpointResponse<Object> perform(@Selector String device, @Selector String action) {
		return write(device, action);
	}

	@WriteOperation
	public WebEndpointResponse<Object> performWith(@Selector String device, @Selector String action,
			@Selector String value) {
		return write(device, action, value);
	}

	/** No action takes two values, but the refusal says what to write. */
	@WriteOperation
	public WebEndpointResponse<Object> performWithTwo(@Selector String device, @Selector String action,
			@Selector String first, @Selector String second) {
		return write(device, action, first, second);
	}

	@WriteOperation
	public WebEndpointResponse<Object> performWithThree(@Selector String device, @Selector String action,
			@Selector String first, @Selector String second, @Selector String third) {
		return write(device, action, first, second, third);
	}

	private WebEndpointResponse<Object> write(String device, String action, String... values) {
		if (this.crossSite.includeCurrentRequest()) {
			return refusal(new SecurityException(CrossSiteWrites.REASON), CrossSiteWrites.STATUS);
		}
		return respond(() -> {
			this.endpoint.select(device);
			return json(this.endpoint.perform(device, Action.named(action), values));
		});
	}

	private static WebEndpointResponse<Object> noRoute() {
		return refusal(new NoSuchElementException(
				"There is no such route. GET /{device} or /{device}/{view}, with no slash at the end, or POST for an action."),
				WebEndpointResponse.STATUS_NOT_FOUND);
	}

	static WebEndpointResponse<Object> json(Map<String, Object> body) {
		return new WebEndpointResponse<>(OperationResponseBody.of(body), MimeTypeUtils.APPLICATION_JSON);
	}

	private static WebEndpointResponse<Object> file(FastByteArrayOutputStream content, MimeType type) {
		return new WebEndpointResponse<>(new InputStreamResource(content.getInputStream()), type);
	}

	/**
	 * Puts the reason for a refusal in the body, where Boot's error page would hide it.
	 */
	private static WebEndpointResponse<Object> respond(Supplier<WebEndpointResponse<Object>> operation) {
		try {
			return operation.get();
		}
		catch (NoSuchElementException ex) {
			return refusal(ex, WebEndpointResponse.STATUS_NOT_FOUND);
		}
		catch (IllegalArgumentException ex) {
			return refusal(ex, WebEndpointResponse.STATUS_BAD_REQUEST);
		}
		catch (CudaPoolException ex) {
			return refusal(ex, WebEndpointResponse.STATUS_SERVICE_UNAVAILABLE);
		}
	}

	private static WebEndpointResponse<Object> refusal(RuntimeException cause, int status) {
		return new WebEndpointResponse<>(OperationResponseBody.of(Map.of("error", String.valueOf(cause.getMessage()))),
				status, MimeTypeUtils.APPLICATION_JSON);
	}

}
