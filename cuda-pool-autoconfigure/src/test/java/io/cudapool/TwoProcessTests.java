package io.cudapool;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HexFormat;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.error.SharingException;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.io.TempDir;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * A child JVM exports a buffer that its kernel has filled, and this one imports it.
 */
class TwoProcessTests {

	private static final int WORDS = 1 << 18;

	private static final int SEED = 1000;

	private static final Duration TIMEOUT = Duration.ofSeconds(60);

	@TempDir
	Path folder;

	private Process child;

	private BufferedReader output;

	@AfterEach
	void stopChild() {
		if (this.child != null) {
			this.child.destroyForcibly();
		}
	}

	@OnGpu
	void eachJvmReadsWhatTheOthersKernelWrote(CudaDriver driver, Source source) throws Exception {
		ExportedBuffer exported = startExporter(source);
		try (Rig rig = Rig.of(driver, 64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.importPool(rig.pool, socket(), TIMEOUT);
				DeviceBuffer buffer = pool.importBuffer(rig.pool.defaultStream(), exported)) {
			int[] words = new int[WORDS];
			buffer.copyTo(words);
			assertThat(words).isEqualTo(IntStream.range(SEED, SEED + WORDS).toArray());
			buffer.stream().launch(Rig.INCREMENT, Rig.GRID, buffer, (long) WORDS);
		}
		this.child.getOutputStream().close();
		assertThat(awaitLine("first=")).isEqualTo(String.valueOf(SEED + 1));
		assertThat(this.child.waitFor(TIMEOUT.toSeconds(), TimeUnit.SECONDS)).isTrue();
		assertThat(this.child.exitValue()).isZero();
		assertThat(socket()).doesNotExist();
	}

	@OnGpu
	void anExporterThatDiesIsAClearError(CudaDriver driver) throws Exception {
		ExportedBuffer exported = startExporter(Source.OWN_POOL);
		try (Rig rig = Rig.of(driver, 64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.importPool(rig.pool, socket(), TIMEOUT)) {
			assertThat(this.child.destroyForcibly().waitFor(TIMEOUT.toSeconds(), TimeUnit.SECONDS)).isTrue();
			assertThatExceptionOfType(SharingException.class)
				.isThrownBy(() -> pool.importBuffer(rig.pool.defaultStream(), exported))
				.withMessageContaining("exporter has gone");
			assertThatExceptionOfType(SharingException.class)
				.isThrownBy(() -> DriverMemoryPool.importPool(rig.pool, socket(), TIMEOUT))
				.withMessageContaining("exporter has gone");
		}
	}

	private Path socket() {
		return this.folder.resolve("pool.sock");
	}

	private ExportedBuffer startExporter(Source source) throws IOException {
		this.child = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "java").toString(), "-cp",
				System.getProperty("java.class.path"), Exporter.class.getName(), source.name(), socket().toString())
			.redirectErrorStream(true)
			.start();
		this.output = this.child.inputReader();
		return ExportedBuffer.fromBytes(HexFormat.of().parseHex(awaitLine("buffer=")));
	}

	private String awaitLine(String prefix) {
		return Rig.get(Rig.inThread(() -> {
			StringBuilder seen = new StringBuilder();
			for (String line = this.output.readLine(); line != null; line = this.output.readLine()) {
				if (line.startsWith(prefix)) {
					return line.substring(prefix.length());
				}
				seen.append(line).append('\n');
			}
			throw new AssertionError("The child ended before '" + prefix + "':\n" + seen);
		}));
	}

	enum Source {

		OWN_POOL, DEVICE_POOL

	}

	static final class Exporter {

		public static void main(String[] arguments) throws IOException {
			PoolSettings settings = Rig.limited(64 * MIB).withAllocator(AllocatorType.DRIVER).withShareable(true);
			boolean own = Source.valueOf(arguments[0]) == Source.OWN_POOL;
			try (Rig rig = new Rig(NvidiaDriver.load(), settings);
					DriverMemoryPool pool = own ? DriverMemoryPool.createShareable(rig.pool)
							: DriverMemoryPool.behind(rig.pool);
					DeviceBuffer buffer = pool.allocate(rig.pool.defaultStream(), 4L * WORDS);
					PoolServer server = pool.share(Path.of(arguments[1]))) {
				Rig.fill(buffer.stream(), buffer, SEED);
				System.out.println("buffer=" + HexFormat.of().formatHex(pool.exportBuffer(buffer).toBytes()));
				System.in.readAllBytes();
				Rig.until(() -> server.importers() == 0);
				System.out.println("first=" + Rig.word(buffer));
			}
		}

	}

}
