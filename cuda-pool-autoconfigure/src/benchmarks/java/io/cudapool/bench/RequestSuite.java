package io.cudapool.bench;

import java.util.function.Supplier;

import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.PoolSettings;
import io.cudapool.driver.Grid;
import io.cudapool.support.Rig;

import org.springframework.util.Assert;

/**
 * Whole requests through a scope, beside native code that does the same.
 */
record RequestSuite(Peers peers, Rounds rounds) {

	private static final int BYTES = 16 << 10;

	Table run() {
		this.peers.start(Peers.TORCH, Peers.CEILING);
		Table table = new Table("Threads", "cuda-pool", "C++", "Ratio", "The C++ uses");
		try (CudaPools pools = Gpu.open(PoolSettings.defaults())) {
			Supplier<Runnable> requests = () -> request(pools);
			new Load(1, 0, 2000).measure(requests);
			compare(table, requests, 1, Peers.TORCH);
			compare(table, requests, 16, Peers.CEILING);
			compare(table, requests, 200, Peers.CEILING);
		}
		return table;
	}

	private void compare(Table table, Supplier<Runnable> requests, int threads, Peers.Peer peer) {
		new Load(threads, 0, 700).measure(requests);
		Load load = new Load(threads, 100, 300);
		double[][] sides = this.rounds.medians(() -> new double[] { load.measure(requests) },
				() -> this.peers.ask(peer, "request", threads, load.warmMillis(), load.measuredMillis(), BYTES)
					.figures("per_s"));
		table.row(threads, Table.format("%,.0f", sides[0][0]), Table.format("%,.0f", sides[1][0]),
				Table.format("%.2f", sides[0][0] / sides[1][0]), peer.title());
	}

	/** Uploads an array, runs three tiny kernels, downloads it and checks it. */
	private static Runnable request(CudaPools pools) {
		int[] input = new int[BYTES / 4];
		int[] output = new int[BYTES / 4];
		int last = input.length - 1;
		return () -> {
			int number = ++input[last];
			input[0] = number;
			pools.run((scope) -> {
				DeviceBuffer buffer = scope.upload(input);
				long words = input.length;
				for (int i = 0; i < 3; i++) {
					scope.launch(Rig.INCREMENT, Grid.covering(words), buffer, words);
				}
				buffer.copyTo(output);
			});
			Assert.state(output[0] == number + 3 && output[last] == number + 3, "A request came back wrong.");
		};
	}

}
