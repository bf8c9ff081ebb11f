package io.cudapool.sample;

import java.lang.management.ManagementFactory;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.net.http.HttpResponse;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.Consumer;
import java.util.stream.Stream;

import io.cudapool.CudaPools;
import io.cudapool.MemorySize;
import io.cudapool.MemoryStats;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;

import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.support.GenericApplicationContext;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * {@code Overload [seconds] [cuda|simulated]} runs the sample under at least ten times
 * the demand that its limit allows, while trims and limit changes arrive. Every answer
 * must be the right image or a 503, and neither the Java heap nor the driver's events may
 * keep growing. The exit status is 1 if anything fails.
 * <p>
 * <i>Demand</i> is the GPU memory that requests hold or wait for in the pool; those still
 * being decoded do not count. A GPU blurs faster than Java decodes, so each launch is
 * followed by a pause, as a slower kernel would make. Requests stop for a moment ten
 * times to let the heap be measured at rest.
 */
public final class Overload {

	private static final long LIMIT = 32L << 20;

	private static final int CLIENTS = 192;

	private static final int SAMPLES = 10;

	private static final long LAUNCH_PAUSE_MILLIS = 20;

	private static final List<String> CONTROLS = List.of("trim", "trim/8MiB", "empty-cache", "limit/16MiB",
			"limit/24MiB", "limit/32MiB");

	private final AtomicLong images = new AtomicLong();

	private final AtomicLong refusals = new AtomicLong();

	private final AtomicLong controls = new AtomicLong();

	private final AtomicLong errors = new AtomicLong();

	private final AtomicLong liveEvents = new AtomicLong();

	private final AtomicLong demand = new AtomicLong();

	private final AtomicLong peakDemand = new AtomicLong();

	/** Requests share it, and a measurement takes it alone. */
	private final ReadWriteLock rest = new ReentrantReadWriteLock(true);

	private volatile boolean stopped;

	private boolean passed = true;

	public static void main(String[] args) throws InterruptedException {
		if (args.length > 2 || (args.length > 0 && !args[0].matches("[1-9]\\d{0,5}"))
				|| (args.length > 1 && !args[1].matches("cuda|simulated"))) {
			System.err.println("Usage: Overload [seconds, 120 by default] [cuda|simulated]");
			System.exit(2);
		}
		CudaDriver driver = (args.length > 1 && args[1].equals("simulated")) ? SimulatedDriver.create()
				: NvidiaDriver.load();
		System.exit(new Overload().run((args.length > 0) ? Integer.parseInt(args[0]) : 120, driver) ? 0 : 1);
	}

	private boolean run(int seconds, CudaDriver driver) throws InterruptedException {
		Random sizes = new Random(1);
		List<Job> jobs = Stream
			.generate(() -> Job.random(sizes, 200 + sizes.nextInt(400), 200 + sizes.nextInt(400), 1 + sizes.nextInt(8)))
			.limit(32)
			.toList();
		try (ConfigurableApplicationContext application = start(driver)) {
			Client client = new Client(application);
			List<Thread> threads = new ArrayList<>();
			for (int seed = 0; seed < CLIENTS; seed++) {
				threads.add(repeat(seed, (random) -> request(client, jobs.get(random.nextInt(jobs.size())))));
			}
			threads.add(repeat(-1, (random) -> {
				client.control(CONTROLS.get(random.nextInt(CONTROLS.size())));
				this.controls.incrementAndGet();
				LockSupport.parkNanos(100_000_000);
			}));
			long[] heap = new long[SAMPLES];
			long[] events = new long[SAMPLES];
			System.out.printf("%6s %10s %10s %10s %14s %8s%n", "part", "images", "503s", "controls", "heap after GC",
					"events");
			for (int i = 0; i < SAMPLES; i++) {
				Thread.sleep(seconds * 1000L / SAMPLES);
				this.rest.writeLock().lock();
				System.gc();
				heap[i] = ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
				events[i] = this.liveEvents.get();
				System.out.printf("%6d %10d %10d %10d %14s %8d%n", i + 1, this.images.get(), this.refusals.get(),
						this.controls.get(), MemorySize.format(heap[i]), events[i]);
				this.stopped = i == SAMPLES - 1;
				this.rest.writeLock().unlock();
			}
			for (Thread thread : threads) {
				thread.join();
			}
			judge(driver, application.getBean(CudaPools.class).pool(0).orElseThrow().stats(), heap, events);
		}
		return this.passed;
	}

