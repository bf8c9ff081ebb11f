package io.cudapool.bench;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

import io.cudapool.support.Rig;

/**
 * Threads that each repeat a step, timed just as requests.cpp times its own.
 */
record Load(int threads, int warmMillis, int measuredMillis) {

	private static final int TIMEOUT_SECONDS = 20;

	/** Gives each thread a step of its own, and returns the steps a second. */
	double measure(Supplier<Runnable> steps) {
		CompletableFuture<Long> opening = new CompletableFuture<>();
		List<CompletableFuture<Double>> counts = new ArrayList<>();
		for (int i = 0; i < this.threads; i++) {
			Runnable step = steps.get();
			counts.add(Rig.inThread(() -> repeat(step, opening.join())));
		}
		opening.complete(System.nanoTime() + this.warmMillis * 1_000_000L);
		return counts.stream().mapToDouble((count) -> count.orTimeout(TIMEOUT_SECONDS, TimeUnit.SECONDS).join()).sum()
				* 1000 / this.measuredMillis;
	}

	/** A step that crosses an edge of the measured time counts in part. */
	private double repeat(Runnable step, long from) {
		long length = this.measuredMillis * 1_000_000L;
		double done = 0;
		long start = System.nanoTime() - from;
		while (start < length) {
			step.run();
			long end = System.nanoTime() - from;
			if (end > Math.max(start, 0)) {
				done += (double) (Math.min(end, length) - Math.max(start, 0)) / (end - start);
			}
			start = end;
		}
		return done;
	}

}
