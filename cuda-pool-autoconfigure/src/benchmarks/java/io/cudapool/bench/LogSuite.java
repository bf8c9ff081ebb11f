package io.cudapool.bench;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.ToDoubleFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import io.cudapool.CudaPools;
import io.cudapool.PoolSettings;
import io.cudapool.trace.AllocationLog;
import io.cudapool.trace.Replayer;

/**
 * Replays allocation logs on idle streams, through the pool and through each peer.
 */
record LogSuite(Peers peers) {

	private static final List<Peers.Peer> RIVALS = List.of(Peers.TORCH, Peers.EXPANDABLE, Peers.DRIVER_POOL);

	Table run(List<Path> files, Path scratch) throws IOException {
		this.peers.start(RIVALS.toArray(Peers.Peer[]::new));
		List<AllocationLog> logs = new ArrayList<>();
		for (Path file : files) {
			logs.add(AllocationLog.read(file));
		}
		// Warms the JVM up.
		logs.forEach((log) -> replay(log, 2));
		Table table = new Table(Stream.concat(Stream.of("Log", "cuda-pool"), RIVALS.stream().map(Peers.Peer::title))
			.toArray(String[]::new));
		List<List<Result>> rows = new ArrayList<>();
		for (int i = 0; i < files.size(); i++) {
			Path plain = LogFiles.unzip(files.get(i), scratch);
			rows.add(Stream.concat(Stream.of(replay(logs.get(i), 5)), RIVALS.stream().map((peer) -> ask(peer, plain)))
				.toList());
			row(table, LogFiles.nameOf(plain), rows.get(i).stream());
		}
		row(table, "**Geometric mean**",
				IntStream.rangeClosed(0, RIVALS.size())
					.mapToObj((column) -> new Result(mean(rows, (row) -> row.get(column).reserved()),
							mean(rows, (row) -> row.get(column).nanos()))));
		return table;
	}

	private static Result replay(AllocationLog log, int warmPasses) {
		try (CudaPools pools = Gpu.open(PoolSettings.defaults());
				Replayer replayer = new Replayer(log, pools.require(0))) {
			replayer.pass();
			double reserved = (double) pools.require(0).stats().peakReservedBytes() / log.peakLiveBytes();
			double warm = Rounds.median(IntStream.range(0, warmPasses).mapToDouble((i) -> replayer.pass()).toArray());
			return new Result(reserved, warm / log.steps());
		}
	}

	private Result ask(Peers.Peer peer, Path file) {
		Peers.Output output = this.peers.ask(peer, "replay", file);
		return new Result(output.get("reserved/live"), output.get("warm_ns/event"));
	}

	private static double mean(List<List<Result>> rows, ToDoubleFunction<List<Result>> figure) {
		return Math.exp(rows.stream().mapToDouble(figure).map(Math::log).average().orElseThrow());
	}

	private static void row(Table table, String name, Stream<Result> cells) {
		table.row(Stream.concat(Stream.of(name), cells).toArray());
	}

	/** Peak reserved / peak live in a first pass, and the warm time of an event. */
	private record Result(double reserved, double nanos) {

		@Override
		public String toString() {
			return Table.format("%.2f, %.0f ns", this.reserved, this.nanos);
		}

	}

}