	private ConfigurableApplicationContext start(CudaDriver driver) {
		SpringApplication application = new SpringApplication(SampleApplication.class);
		application.addInitializers((GenericApplicationContext context) -> {
			context.registerBean(CudaDriver.class, () -> watched(driver));
			context.registerBean("meteredBlur", Blur.class, () -> metered(context.getBean(CudaPools.class)),
					(definition) -> definition.setPrimary(true));
		});
		return application.run("--server.port=0", "--cuda.pool.device-ids=0", "--cuda.pool.limit=" + LIMIT,
				"--cuda.pool.acquire-timeout=1s", "--spring.main.banner-mode=off", "--logging.level.root=warn",
				"--logging.level." + PoolErrors.class.getName() + "=off");
	}

	private Thread repeat(int seed, Consumer<Random> action) {
		Random random = new Random(seed);
		Thread thread = new Thread(() -> {
			while (!this.stopped) {
				this.rest.readLock().lock();
				try {
					action.accept(random);
				}
				catch (RuntimeException | Error ex) {
					if (this.errors.incrementAndGet() <= 5) {
						ex.printStackTrace();
					}
				}
				finally {
					this.rest.readLock().unlock();
				}
			}
		});
		thread.start();
		return thread;
	}

	private void request(Client client, Job job) {
		HttpResponse<byte[]> answer = job.send(client);
		if (answer.statusCode() == 503) {
			assertThat(answer.headers().firstValue("Retry-After")).isPresent();
			this.refusals.incrementAndGet();
		}
		else {
			job.check(answer);
			this.images.incrementAndGet();
		}
	}

	private void judge(CudaDriver driver, MemoryStats stats, long[] heap, long[] events) {
		require(this.errors.get() == 0, this.errors + " wrong answers or errors, on the " + driver.name() + " driver");
		require(this.images.get() > 0 && this.refusals.get() > 0 && this.controls.get() > 0, this.images
				+ " right images, " + this.refusals + " 503s, " + this.controls + " trims and limit changes");
		require(this.peakDemand.get() >= 10 * LIMIT,
				"peak demand %s, %.1f times the highest limit of %s".formatted(MemorySize.format(this.peakDemand.get()),
						this.peakDemand.doubleValue() / LIMIT, MemorySize.format(LIMIT)));
		require(stats.peakReservedBytes() <= LIMIT, "peak reserved " + MemorySize.format(stats.peakReservedBytes()));
		require(stats.usedBytes() == 0 && stats.waiting() == 0,
				stats.usedBytes() + " bytes used and " + stats.waiting() + " waiting at the end");
		require(levelsOff(heap, 8 << 20), "the Java heap levels off");
		require(levelsOff(events, 16), "the driver's events level off");
		if (driver instanceof SimulatedDriver simulator) {
			require(simulator.violations().isEmpty(), "violations: " + simulator.violations());
		}
	}

	/** Whether one of the last three samples is within slack of the first half's peak. */
	private static boolean levelsOff(long[] samples, long slack) {
		long early = Arrays.stream(samples, 0, SAMPLES / 2).max().orElseThrow();
		return Arrays.stream(samples, SAMPLES - 3, SAMPLES).min().orElseThrow() <= early + slack;
	}

	private void require(boolean holds, String finding) {
		this.passed &= holds;
		System.out.println((holds ? "ok      " : "FAILED  ") + finding);
	}

	private Blur metered(CudaPools pools) {
		return new Blur(pools) {

			@Override
			public int[] apply(int[] pixels, int width, int height, int radius) {
				long bytes = pixels.length * (2L * Integer.BYTES + SCRATCH_BYTES_PER_PIXEL);
				Overload.this.peakDemand.accumulateAndGet(Overload.this.demand.addAndGet(bytes), Math::max);
				try {
					return super.apply(pixels, width, height, radius);
				}
				finally {
					Overload.this.demand.addAndGet(-bytes);
				}
			}

		};
	}

	private CudaDriver watched(CudaDriver driver) {
		Object calls = Proxy.newProxyInstance(DriverCalls.class.getClassLoader(), new Class<?>[] { DriverCalls.class },
				(proxy, method, arguments) -> {
					try {
						Object result = method.invoke(driver.calls(), arguments);
						after(method.getName());
						return result;
					}
					catch (InvocationTargetException ex) {
						throw ex.getCause();
					}
				});
		return new Watched(driver.name(), (DriverCalls) calls);
	}

	private void after(String call) throws InterruptedException {
		if (call.equals("launch")) {
			Thread.sleep(LAUNCH_PAUSE_MILLIS);
		}
		else if (call.equals("createEvent") || call.equals("destroyEvent")) {
			this.liveEvents.addAndGet(call.equals("createEvent") ? 1 : -1);
		}
	}

	private record Watched(String name, DriverCalls calls) implements CudaDriver {
	}

}
