package io.cudapool;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.IntStream;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import reactor.blockhound.BlockHound;
import reactor.core.publisher.Mono;
import reactor.netty.DisposableServer;
import reactor.netty.http.server.HttpServer;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

/**
 * Serves asynchronous scopes from Netty's event loops, under BlockHound. That changes the
 * JDK's classes for good, so the server runs in a JVM of its own.
 */
class NettyTests {

	private static String printed = "";

	@BeforeAll
	static void serve() throws Exception {
		printed = ChildJvm.run(List.of("-XX:+AllowRedefinitionToAddDeleteMethods", "-XX:+IgnoreUnrecognizedVMOptions",
				"-XX:+EnableDynamicAgentLoading", "-XX:TieredStopAtLevel=1"), Server.class);
	}

	@Test
	void eachClientGetsItsOwnResult() {
		assertThat(printed.lines()).contains("results: passed, blocked in []");
	}

	@Test
	void aClientThatDisconnectsWhileItWaitsFreesItsPlace() {
		assertThat(printed.lines()).contains("leaving the queue: passed, blocked in []");
	}

	@Test
	void aClientThatDisconnectsDuringItsWorkLeaksNothing() {
		assertThat(printed.lines()).contains("leaving the work: passed, blocked in []");
	}

	@Test
	void blockHoundDoesCatchABlockingScope() {
		assertThat(printed).containsPattern("control: passed, blocked in \\[.*io\\.cudapool\\.engine\\.");
	}

	static final class Server {

		private static final long LIMIT = 16 * MIB;

		/** For each blocking call on an event loop, the project's innermost frame. */
		private static final Queue<String> BLOCKED = new ConcurrentLinkedQueue<>();

		private Server() {
		}

		public static void main(String[] arguments) {
			// Notes and does not throw, so that no catch can hide a call.
			BlockHound.install((builder) -> builder
				.blockingMethodCallback((method) -> BLOCKED.add(Arrays.stream(new Throwable().getStackTrace())
					.map(StackTraceElement::toString)
					.dropWhile((frame) -> !frame.contains(method.getClassName() + "." + method.getName()))
					.filter((frame) -> frame.startsWith("io.cudapool."))
					.findFirst()
					.orElse(method.toString()))));
			check("results", Server::results);
			check("leaving the queue", Server::leavingTheQueue);
			check("leaving the work", Server::leavingTheWork);
			check("control", Server::control);
		}

		private static void check(String name, Consumer<Rig> scenario) {
			Throwable failure = catchThrowable(() -> {
				try (Rig rig = new Rig(SimulatedDriver.create(),
						Rig.limited(LIMIT).withAcquireTimeout(Duration.ofDays(1)))) {
					scenario.accept(rig);
					Rig.until(() -> rig.pool.stats().usedBytes() + rig.pools.pinned().stats().usedBytes() == 0
							&& rig.pool.engine().streams.scopes() == 0);
				}
			});
			System.out.println(name + ": " + ((failure != null) ? failure : "passed") + ", blocked in " + BLOCKED);
			BLOCKED.clear();
		}

		private static void results(Rig rig) {
			serve((words) -> count(rig, words, new AtomicInteger()), (server) -> {
				for (int words : new int[] { 1, 4096, 70_000, 3 << 20 }) {
					assertCounts(request(server, words), words);
				}
			});
		}

		private static void leavingTheQueue(Rig rig) {
			AtomicInteger started = new AtomicInteger();
			DeviceBuffer all = rig.pool.allocate(LIMIT);
			serve((words) -> count(rig, words, started), (server) -> {
				Socket leaves = request(server, 100);
				Rig.until(() -> rig.pool.stats().waiting() == 1);
				Socket stays = request(server, 200);
				Rig.until(() -> rig.pool.stats().waiting() == 2);
				disconnect(leaves);
				Rig.until(() -> rig.pool.stats().waiting() == 1);
				all.close();
				assertCounts(stays, 200);
				assertThat(started).hasValue(1);
			});
		}

