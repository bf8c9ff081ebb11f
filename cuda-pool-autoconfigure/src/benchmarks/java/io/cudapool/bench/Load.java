package io.cudapool.bench;

import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongConsumer;
import java.util.function.Supplier;

import com.sun.management.OperatingSystemMXBean;
import io.cudapool.support.Rig;

/**
 * Threads that each repeat a step, timed just as service.cpp times its own.
 */
record Load(int threads, int warmMillis, int measuredMillis) {

	private static final int GRACE_SECONDS = 20;

	/** A peer's mode, this load, and the mode's other arguments. */
	Object[] command(String mode, Object... rest) {
		List<Object> words = new ArrayList<>(List.of(mode, this.threads, this.warmMillis, this.measuredMillis));
		words.addAll(List.of(rest));
		return words.toArray();
	}

	/** Returns the steps a second, and the cores that the whole process used. */
	double[] measure(Supplier<Worker> workers) {
		OperatingSystemMXBean system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
		double[] figures = new double[2];
		figures[0] = run(workers, (end) -> {
			long start = System.nanoTime();
			long cpu = system.getProcessCpuTime();
			sleepUntil(end);
			figures[1] = (double) (system.getProcessCpuTime() - cpu) / (System.nanoTime() - start);
		});
		return figures;
	}

	/**
	 * Returns the steps a second.
	 * @param during runs on this thread after the warm-up, and gets the time of the end
	 */
	double run(Supplier<Worker> workers, LongConsumer during) {
		CountDownLatch ready = new CountDownLatch(this.threads);
		CompletableFuture<Long> opening = new CompletableFuture<>();
		List<CompletableFuture<Double>> steps = new ArrayList<>();
		for (int i = 0; i < this.threads; i++) {
			steps.add(Rig.inThread(() -> {
				try (Worker worker = prepare(workers, ready)) {
					return repeat(worker, opening.join());
				}
			}));
		}
		await(Rig.inThread(() -> ready.await(GRACE_SECONDS, TimeUnit.SECONDS)));
		long from = System.nanoTime() + this.warmMillis * 1_000_000L;
		opening.complete(from);
		sleepUntil(from);
		during.accept(from + this.measuredMillis * 1_000_000L);
		await(CompletableFuture.allOf(steps.toArray(CompletableFuture[]::new)));
		return steps.stream().mapToDouble(CompletableFuture::join).sum() * 1000 / this.measuredMillis;
	}

	private static Worker prepare(Supplier<Worker> workers, CountDownLatch ready) {
		try {
			return workers.get();
		}
		finally {
			ready.countDown();
		}
	}

	/** A step that crosses an edge of the measured time counts in part. */
	private double repeat(Worker worker, long from) {
		long length = this.measuredMillis * 1_000_000L;
		double done = 0;
		long start = System.nanoTime() - from;
		while (start < length) {
			worker.step();
			long end = System.nanoTime() - from;
			if (end > Math.max(start, 0)) {
				done += (double) (Math.min(end, length) - Math.max(start, 0)) / (end - start);
			}
			start = end;
		}
		return done;
	}

	private static void await(CompletableFuture<?> future) {
		Rig.get(future.orTimeout(GRACE_SECONDS, TimeUnit.SECONDS));
	}

	static void sleepUntil(long time) {
		for (long left = time - System.nanoTime(); left > 0; left = time - System.nanoTime()) {
			LockSupport.parkNanos(left);
		}
	}

	/** What one thread does over and over. It is made and closed on that thread. */
	interface Worker extends AutoCloseable {

		void step();

		@Override
		default void close() {
		}

	}

}
