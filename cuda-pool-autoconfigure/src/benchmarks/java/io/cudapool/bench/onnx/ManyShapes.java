package io.cudapool.bench.onnx;

import java.nio.LongBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import io.cudapool.guest.onnx.OnnxModel;

/**
 * What replay costs where it cannot help: MiniLM gets ten thousand shapes at random, on
 * one thread and on eight, with replay on and off in alternating rounds. Takes the
 * model's file, and {@code --rounds=N} and {@code --millis=N}.
 */
public final class ManyShapes {

	/** Sentences times tokens. The smallest, since those show an overhead most. */
	private static final List<long[]> SHAPES = LongStream.rangeClosed(1, 1800)
		.boxed()
		.flatMap((sentences) -> LongStream.rangeClosed(1, Math.min(512, 1800 / sentences))
			.mapToObj((tokens) -> new long[] { sentences, tokens }))
		.sorted(Comparator.comparingLong((shape) -> shape[0] * shape[1]))
		.limit(10_000)
		.toList();

	private ManyShapes() {
	}

	public static void main(String[] arguments) {
		Bench bench = new Bench(arguments);
		try (bench) {
			bench.part("many shapes", () -> compare(bench, Path.of(arguments[0])));
		}
		System.exit((bench.misses() == 0) ? 0 : 1);
	}

	private static void compare(Bench bench, Path file) throws Exception {
		try (OnnxModel off = bench.models.model("off").load(file);
				OnnxModel on = bench.models.model("on").replay().load(file)) {
			for (int threads : new int[] { 1, 8 }) {
				double[] ratios = new double[bench.option("rounds", 9)];
				for (int round = -1; round < ratios.length; round++) {
					// Whichever meets some shapes second may find the libraries' caches
					// warm.
					double onFirst = serve(bench, on, threads, 2 * round) / serve(bench, off, threads, 2 * round);
					double offFirst = serve(bench, off, threads, 2 * round + 1)
							/ serve(bench, on, threads, 2 * round + 1);
					ratios[Math.max(0, round)] = Math.sqrt(onFirst / offFirst);
				}
				Arrays.sort(ratios);
				bench.say("%d shapes, %d threads: %.3f of the throughput without replay; %s", SHAPES.size(), threads,
						ratios[ratios.length / 2], bench.replays("on"));
			}
		}
	}

	/** Returns the requests a second of one round. */
	private static double serve(Bench bench, OnnxModel model, int threads, int round) throws Exception {
		long end = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(bench.option("millis", 300));
		LongAdder served = new LongAdder();
		double seconds = Bench.inThreads(threads, (thread) -> {
			SplittableRandom random = new SplittableRandom(100L * round + thread);
			while (System.nanoTime() < end) {
				long[] shape = SHAPES.get(random.nextInt(SHAPES.size()));
				long[] ones = new long[(int) (shape[0] * shape[1])];
				Arrays.fill(ones, 1);
				try (OnnxTensor tensor = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), LongBuffer.wrap(ones),
						shape)) {
					model
						.run(model.getInputNames().stream().collect(Collectors.toMap((name) -> name, (name) -> tensor)))
						.close();
				}
				served.increment();
			}
		});
		return served.sum() / seconds;
	}

}
