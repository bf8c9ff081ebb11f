package io.cudapool.actuate;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.UUID;
import java.util.concurrent.Future;
import java.util.regex.Pattern;

import io.cudapool.CudaPools;
import io.cudapool.Internals;
import io.cudapool.error.Internal;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.actuate.endpoint.Access;
import org.springframework.boot.actuate.endpoint.EndpointAccessResolver;
import org.springframework.boot.actuate.endpoint.EndpointId;
import org.springframework.boot.actuate.endpoint.web.PathMappedEndpoints;
import org.springframework.boot.actuate.endpoint.web.WebEndpointResponse;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.core.io.ClassPathResource;
import org.springframework.util.MimeType;
import org.springframework.util.MimeTypeUtils;
import org.springframework.web.util.UriUtils;

/**
 * The page, and the parts that only it asks for. All are under the endpoint's own path,
 * so whatever secures or moves the endpoint does the same to them. Its links are
 * relative, so it need not know the context path or a proxy's prefix.
 *
 * @hidden
 */
@Internal
public class CudaPoolPage implements AutoCloseable {

	/** The parts' place, both under the endpoint and beside this class. */
	static final String FOLDER = "page";

	static final EndpointId ID = EndpointId.of("cudapool");

	private static final Pattern FILE = Pattern.compile("[a-z]+\\.(js|css)");

	private final ObjectProvider<EndpointAccessResolver> access;

	private final ObjectProvider<PathMappedEndpoints> paths;

	private final UsageHistory history;

	private final LastMinute lastMinute;

	/** Tells the page that the application has restarted, however quickly. */
	private final String instance = UUID.randomUUID().toString();

	private final Future<?> sampling;

	public CudaPoolPage(CudaPools pools, ObjectProvider<EndpointAccessResolver> access,
			ObjectProvider<PathMappedEndpoints> paths) {
		this.access = access;
		this.paths = paths;
		this.history = new UsageHistory(pools);
		this.lastMinute = new LastMinute(pools, System::nanoTime);
		this.sampling = Internals.watchers(pools).everySecond(this::sample);
	}

	private void sample() {
		this.history.sample();
		this.lastMinute.sample();
	}

	WebEndpointResponse<Object> html(boolean afterSlash) {
		String folder = afterSlash ? FOLDER : lastSegment() + "/" + FOLDER;
		return text(read("index.html").replace("{folder}", "./" + folder), "html");
	}

	private String lastSegment() {
		String path = String.valueOf(this.paths.getObject().getPath(ID));
		String segment = UriUtils.encode(path.substring(path.lastIndexOf('/') + 1), StandardCharsets.UTF_8);
		return segment.isEmpty() ? "." : segment;
	}

	WebEndpointResponse<Object> part(String name, CudaPoolEndpoint endpoint) {
		return switch (name) {
			case "now" -> CudaPoolWebExtension.json(now(endpoint));
			case "start" ->
				CudaPoolWebExtension.json(Map.of("writable", isWritable(), "history", this.history.describe()));
			case "csrf" -> new WebEndpointResponse<>(CsrfHeaders.current(), MimeTypeUtils.APPLICATION_JSON);
			default -> file(name);
		};
	}

	private Map<String, Object> now(CudaPoolEndpoint endpoint) {
		Map<String, Object> answer = new LinkedHashMap<>(endpoint.device("all"));
		answer.put("instance", this.instance);
		answer.put("lastMinute", this.lastMinute.describe());
		return answer;
	}

	private boolean isWritable() {
		return this.access.getObject().accessFor(ID, Access.READ_ONLY) == Access.UNRESTRICTED;
	}

	private static WebEndpointResponse<Object> file(String name) {
		if (!FILE.matcher(name).matches() || !resource(name).exists()) {
			throw new NoSuchElementException("The page has no part '" + name + "'. Reload the page.");
		}
		return text(read(name), name.endsWith(".css") ? "css" : "javascript");
	}

	private static WebEndpointResponse<Object> text(String content, String subtype) {
		return new WebEndpointResponse<>(new ByteArrayResource(content.getBytes(StandardCharsets.UTF_8)),
				new MimeType("text", subtype, StandardCharsets.UTF_8));
	}

	private static String read(String name) {
		try {
			return resource(name).getContentAsString(StandardCharsets.UTF_8);
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

	private static ClassPathResource resource(String name) {
		return new ClassPathResource(FOLDER + "/" + name, CudaPoolPage.class);
	}

	@Override
	public void close() {
		this.sampling.cancel(false);
	}

}
