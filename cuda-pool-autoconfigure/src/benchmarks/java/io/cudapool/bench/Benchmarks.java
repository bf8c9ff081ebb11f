package io.cudapool.bench;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;

import io.cudapool.CudaPools;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;

import org.springframework.util.FileSystemUtils;

/**
 * Runs the allocator's benchmarks. Each part prints one table of docs/benchmarks.md.
 */
public final class Benchmarks {

	private Benchmarks() {
	}

	public static void main(String[] args) throws IOException {
		Options options;
		try {
			options = Options.parse(args);
		}
		catch (IllegalArgumentException ex) {
			System.err.println(ex.getMessage() + "\n" + Options.USAGE);
			System.exit(2);
			return;
		}
		Peers peers = new Peers(options.peers());
		PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
		CudaDriver driver = Gpu.driver();
		out.printf("%s (%s driver, CUDA %d), %d cores, Java %s%n%n", driver.calls().devices().get(0).name(),
				driver.name(), driver.calls().version(), Runtime.getRuntime().availableProcessors(), Runtime.version());
		Path scratch = Files.createTempDirectory("cuda-pool-bench");
		Runtime.getRuntime().addShutdownHook(new Thread(() -> {
			peers.close();
			FileSystemUtils.deleteRecursively(scratch.toFile());
		}));
		int status = 0;
		// Holds the context, so that no part pays for making one.
		try (CudaPools keeper = Gpu.open(driver, PoolSettings.defaults())) {
			keeper.allocate(0, 1).close();
			for (String part : options.parts()) {
				long start = System.nanoTime();
				try {
					Table table = run(part, options, peers, scratch);
					out.printf("%s, in %d s:%n%s%n", part, (System.nanoTime() - start) / 1_000_000_000, table);
				}
				catch (Exception | AssertionError ex) {
					out.println(part + " failed:");
					ex.printStackTrace(out);
					status = 1;
				}
			}
		}
		System.exit(status);
	}

	private static Table run(String part, Options options, Peers peers, Path scratch) throws Exception {
		Rounds rounds = options.rounds();
		return switch (part) {
			case "hit" -> new HitSuite(peers, rounds).run();
			case "request" -> new RequestSuite(peers, rounds).run();
			case "blur" -> blur(rounds);
			case "logs" -> new LogSuite(peers).run(LogFiles.in(options.logs()), scratch);
			case "busy" -> new BusySuite(peers, rounds).run(LogFiles.in(options.logs()), scratch);
			default -> throw new IllegalArgumentException("There is no part " + part + ".");
		};
	}

	/** The blur is the sample's, whose module comes after this one. */
	@SuppressWarnings("unchecked")
	private static Table blur(Rounds rounds) throws ReflectiveOperationException {
		Map<String, double[]> results = (Map<String, double[]>) Class.forName("io.cudapool.sample.BlurBenchmark")
			.getMethod("measure", CudaDriver.class, int.class)
			.invoke(null, Gpu.driver(), rounds.count());
		Table table = new Table("Memory from", "Images a second", "99th percentile", "Peak reserved");
		results.forEach((name, result) -> table.row(name, Table.format("%,.0f", result[0]),
				Table.format("%.1f ms", result[1]), Table.format("%.0f MiB", result[2] / Gpu.MIB)));
		return table;
	}

}
