package io.cudapool.sample;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongSupplier;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.DriverMemoryPool;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.metrics.CudaPoolMetrics;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;

/**
 * Eight threads blur decoded images of mixed sizes, with memory from four sources. The
 * copies and kernels are the same for all; the rounds alternate, and the median one
 * counts.
 */
public final class BlurBenchmark {

	private static final int THREADS = 8;

	private static final long ROUND_NANOS = 700_000_000;

	private static final int RADIUS = 8;

	private static final int[][] SIZES = { { 320, 240 }, { 640, 480 }, { 800, 800 }, { 1280, 720 }, { 1024, 1365 },
			{ 1920, 1080 }, { 2560, 1440 } };

	private static final long MOST_PIXELS = 2560 * 1440;

	private final List<Picture> pictures = Arrays.stream(SIZES)
		.map((size) -> new Picture(new Random(1).ints(size[0] * size[1]).toArray(), size[0], size[1], true))
		.toList();

	private final ExecutorService threads = Executors.newFixedThreadPool(THREADS);

	private final int roundCount;

	private BlurBenchmark(int roundCount) {
		this.roundCount = roundCount;
	}

	/**
	 * For each source: images a second, the 99th percentile in ms, peak reserved bytes.
	 */
	public static Map<String, double[]> measure(CudaDriver driver, int rounds) {
		BlurBenchmark benchmark = new BlurBenchmark(rounds);
		try (CudaPools ours = open(driver); CudaPools others = open(driver)) {
			return benchmark.compare(ours, others.pool(0).orElseThrow(), driver.calls());
		}
		finally {
			benchmark.threads.shutdown();
		}
	}

	private static CudaPools open(CudaDriver driver) {
		CudaPools pools = CudaPools.builder(driver).build();
		pools.addDevice(0, PoolSettings.defaults());
		new CudaPoolMetrics(pools).bindTo(new SimpleMeterRegistry());
		return pools;
	}

	private Map<String, double[]> compare(CudaPools ours, DevicePool other, DriverCalls calls) {
		List<CudaStream> streams = IntStream.range(0, THREADS).mapToObj((i) -> other.createStream()).toList();
		long largest = MOST_PIXELS * (8 + Blur.SCRATCH_BYTES_PER_PIXEL);
		List<DeviceBuffer> ready = streams.stream().map((stream) -> other.allocate(stream, largest)).toList();
		DriverMemoryPool driverPool = DriverMemoryPool.create(other);
		driverPool.setReleaseThreshold(Long.MAX_VALUE);
		AtomicLong raw = new AtomicLong();
		AtomicLong rawPeak = new AtomicLong();
		Blur blur = new Blur(ours);
		Map<String, Source> sources = new LinkedHashMap<>();
		sources.put("cuda-pool",
				new Source((thread, picture) -> blur.apply(picture.pixels(), picture.width(), picture.height(), RADIUS),
						() -> ours.stats().total().peakReservedBytes()));
		sources.put("Allocated in advance",
				new Source((thread, picture) -> blurIn(ready.get(thread), picture), () -> THREADS * largest));
		sources.put("The driver's pool", new Source((thread, picture) -> {
			DeviceBuffer memory = driverPool.allocate(streams.get(thread), bytesFor(picture));
			try {
				return blurIn(memory, picture);
			}
			finally {
				driverPool.free(memory.stream(), memory);
			}
		}, driverPool::reservedBytes));
		sources.put("`cuMemAlloc`", new Source((thread, picture) -> {
			long bytes = bytesFor(picture);
			long address = other.withContext(() -> calls.allocate(bytes));
			rawPeak.accumulateAndGet(raw.addAndGet(bytes), Math::max);
			try (DeviceBuffer memory = other.wrap(streams.get(thread), address, bytes)) {
				return blurIn(memory, picture);
			}
			finally {
				other.withContext(() -> {
					calls.free(address);
					return raw.addAndGet(-bytes);
				});
			}
		}, rawPeak::get));
		Map<String, double[]> results = run(sources);
		ready.forEach(DeviceBuffer::close);
		return results;
	}

	private Map<String, double[]> run(Map<String, Source> sources) {
		Picture probe = this.pictures.get(0);
		int[] expected = sources.get("cuda-pool").work.blur(0, probe);
		Map<String, List<double[]>> rounds = new LinkedHashMap<>();
		sources.forEach((name, source) -> {
			if (!Arrays.equals(source.work.blur(0, probe), expected)) {
				throw new IllegalStateException(name + " gives another image.");
			}
			round(source);
			rounds.put(name, new ArrayList<>());
		});
		for (int i = 0; i < this.roundCount; i++) {
			sources.forEach((name, source) -> rounds.get(name).add(round(source)));
		}
		Map<String, double[]> results = new LinkedHashMap<>();
		rounds.forEach((name, all) -> {
			all.sort(Comparator.comparingDouble((round) -> round[0]));
			double[] median = all.get(this.roundCount / 2);
			results.put(name, new double[] { median[0], median[1], sources.get(name).reserved.getAsLong() });
		});
		return results;
	}

	private double[] round(Source source) {
		long start = System.nanoTime();
		List<CompletableFuture<DoubleStream>> clients = IntStream.range(0, THREADS)
			.mapToObj((thread) -> CompletableFuture.supplyAsync(() -> {
				DoubleStream.Builder millis = DoubleStream.builder();
				int next = thread;
				for (long before = System.nanoTime(); before - start < ROUND_NANOS; before = System.nanoTime()) {
					source.work.blur(thread, this.pictures.get(next++ % this.pictures.size()));
					millis.add((System.nanoTime() - before) / 1e6);
				}
				return millis.build();
			}, this.threads))
			.toList();
		double[] millis = clients.stream().flatMapToDouble(CompletableFuture::join).sorted().toArray();
		return new double[] { millis.length * 1e9 / (System.nanoTime() - start), millis[millis.length * 99 / 100] };
	}

	private static long bytesFor(Picture picture) {
		return picture.pixels().length * (8L + Blur.SCRATCH_BYTES_PER_PIXEL);
	}

	/** What {@link Blur#apply} does, which also takes its memory in one piece. */
	private static int[] blurIn(DeviceBuffer memory, Picture picture) {
		long image = 4L * picture.pixels().length;
		long scratch = (long) Blur.SCRATCH_BYTES_PER_PIXEL * picture.pixels().length;
		DeviceBuffer source = memory.slice(scratch, image).copyFrom(picture.pixels());
		DeviceBuffer target = memory.slice(scratch + image, image);
		Blur.launch(memory.stream(), source, memory.slice(0, scratch), target, picture.width(), picture.height(),
				RADIUS);
		int[] blurred = new int[picture.pixels().length];
		target.copyTo(blurred);
		return blurred;
	}

	private interface Work {

		int[] blur(int thread, Picture picture);

	}

	private record Source(Work work, LongSupplier reserved) {
	}

}
