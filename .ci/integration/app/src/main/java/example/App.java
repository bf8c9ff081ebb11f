package example;

import java.util.Arrays;
import java.util.Random;

import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringBootVersion;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.context.event.EventListener;

/**
 * Sends bytes through the device and back, and prints a line of JSON about where it ran.
 */
@SpringBootApplication
public class App {

	private final CudaPools pools;

	App(CudaPools pools) {
		this.pools = pools;
	}

	public static void main(String[] args) {
		SpringApplication.run(App.class, args);
	}

	@EventListener
	void check(ApplicationReadyEvent event) {
		byte[] sent = new byte[1 << 20];
		new Random(1).nextBytes(sent);
		byte[] received = this.pools.call((scope) -> {
			DeviceBuffer copy = scope.allocate(sent.length);
			return copy.copyFrom(scope.upload(sent)).toByteArray();
		});
		// Left open, so that only closing the pools can give its memory back.
		this.pools.allocate(0, 4096).markLongLived();
		System.out.println(String.format(
				"READY {\"intact\": %b, \"driver\": \"%s\", \"boot\": \"%s\", \"java\": %d, \"context\": \"%s\","
						+ " \"port\": %s, \"appLoader\": \"%s\", \"libraryLoader\": \"%s\"}",
				Arrays.equals(sent, received), this.pools.driver().name(), SpringBootVersion.getVersion(),
				Runtime.version().feature(), event.getApplicationContext().getClass().getSimpleName(),
				event.getApplicationContext().getEnvironment().getProperty("local.server.port"), loaderOf(App.class),
				loaderOf(CudaPools.class)));
	}

	private static String loaderOf(Class<?> type) {
		return type.getClassLoader().getClass().getSimpleName() + "@" + System.identityHashCode(type.getClassLoader());
	}

}
