package io.cudapool.bench;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

import io.cudapool.driver.CudaDriver;

import org.springframework.util.FileSystemUtils;

/**
 * Runs every benchmark and prints the tables of docs/benchmarks.md.
 */
public final class Benchmarks {

	private static final List<String> PARTS = List.of("pair", "scale", "logs", "fit", "generated", "threads", "pinned",
			"blur");

	private static final String USAGE = "Usage: bench LOG_FOLDER [--peers=PROGRAM] [--plot=FILE.svg] [--only="
			+ String.join(",", PARTS) + "]";

	private Benchmarks() {
	}

	public static void main(String[] args) throws Exception {
		Map<String, String> options = new HashMap<>();
		Arrays.stream(args)
			.skip(1)
			.map((arg) -> (arg + "=").split("=", -1))
			.forEach((arg) -> options.put(arg[0], arg[1]));
		List<String> parts = options.containsKey("--only") ? List.of(options.get("--only").split(",")) : PARTS;
		if (args.length == 0 || !Files.isDirectory(Path.of(args[0])) || !PARTS.containsAll(parts)
				|| !List.of("--peers", "--plot", "--only").containsAll(options.keySet())) {
			System.err.println(USAGE);
			System.exit(2);
		}
		Peers peers = new Peers(options.containsKey("--peers") ? Path.of(options.get("--peers")) : null);
		Report report = new Report();
		PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
		CudaDriver driver = Gpu.driver();
		out.printf("%s (%s driver, CUDA %d), %d cores, Java %s%n%n", driver.calls().devices().get(0).name(),
				driver.name(), driver.calls().version(), Runtime.getRuntime().availableProcessors(), Runtime.version());
		Path scratch = Files.createTempDirectory("cuda-pool-bench");
		// A run that is stopped still prints what it has.
		Runtime.getRuntime().addShutdownHook(new Thread(() -> {
			out.println(report);
			FileSystemUtils.deleteRecursively(scratch.toFile());
		}));
		Path folder = Path.of(args[0]);
		int status = 0;
		for (String part : parts) {
			long start = System.nanoTime();
			try {
				switch (part) {
					case "pair" -> MicroSuite.pairs(report, peers);
					case "scale" -> MicroSuite.scale(report);
					case "logs" -> recordedLogs(report, new LogSuite(peers), folder, scratch, options.get("--plot"));
					case "fit" -> FitSuite.run(report, peers, LogFiles.in(folder), scratch);
					case "generated" -> generatedLogs(report, new LogSuite(peers), scratch);
					case "threads" -> ThreadSuite.run(report);
					case "pinned" -> PinnedSuite.run(report);
					default -> blur(report);
				}
			}
			catch (Exception ex) {
				ex.printStackTrace();
				report.note(part, "**failed**");
				status = 1;
			}
			System.err.printf("%s took %d s%n", part, (System.nanoTime() - start) / 1_000_000_000);
		}
		System.exit(status);
	}

	private static void generatedLogs(Report report, LogSuite suite, Path scratch) throws IOException {
		suite.measure(Workloads.writeAll(scratch), scratch);
		report.detail("Generated workloads", suite.table());
	}

	private static void recordedLogs(Report report, LogSuite suite, Path folder, Path scratch, String plot)
			throws IOException {
		suite.measure(LogFiles.in(folder), scratch);
		suite.reportTargets(report);
		report.detail("Recorded logs", suite.table());
		if (plot != null) {
			Files.writeString(Path.of(plot), Plot.of(suite.means()));
		}
	}

	/** The blur is the sample's, whose module comes after this one. */
	@SuppressWarnings("unchecked")
	private static void blur(Report report) throws ReflectiveOperationException {
		Map<String, double[]> results = (Map<String, double[]>) Class.forName("io.cudapool.sample.BlurBenchmark")
			.getMethod("measure", CudaDriver.class)
			.invoke(null, Gpu.driver());
		Table table = new Table("Memory from", "Images a second", "99th percentile", "Peak reserved");
		results.forEach((name, result) -> table.row(name, Table.format("%.0f", result[0]),
				Table.format("%.1f ms", result[1]), Table.format("%.0f MiB", result[2] / Gpu.MIB)));
		double ours = results.get(LogSuite.US)[0];
		double ceiling = results.get("Allocated in advance")[0];
		report.atLeast("Blur on eight threads: throughput / buffers allocated in advance",
				Table.format("%.0f; %.0f images a second", ours, ceiling), ours / ceiling, 0.95);
		report.detail("Blur on eight threads", table);
	}

}
