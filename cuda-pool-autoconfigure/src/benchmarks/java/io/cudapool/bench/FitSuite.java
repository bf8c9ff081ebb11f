package io.cudapool.bench;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import io.cudapool.CudaPools;
import io.cudapool.PoolSettings;
import io.cudapool.support.Rig;
import io.cudapool.trace.AllocationLog;
import io.cudapool.trace.Fit;

/**
 * The smallest limit that each log runs in, as a multiple of its peak live bytes. Nothing
 * here is timed, so the allocators share the card.
 */
final class FitSuite {

	private FitSuite() {
	}

	static void run(Report report, Peers peers, List<Path> files, Path scratch) throws IOException {
		Table table = new Table(Stream.concat(Stream.of("Log", LogSuite.US), Peers.ALL.stream().map(Peers.Peer::title))
			.toArray(String[]::new));
		List<double[]> rows = new ArrayList<>();
		// Holds the context, so that no try pays for making one.
		try (CudaPools keeper = Gpu.open(PoolSettings.defaults())) {
			keeper.allocate(0, 1).close();
			for (Path file : files) {
				double[] ratios = measure(keeper, peers, LogFiles.unzip(file, scratch));
				rows.add(ratios);
				row(table, LogFiles.nameOf(file), ratios);
			}
		}
		double[] means = IntStream.rangeClosed(0, Peers.ALL.size())
			.mapToDouble((column) -> Report.geometricMean(rows.stream().mapToDouble((row) -> row[column])))
			.toArray();
		row(table, "**Geometric mean**", means);
		report.atMost("Logs, smallest limit that fits / peak live: mean", "", means[0], 1.03);
		report.detail("Smallest limits", table);
	}

	private static double[] measure(CudaPools pools, Peers peers, Path file) throws IOException {
		AllocationLog log = AllocationLog.read(file);
		List<CompletableFuture<Double>> searches = new ArrayList<>();
		searches.add(Rig
			.inThread(() -> (double) Fit.smallestLimit(log, pools.driver(), PoolSettings.defaults()).orElseThrow()
					/ log.peakLiveBytes()));
		Peers.ALL.forEach((peer) -> searches.add(Rig.inThread(() -> peers.run(peer, "fit", file).get("limit/live"))));
		return searches.stream().mapToDouble(CompletableFuture::join).toArray();
	}

	private static void row(Table table, String name, double[] ratios) {
		table.row(Stream.concat(Stream.of(name), Arrays.stream(ratios).mapToObj((ratio) -> Table.format("%.3f", ratio)))
			.toArray());
	}

}