		private static void leavingTheWork(Rig rig) {
			// The first download goes through pinned memory at once, the second later.
			for (int words : new int[] { 1 << 18, 3 << 20 }) {
				CompletableFuture<SimulatedDriver.Hold> kernel = new CompletableFuture<>();
				CompletableFuture<CudaScope> queued = new CompletableFuture<>();
				serve((ignored) -> Mono.fromFuture(() -> rig.pools.scope().reserve(4L * words).callAsync((scope) -> {
					kernel.complete(rig.hold(scope.stream()));
					CompletableFuture<byte[]> download = filled(scope, words).toByteArrayAsync();
					queued.complete(scope);
					return download;
				})), (server) -> {
					Socket client = request(server, words);
					CudaScope scope = Rig.get(queued);
					disconnect(client);
					Rig.until(() -> catchThrowable(scope::stream) instanceof IllegalStateException);
					assertThat(rig.pool.stats().usedBytes()).isEqualTo(4L * words);
					Rig.get(kernel).close();
					Rig.until(() -> rig.pool.stats().usedBytes() == 0);
				});
			}
		}

		private static void control(Rig rig) {
			DeviceBuffer all = rig.pool.allocate(LIMIT);
			serve((words) -> Mono.fromCallable(() -> rig.pools.call((scope) -> filled(scope, words).toByteArray())),
					(server) -> {
						Socket client = request(server, 100);
						Rig.until(() -> rig.pool.stats().waiting() == 1
								&& BLOCKED.stream().anyMatch((frame) -> frame.startsWith("io.cudapool.engine.")));
						all.close();
						assertCounts(client, 100);
					});
		}

		private static Mono<byte[]> count(Rig rig, int words, AtomicInteger started) {
			return Mono.fromFuture(() -> rig.pools.scope().reserve(4L * words).callAsync((scope) -> {
				started.incrementAndGet();
				return filled(scope, words).toByteArrayAsync();
			}));
		}

		/** Counts up from its own length, so that no two sizes look alike. */
		private static DeviceBuffer filled(CudaScope scope, int words) {
			DeviceBuffer buffer = scope.allocate(4L * words);
			Rig.fill(scope.stream(), buffer, words);
			return buffer;
		}

		private static void serve(Function<Integer, Mono<byte[]>> handler, Consumer<DisposableServer> clients) {
			DisposableServer server = HttpServer.create()
				.bindAddress(() -> new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))
				.handle((request, response) -> response
					.sendByteArray(handler.apply(Integer.valueOf(request.uri().substring(1)))))
				.bindNow();
			try {
				clients.accept(server);
			}
			finally {
				server.disposeNow(Duration.ofMinutes(1));
			}
		}

		private static Socket request(DisposableServer server, int words) {
			try {
				Socket client = new Socket(InetAddress.getLoopbackAddress(), server.port());
				client.setSoTimeout(60_000);
				client.getOutputStream()
					.write(("GET /" + words + " HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
						.getBytes(StandardCharsets.US_ASCII));
				return client;
			}
			catch (IOException ex) {
				throw new UncheckedIOException(ex);
			}
		}

		private static void assertCounts(Socket client, int words) {
			try (client) {
				byte[] response = client.getInputStream().readAllBytes();
				String text = new String(response, StandardCharsets.ISO_8859_1);
				int body = text.indexOf("\r\n\r\n") + 4;
				assertThat(text.substring(0, body)).startsWith("HTTP/1.1 200");
				assertThat(response.length - body).isEqualTo(4 * words);
				int[] values = new int[words];
				ByteBuffer.wrap(response, body, 4 * words).order(ByteOrder.LITTLE_ENDIAN).asIntBuffer().get(values);
				assertThat(Arrays.mismatch(values, IntStream.range(words, 2 * words).toArray())).isEqualTo(-1);
			}
			catch (IOException ex) {
				throw new UncheckedIOException(ex);
			}
		}

		private static void disconnect(Socket client) {
			try {
				client.close();
			}
			catch (IOException ex) {
				throw new UncheckedIOException(ex);
			}
		}

	}

}
