package io.cudapool.bench;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.ToDoubleFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.trace.AllocationLog;
import io.cudapool.trace.Replayer;

/**
 * Replays allocation logs through the pool and through each peer.
 */
final class LogSuite {

	static final String US = "cuda-pool";

	private final CudaDriver driver = Gpu.driver();

	private final Peers peers;

	/** Each allocator's results, in the order of the logs. */
	private final Map<String, List<Result>> results = new LinkedHashMap<>();

	private final List<String> names = new ArrayList<>();

	LogSuite(Peers peers) {
		this.peers = peers;
	}

	void measure(List<Path> files, Path scratch) throws IOException {
		List<AllocationLog> logs = new ArrayList<>();
		for (Path file : files) {
			logs.add(AllocationLog.read(file));
			this.names.add(LogFiles.nameOf(file));
		}
		// Holds the context, so that no pass pays for making one.
		try (CudaPools keeper = Gpu.open(this.driver, PoolSettings.defaults())) {
			keeper.allocate(0, 1).close();
			logs.forEach((log) -> replay(log, 2));
			for (AllocationLog log : logs) {
				add(US, replay(log, 5));
			}
		}
		for (Path file : files) {
			measurePeers(LogFiles.unzip(file, scratch));
		}
	}

	private Result replay(AllocationLog log, int warmPasses) {
		try (CudaPools pools = Gpu.open(this.driver, PoolSettings.defaults());
				Replayer replayer = new Replayer(log, pools.pool(0).orElseThrow())) {
			DevicePool pool = pools.pool(0).orElseThrow();
			double first = replayer.pass() / 1e6;
			double reserved = (double) pool.stats().peakReservedBytes() / log.peakLiveBytes();
			double warm = Report.median(IntStream.range(0, warmPasses).mapToDouble((i) -> replayer.pass()).toArray());
			return new Result(warm / log.steps(), first, reserved);
		}
	}

	private void measurePeers(Path file) {
		for (Peers.Peer peer : Peers.ALL) {
			Peers.Output output = this.peers.run(peer, "replay", file);
			add(peer.title(),
					new Result(output.get("warm_ns/event"), output.get("cold_ms"), output.get("reserved/live")));
		}
	}

	private void add(String allocator, Result result) {
		this.results.computeIfAbsent(allocator, (key) -> new ArrayList<>()).add(result);
	}

	/** Each allocator's geometric means. */
	Map<String, Result> means() {
		Map<String, Result> means = new LinkedHashMap<>();
		this.results.forEach((allocator, all) -> means.put(allocator,
				new Result(mean(all, Result::warmNanos), mean(all, Result::firstMillis), mean(all, Result::reserved))));
		return means;
	}

	private static double mean(List<Result> all, ToDoubleFunction<Result> figure) {
		return Report.geometricMean(all.stream().mapToDouble(figure));
	}

	void reportTargets(Report report) {
		Result ours = means().get(US);
		double torch = means().get(Peers.TORCH.title()).warmNanos;
		double expandable = means().get(Peers.EXPANDABLE.title()).firstMillis;
		report.note("Logs, warm, on idle streams",
				Table.format("%.0f ns an event; PyTorch %.0f ns", ours.warmNanos, torch));
		report.atMost("Logs, first pass: time / PyTorch expandable's",
				Table.format("%.1f ms; %.1f ms", ours.firstMillis, expandable), ours.firstMillis / expandable, 1);
		report.atMost("Logs, peak reserved / peak live: mean", "", ours.reserved, 1.05);
		report.atMost("Logs, peak reserved / peak live: worst log", "",
				this.results.get(US).stream().mapToDouble(Result::reserved).max().orElseThrow(), 1.12);
	}

	Table table() {
		Table table = new Table(Stream.concat(Stream.of("Log"), this.results.keySet().stream()).toArray(String[]::new));
		for (int i = 0; i < this.names.size(); i++) {
			int log = i;
			row(table, this.names.get(log), this.results.values().stream().map((all) -> all.get(log)));
		}
		row(table, "**Geometric mean**", means().values().stream());
		return table;
	}

	private static void row(Table table, String name, Stream<Result> cells) {
		table.row(Stream.concat(Stream.of(name), cells).toArray());
	}

	/** {@code reserved} is a multiple of the peak live bytes. */
	record Result(double warmNanos, double firstMillis, double reserved) {

		@Override
		public String toString() {
			return Table.format("%.0f ns, %.0f ms, %.3f", this.warmNanos, this.firstMillis, this.reserved);
		}

	}

}
