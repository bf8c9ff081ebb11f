package io.cudapool.bench;

import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.PoolSettings;
import io.cudapool.support.Rig;

import org.springframework.util.Assert;

/**
 * A very large block, what it does to another thread, and copies of a large array.
 */
record LargeSuite(Report report, Peers peers, Rounds rounds) {

	private static final long BLOCK = 40L << 30;

	private static final int ARRAY = 256 << 20;

	void block() {
		this.peers.start(Peers.DRIVER_POOL);
		coldBlock(BLOCK / 10, 200_000);
		double[][] sides = this.rounds.medians(() -> coldBlock(BLOCK, 20_000),
				() -> this.peers.ask(Peers.DRIVER_POOL, "big", BLOCK).figures("allocate_ms"));
		double[] ours = sides[0];
		this.report.atMost("A cold 40 GiB block: time / the driver pool's",
				Table.format("%.1f ms; %.1f ms", ours[0], sides[1][0]), ours[0] / sides[1][0], 1);
		this.report.atMost("Another thread's worst small allocation meanwhile, ms", "", ours[1], 2);
		this.report.atMost("The same during its release, ms", Table.format("the release took %.1f ms", ours[2]),
				ours[3], 2);
	}

	/**
	 * Returns milliseconds: the allocation and the neighbour's worst, then the release
	 * and the neighbour's worst.
	 */
	private static double[] coldBlock(long bytes, int warmSteps) {
		try (CudaPools pools = Gpu.open(PoolSettings.defaults())) {
			DevicePool pool = pools.require(0);
			CudaStream stream = pool.createStream();
			Neighbour neighbour = new Neighbour(pool.createStream());
			for (int i = 0; i < warmSteps; i++) {
				neighbour.step();
			}
			DeviceBuffer[] block = new DeviceBuffer[1];
			double[] taking = neighbour.beside(() -> block[0] = pool.allocate(stream, bytes));
			DeviceBuffer end = block[0].slice(bytes - 4, 4).copyFrom(new int[] { 7 });
			Assert.state(Rig.word(end) == 7, "The block's last word came back wrong.");
			double[] releasing = neighbour.beside(() -> {
				block[0].close();
				pool.emptyCache();
			});
			Assert.state(pool.stats().reservedBytes() < bytes / 2, "The block was not released.");
			Arrays.stream(neighbour.live).forEach(DeviceBuffer::close);
			return new double[] { taking[0], taking[1], releasing[0], releasing[1] };
		}
	}

	void copies() {
		this.peers.start(Peers.CEILING);
		float[] input = new float[ARRAY / 4];
		float[] output = new float[ARRAY / 4];
		for (int i = 0; i < input.length; i++) {
			input[i] = i % 1_000_003;
		}
		try (CudaPools pools = Gpu.open(PoolSettings.defaults())) {
			roundTrips(pools, input, output);
			double[][] sides = this.rounds.medians(() -> roundTrips(pools, input, output),
					() -> this.peers.ask(Peers.CEILING, "copy", ARRAY).figures("up_GB/s", "down_GB/s"));
			for (int way = 0; way < 2; way++) {
				this.report.atLeast(
						"A 256 MiB array " + ((way == 0) ? "up" : "down") + ": speed / the driver's pageable copy's",
						Table.format("%.1f GB/s; %.1f GB/s", sides[0][way], sides[1][way]),
						sides[0][way] / sides[1][way], 2);
			}
		}
	}

	/** Returns GB/s up and down, each the median of three. */
	private static double[] roundTrips(CudaPools pools, float[] input, float[] output) {
		Arrays.fill(output, -1);
		double[][] speeds = new double[3][];
		Arrays.setAll(speeds, (i) -> pools.call((scope) -> {
			long start = System.nanoTime();
			DeviceBuffer buffer = scope.upload(input);
			scope.stream().synchronize();
			long turn = System.nanoTime();
			buffer.copyTo(output);
			return new double[] { (double) ARRAY / (turn - start), (double) ARRAY / (System.nanoTime() - turn) };
		}));
		Assert.state(Arrays.equals(input, output), "A copy came back wrong.");
		return Rounds.mediansOf(speeds);
	}

	/** Replaces small blocks with others of changing sizes, so that not all are hits. */
	private static final class Neighbour {

		private final DeviceBuffer[] live = new DeviceBuffer[64];

		private final SplittableRandom random = new SplittableRandom(1);

		private final CudaStream stream;

		Neighbour(CudaStream stream) {
			this.stream = stream;
			Arrays.setAll(this.live, (i) -> allocate());
		}

		private DeviceBuffer allocate() {
			return this.stream.pool().allocate(this.stream, 1 + this.random.nextInt(256 << 10));
		}

		void step() {
			int index = this.random.nextInt(this.live.length);
			this.live[index].close();
			this.live[index] = allocate();
		}

		/** Returns the action's milliseconds, and those of the slowest step meanwhile. */
		double[] beside(Runnable action) {
			AtomicBoolean begun = new AtomicBoolean();
			AtomicBoolean ended = new AtomicBoolean();
			CompletableFuture<Long> worst = Rig.inThread(() -> {
				long slowest = 0;
				do {
					long start = System.nanoTime();
					step();
					slowest = begun.get() ? Math.max(slowest, System.nanoTime() - start) : 0;
					LockSupport.parkNanos(20_000);
				}
				while (!ended.get());
				return slowest;
			});
			Load.sleepUntil(System.nanoTime() + 20_000_000);
			begun.set(true);
			long start = System.nanoTime();
			try {
				action.run();
			}
			finally {
				ended.set(true);
			}
			return new double[] { (System.nanoTime() - start) / 1e6, Rig.get(worst) / 1e6 };
		}

	}

}
