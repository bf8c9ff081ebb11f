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
 * Runs every benchmark and prints the tables of docs/benchmarks.md.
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
		Report report = new Report(new PrintStream(System.err, true, StandardCharsets.UTF_8));
		CudaDriver driver = Gpu.driver();
		out.printf("%s (%s driver, CUDA %d), %d cores, Java %s%n%n", driver.calls().devices().get(0).name(),
				driver.name(), driver.calls().version(), Runtime.getRuntime().availableProcessors(), Runtime.version());
		Path scratch = Files.createTempDirectory("cuda-pool-bench");
		// A run that is stopped still prints what it has.
		Runtime.getRuntime().addShutdownHook(new Thread(() -> {
			out.println("\n" + report);
			peers.close();
			FileSystemUtils.deleteRecursively(scratch.toFile());
		}));
		int status = 0;
		// Holds the context, so that no part pays for making one.
		try (CudaPools keeper = Gpu.open(driver, PoolSettings.defaults())) {
			keeper.allocate(0, 1).close();
			for (String part : options.parts()) {
				long start = System.nanoTime();
				System.err.println("Running " + part);
				try {
					run(part, options, report, peers, scratch);
				}
				catch (Throwable ex) {
					ex.printStackTrace();
					report.note(part, "**failed**");
					status = 1;
				}
				System.err.printf("%s took %d s%n", part, (System.nanoTime() - start) / 1_000_000_000);
			}
		}
		System.exit(status);
	}

	private static void run(String part, Options options, Report report, Peers peers, Path scratch) throws Exception {
		Rounds rounds = options.rounds();
		switch (part) {
			case "launch" -> new ServiceSuite(report, peers, rounds).launches();
			case "request" -> new ServiceSuite(report, peers, rounds).requests();
			case "wait" -> new ServiceSuite(report, peers, rounds).waits();
			case "big" -> new LargeSuite(report, peers, rounds).block();
			case "copy" -> new LargeSuite(report, peers, rounds).copies();
			case "busy" -> new BusySuite(report, peers, rounds).run(LogFiles.in(options.logs()), scratch);
			case "hit" -> MicroSuite.hit(report, peers, rounds);
			case "pair" -> MicroSuite.pairs(report, peers);
			case "logs" -> recordedLogs(report, new LogSuite(peers), options.logs(), scratch, options.plot());
			case "fit" -> FitSuite.run(report, peers, LogFiles.in(options.logs()), scratch);
			case "generated" -> generatedLogs(report, new LogSuite(peers), scratch);
			case "threads" -> ThreadSuite.run(report);
			case "queue" -> new QueueSuite(report, rounds).run();
			case "listing" -> new ListingSuite(report, rounds).run();
			case "pinned" -> PinnedSuite.run(report);
			case "spill" -> new SpillSuite(report, rounds).run();
			case "blur" -> blur(report);
			default -> throw new IllegalArgumentException("There is no part " + part + ".");
		}
	}

	private static void generatedLogs(Report report, LogSuite suite, Path scratch) throws IOException {
		suite.measure(Workloads.writeAll(scratch), scratch);
		report.detail("Generated workloads", suite.table());
	}

	private static void recordedLogs(Report report, LogSuite suite, Path folder, Path scratch, Path plot)
			throws IOException {
		suite.measure(LogFiles.in(folder), scratch);
		suite.reportTargets(report);
		report.detail("Recorded logs", suite.table());
		if (plot != null) {
			Files.writeString(plot, Plot.of(suite.means()));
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
