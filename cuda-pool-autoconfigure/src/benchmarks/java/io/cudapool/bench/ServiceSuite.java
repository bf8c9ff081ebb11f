package io.cudapool.bench;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.function.Supplier;

import io.cudapool.CudaPools;
import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.driver.Grid;
import io.cudapool.support.Rig;

import org.springframework.util.Assert;

/**
 * Launches, whole requests and waits, beside native code that does the same.
 */
record ServiceSuite(Report report, Peers peers, Rounds rounds) {

	private static final int LARGE = 4 << 20;

	private static final int BATCH = 100;

	void launches() {
		this.peers.start(Peers.CEILING);
		try (CudaPools pools = Gpu.open(PoolSettings.defaults())) {
			warmUp(1, 1000, () -> new Launches(pools));
			for (int threads : new int[] { 1, 8 }) {
				Load load = new Load(threads, 100, 300);
				warmUp(threads, 300, () -> new Launches(pools));
				double[][] sides = this.rounds.medians(() -> load.measure(() -> new Launches(pools)),
						peer(Peers.CEILING, load.command("launch")));
				double ours = sides[0][0] * BATCH;
				this.report.atLeast("Launches, " + threads(threads) + " / native",
						Table.format("%,.0f; %,.0f a second", ours, sides[1][0]), ours / sides[1][0], 0.9);
			}
		}
	}

	void requests() {
		this.peers.start(Peers.TORCH, Peers.DRIVER_POOL, Peers.CEILING);
		try (CudaPools pools = Gpu.open(PoolSettings.defaults())) {
			int small = RequestWorker.SMALL;
			warmUp(1, 2000, () -> new RequestWorker(pools, small));
			requests(pools, small, 1, "C++ on PyTorch's allocator", 0.9, Peers.TORCH);
			requests(pools, small, 16, "the ceiling", 0.75, Peers.CEILING);
			requests(pools, small, 200, "the ceiling", 0.75, Peers.CEILING);
			requests(pools, LARGE, 1, "the best peer", 1.2, Peers.TORCH, Peers.DRIVER_POOL, Peers.CEILING);
			requests(pools, LARGE, 16, "the ceiling", 0.9, Peers.CEILING);
		}
	}

	private void requests(CudaPools pools, int bytes, int threads, String against, double target,
			Peers.Peer... rivals) {
		Supplier<Load.Worker> workers = () -> new RequestWorker(pools, bytes);
		Load load = new Load(threads, 100, 300);
		warmUp(threads, 700, workers);
		List<Rounds.Side> turns = new ArrayList<>();
		turns.add(() -> load.measure(workers));
		Arrays.stream(rivals).forEach((rival) -> turns.add(peer(rival, load.command("request", bytes))));
		double[][] sides = this.rounds.medians(turns.toArray(Rounds.Side[]::new));
		StringBuilder measured = new StringBuilder(
				Table.format("%,.0f a second on %.1f cores", sides[0][0], sides[0][1]));
		double best = 0;
		for (int i = 1; i < sides.length; i++) {
			measured.append(Table.format("; %s %,.0f on %.1f", rivals[i - 1].title(), sides[i][0], sides[i][1]));
			best = Math.max(best, sides[i][0]);
		}
		this.report.atLeast(MemorySize.format(bytes) + " requests, " + threads(threads) + " / " + against,
				measured.toString(), sides[0][0] / best, target);
	}

	void waits() {
		this.peers.start(Peers.CEILING);
		try (CudaPools pools = Gpu.open(PoolSettings.defaults())) {
			// Short kernels reach the JIT's thresholds sooner.
			warmUp(32, 1000, () -> kernelOf(pools, 1));
			warmUp(32, 500, () -> kernelOf(pools, 20));
			Load load = new Load(32, 100, 600);
			double[][] sides = this.rounds.medians(() -> load.measure(() -> kernelOf(pools, 20)),
					peer(Peers.CEILING, load.command("wait", "spin")));
			this.report.atMost("Cores used by 32 threads that wait for 20 ms kernels",
					Table.format("a native spinning wait uses %.1f", sides[1][1]), sides[0][1], 0.3);
			this.report.atLeast("Their throughput / a native spinning wait's",
					Table.format("%,.0f; %,.0f kernels a second", sides[0][0], sides[1][0]), sides[0][0] / sides[1][0],
					0.97);
			besideLongKernels(pools);
		}
	}

	private void besideLongKernels(CudaPools pools) {
		warmUp(1, 700, () -> new RequestWorker(pools, RequestWorker.SMALL));
		warmUp(101, 100, () -> kernelOf(pools, 10));
		Load load = new Load(100, 200, 800);
		double[][] sides = this.rounds.medians(() -> requestsBeside(load, pools),
				() -> this.peers.ask(Peers.CEILING, load.command("beside", RequestWorker.SMALL))
					.figures("median_ms", "worst_ms"));
		this.report.atMost("A small request beside 100 scopes in 100 ms kernels: time / native with sleeping waits",
				Table.format("median %.2f ms, worst %.1f; native %.2f, worst %.1f", sides[0][0], sides[0][1],
						sides[1][0], sides[1][1]),
				sides[0][0] / sides[1][0], 2);
	}

	/** Returns the median and the worst, in milliseconds. */
	private static double[] requestsBeside(Load load, CudaPools pools) {
		RequestWorker request = new RequestWorker(pools, RequestWorker.SMALL);
		List<Double> millis = new ArrayList<>();
		load.run(() -> kernelOf(pools, 100), (end) -> {
			do {
				long start = System.nanoTime();
				request.step();
				millis.add((System.nanoTime() - start) / 1e6);
				Load.sleepUntil(System.nanoTime() + 7_000_000);
			}
			while (System.nanoTime() - end < 0);
		});
		Collections.sort(millis);
		return new double[] { millis.get(millis.size() / 2), millis.get(millis.size() - 1) };
	}

	private static Load.Worker kernelOf(CudaPools pools, long millis) {
		return () -> pools.run((scope) -> {
			scope.launch(Rig.SPIN, Grid.of(1, 1), millis * 1_000_000);
			scope.stream().synchronize();
		});
	}

	private Rounds.Side peer(Peers.Peer peer, Object[] command) {
		return () -> this.peers.ask(peer, command).figures("per_s", "cores");
	}

	private static void warmUp(int threads, int millis, Supplier<Load.Worker> workers) {
		new Load(threads, 0, millis).measure(workers);
	}

	private static String threads(int count) {
		return count + ((count == 1) ? " thread" : " threads");
	}

	/** Queues a batch of tiny kernels, and waits for them. */
	private static final class Launches implements Load.Worker {

		private static final long WORDS = 256;

		private final CudaScope scope;

		private final DeviceBuffer words;

		private int launched;

		Launches(CudaPools pools) {
			this.scope = pools.scope().open();
			this.words = this.scope.allocate(4 * WORDS);
		}

		@Override
		public void step() {
			for (int i = 0; i < BATCH; i++) {
				this.scope.launch(Rig.INCREMENT, Grid.covering(WORDS), this.words, WORDS);
			}
			this.scope.stream().synchronize();
			this.launched += BATCH;
		}

		@Override
		public void close() {
			try (this.scope) {
				Assert.state(Rig.word(this.words) == this.launched, "Launches were lost.");
			}
		}

	}

}
