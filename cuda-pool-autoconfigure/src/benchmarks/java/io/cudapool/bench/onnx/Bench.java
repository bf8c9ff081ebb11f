package io.cudapool.bench.onnx;

import java.nio.file.Path;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;

import ai.onnxruntime.OrtEnvironment;
import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolOnnxAutoConfiguration;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.memory.Models;
import io.cudapool.guest.onnx.OnnxModels;

import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/**
 * The Spring application in which the benchmarks of ONNX Runtime run, and how they
 * report. With {@code --cuda.pool.driver=simulated} they do a little work on the CPU, as
 * a check of the programs alone.
 */
final class Bench implements AutoCloseable {

	final OnnxModels models;

	final DevicePool pool;

	private final ConfigurableApplicationContext context;

	private final Path folder;

	private final long start = System.nanoTime();

	private final AtomicInteger misses = new AtomicInteger();

	Bench(String[] arguments) {
		if (arguments.length == 0) {
			throw new IllegalArgumentException("Name the model, or the folder that model.py wrote.");
		}
		this.folder = Path.of(arguments[0]);
		this.context = new SpringApplicationBuilder(Application.class).web(WebApplicationType.NONE)
			.properties("spring.config.name=none", "spring.main.banner-mode=off", "logging.level.root=warn",
					"cuda.pool.guests.onnx-runtime.enabled=true")
			.run(arguments);
		this.models = this.context.getBean(OnnxModels.class);
		this.pool = this.context.getBean(CudaPools.class).pools().get(0);
		say("%s, ONNX Runtime %s, Java %s", this.pool.device().name(), OrtEnvironment.getEnvironment().getVersion(),
				Runtime.version());
	}

	Path file(int number) {
		return this.folder.resolve(number + ".onnx");
	}

	int option(String name, int otherwise) {
		return this.context.getEnvironment().getProperty(name, Integer.class, otherwise);
	}

	long freeOnCard() {
		return Internals.engine(this.pool).lifecycle.context.call(DriverCalls::freeMemory);
	}

	Models.Replays replays(String model) {
		return Internals.engine(this.pool).models.all()
			.stream()
			.filter((one) -> one.name.equals(model))
			.findFirst()
			.orElseThrow()
			.replays();
	}

	static long cpuNanos() {
		return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
	}

	void say(String format, Object... values) {
		System.out.printf(Locale.ROOT, "[%3.0f s] %s%n", (System.nanoTime() - this.start) / 1e9,
				String.format(Locale.ROOT, format, values));
	}

	void judge(boolean met, String format, Object... values) {
		this.misses.addAndGet(met ? 0 : 1);
		say((met ? "met:    " : "MISSED: ") + format, values);
	}

	/** Runs a part, whose failure does not stop the next. */
	void part(String name, Step step) {
		try {
			step.run();
		}
		catch (Exception | AssertionError ex) {
			judge(false, "%s failed", name);
			ex.printStackTrace(System.out);
		}
	}

	/**
	 * Runs a task on that many threads, each given its number, and returns the seconds.
	 */
	static double inThreads(int count, Task task) throws InterruptedException, ExecutionException {
		ExecutorService threads = Executors.newFixedThreadPool(count);
		try {
			long start = System.nanoTime();
			for (Future<?> done : threads
				.invokeAll(IntStream.range(0, count).<Callable<Boolean>>mapToObj((number) -> () -> {
					task.run(number);
					return true;
				}).toList())) {
				done.get();
			}
			return (System.nanoTime() - start) / 1e9;
		}
		finally {
			threads.shutdown();
		}
	}

	int misses() {
		return this.misses.get();
	}

	@Override
	public void close() {
		this.context.close();
		say("Closed; %d missed", misses());
	}

	interface Step {

		void run() throws Exception;

	}

	interface Task {

		void run(int number) throws Exception;

	}

	@ImportAutoConfiguration({ CudaPoolAutoConfiguration.class, CudaPoolOnnxAutoConfiguration.class })
	static final class Application {

	}

}
