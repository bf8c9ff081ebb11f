package io.cudapool.bench;

import java.util.Arrays;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.DoubleSupplier;
import java.util.stream.IntStream;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.support.Rig;

/**
 * The pool under busy streams, and with buffers that change threads.
 */
final class ThreadSuite {

	private static final int BATCH = 4;

	private static final int SLOW_MILLIS = 200;

	private ThreadSuite() {
	}

	static void run(Report report) {
		try (CudaPools pools = Gpu.open(PoolSettings.defaults())) {
			DevicePool pool = pools.pool(0).orElseThrow();
			besideASlowStream(report, pool);
			report.note("One thread allocates 1 MiB and another closes it, hand-over included",
					Table.format("%.0f ns a pair", median(() -> handOver(pool))));
			virtualThreads(report, pools);
		}
	}

	private static double median(DoubleSupplier measurement) {
		return Report.median(IntStream.range(0, 5).mapToDouble((i) -> measurement.getAsDouble()).toArray());
	}

	/**
	 * Both streams ask for the same sizes, so the slow one's blocks are the best fits.
	 */
	private static void besideASlowStream(Report report, DevicePool pool) {
		try (CudaStream slow = pool.createStream(); CudaStream quick = pool.createStream()) {
			Rig.delay(slow, 0);
			IntStream.range(0, 5000).forEach((i) -> request(quick, i));
			pool.emptyCache();
			AtomicBoolean done = new AtomicBoolean();
			CompletableFuture<?> hog = Rig.inThread(() -> {
				for (int round = 0; round < 10; round++) {
					Rig.delay(slow, SLOW_MILLIS);
					for (int i = 0; i < 500; i++) {
						pool.allocate(slow, sizeOf(i)).close();
					}
					slow.synchronize();
				}
				return done.getAndSet(true);
			});
			double[] micros = IntStream.iterate(0, (i) -> i == 0 || !done.get(), (i) -> i + 1)
				.mapToDouble((i) -> request(quick, i))
				.toArray();
			Rig.get(hog);
			Arrays.sort(micros);
			double worst = micros[micros.length - 1];
			report.atMost("Slowest small request beside a stream of 200 ms kernels / one such kernel",
					Table.format("99th percentile %.0f µs, slowest %.0f µs of %,d; %s reserved",
							micros[micros.length * 99 / 100], worst, micros.length,
							MemorySize.format(pool.stats().reservedBytes())),
					worst / 1000 / SLOW_MILLIS, 0.1);
		}
	}

	private static long sizeOf(int number) {
		return 4096L * (1 + number * 7919L % 500);
	}

	private static double request(CudaStream stream, int number) {
		long start = System.nanoTime();
		try (DeviceBuffer buffer = stream.pool().allocate(stream, sizeOf(number))) {
			Rig.fill(stream, buffer.slice(0, 4096), number);
		}
		stream.synchronize();
		return (System.nanoTime() - start) / 1e3;
	}

	private static double handOver(DevicePool pool) {
		int batches = 50_000;
		BlockingQueue<DeviceBuffer[]> queue = new ArrayBlockingQueue<>(64);
		try (CudaStream stream = pool.createStream()) {
			long start = System.nanoTime();
			CompletableFuture<?> closer = Rig.inThread(() -> {
				for (int i = 0; i < batches; i++) {
					Arrays.stream(queue.take()).forEach(DeviceBuffer::close);
				}
				return null;
			});
			for (int i = 0; i < batches; i++) {
				DeviceBuffer[] batch = new DeviceBuffer[BATCH];
				Arrays.setAll(batch, (index) -> pool.allocate(stream, Gpu.MIB));
				while (!queue.offer(batch) && !closer.isDone()) {
					Thread.onSpinWait();
				}
			}
			Rig.get(closer);
			return (double) (System.nanoTime() - start) / batches / BATCH;
		}
	}

	private static void virtualThreads(Report report, CudaPools pools) {
		String measure = "Each request on a new virtual thread, 64 at a time";
		ExecutorService threads;
		try {
			threads = (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
		}
		catch (ReflectiveOperationException ex) {
			report.note(measure, "not measured: needs Java 21");
			return;
		}
		report.note(measure, Table.format(
				"%.0f ns a request with a 1 MiB pair on the default stream, %.0f ns with a scope, %.0f ns with neither",
				median(() -> each(threads, () -> pools.allocate(0, Gpu.MIB).close())),
				median(() -> each(threads, () -> pools.run((scope) -> scope.allocateUninitialized(Gpu.MIB)))),
				median(() -> each(threads, Thread::onSpinWait))));
		threads.shutdown();
	}

	private static double each(ExecutorService threads, Runnable request) {
		int count = 100_000;
		Semaphore room = new Semaphore(64);
		long start = System.nanoTime();
		for (int i = 0; i < count; i++) {
			room.acquireUninterruptibly();
			threads.execute(() -> {
				request.run();
				room.release();
			});
		}
		room.acquireUninterruptibly(64);
		return (double) (System.nanoTime() - start) / count;
	}

}
