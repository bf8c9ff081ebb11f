package io.cudapool.sample;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.charset.StandardCharsets;
import java.time.Duration;

import org.springframework.context.ApplicationContext;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Calls a running sample over loopback.
 */
final class Client {

	private final HttpClient http = HttpClient.newBuilder()
		.version(HttpClient.Version.HTTP_1_1)
		.proxy(HttpClient.Builder.NO_PROXY)
		.build();

	private final String base;

	Client(ApplicationContext application) {
		this.base = "http://127.0.0.1:" + application.getEnvironment().getRequiredProperty("local.server.port");
	}

	HttpRequest.Builder request(String path) {
		return HttpRequest.newBuilder(URI.create(this.base + path)).timeout(Duration.ofMinutes(1));
	}

	HttpResponse<byte[]> post(String path, byte[] body) {
		return send(request(path).POST(BodyPublishers.ofByteArray(body)));
	}

	/**
	 * Runs an action of the pool's endpoint, which must succeed, and answers its JSON.
	 */
	String control(String action) {
		HttpResponse<byte[]> answer = post("/actuator/cudapool/all/" + action, new byte[0]);
		assertThat(answer.statusCode()).as("%s: %s", action, text(answer)).isEqualTo(200);
		return text(answer);
	}

	HttpResponse<byte[]> send(HttpRequest.Builder request) {
		try {
			return this.http.send(request.build(), BodyHandlers.ofByteArray());
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
		catch (InterruptedException ex) {
			Thread.currentThread().interrupt();
			throw new IllegalStateException(ex);
		}
	}

	static String text(HttpResponse<byte[]> answer) {
		return new String(answer.body(), StandardCharsets.UTF_8);
	}

}
