package io.cudapool.bench.onnx;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;

import ai.onnxruntime.OrtException;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.SpillGroupStats;
import io.cudapool.engine.memory.Models;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.guest.onnx.OnnxModel;

/**
 * Serves twenty models under a limit that holds five: by spilling, and by closing and
 * reloading sessions. Takes the folder that {@code model.py --count 20} wrote, and
 * {@code --seconds=N} for each way.
 */
public final class TwentyModels {

	private static final int THREADS = 16;

	private final Bench bench;

	private final int count;

	private final int held;

	private final List<Request> requests;

	private final Answers answers = new Answers();

	private final List<OnnxModel> models = new ArrayList<>();

	private final long freeAtStart;

	private double wakeMillis = Double.NaN;

	private TwentyModels(Bench bench) {
		this.bench = bench;
		this.freeAtStart = bench.freeOnCard();
		this.count = bench.option("models", 20);
		this.held = Math.max(1, this.count / 4);
		this.requests = bench.models.isOnCpu() ? Request.random(1, 2, 1, 20) : Request.random(1, 6, 4, 128);
	}

	public static void main(String[] arguments) {
		Bench bench = new Bench(arguments);
		try (bench) {
			TwentyModels test = new TwentyModels(bench);
			bench.part("The unlimited run", test::loadAndLimit);
			bench.part("Waking", test::wake);
			bench.part("Spilling", test::spill);
			bench.part("Closing", () -> test.models.forEach(OnnxModel::close));
			bench.pool.emptyCache();
			bench.part("Creating", test::create);
			bench.part("Reloading", test::reload);
		}
		System.exit((bench.misses() == 0) ? 0 : 1);
	}

	private void ask(int model, Session session, Request request) throws OrtException {
		this.answers.check(List.of(model, request), request.ask(session));
	}

	private void loadAndLimit() throws OrtException {
		DevicePool pool = this.bench.pool;
		for (int i = 0; i < this.count; i++) {
			this.models
				.add(this.bench.models.model("model " + i).device(pool.id()).spillable().load(this.bench.file(i)));
			for (Request request : this.requests) {
				ask(i, Session.of(this.models.get(i)), request);
			}
		}
		long each = pool.stats().usedBytes() / this.count;
		// The rest, too little for one more, is for the runs.
		pool.setLimit(MemorySize.ofBytes(this.held * each + each * 3 / 4));
		this.bench.say("%d models of %d MiB, under a limit of %d MiB", this.count, each >> 20,
				pool.stats().limitBytes() >> 20);
	}

	/**
	 * A run of a model that is away, in a full pool, less the same run straight after.
	 */
	private void wake() throws OrtException {
		List<Double> wakes = new ArrayList<>();
		for (int round = 0; round < 4; round++) {
			for (int i = 0; i < this.count; i++) {
				String name = this.models.get(i).name();
				boolean away = this.bench.pool.stats()
					.spillGroups()
					.stream()
					.anyMatch((group) -> group.name().equals(name) && !group.resident());
				double first = millisOf(i);
				double again = millisOf(i);
				// The first rounds make the copies on the host.
				if (away && round >= 2) {
					wakes.add(first - again);
				}
			}
		}
		this.wakeMillis = percentile(wakes, 0.5);
		this.bench.say("waking in place of another: median %.1f ms, slowest %.1f ms, of %d", this.wakeMillis,
				percentile(wakes, 1), wakes.size());
	}

	private double millisOf(int model) throws OrtException {
		long start = System.nanoTime();
		ask(model, Session.of(this.models.get(model)), this.requests.get(0));
		return (System.nanoTime() - start) / 1e6;
	}

	private void spill() throws Exception {
		serve("spilling", (model, request) -> ask(model, Session.of(this.models.get(model)), request));
		this.bench.say("%d MiB of the whole card, with %d lanes", (this.freeAtStart - this.bench.freeOnCard()) >> 20,
				Internals.engine(this.bench.pool).models.all().stream().mapToLong(Models.Usage::lanes).sum());
		this.bench.say("%d of %d are resident; %d retries",
				this.bench.pool.stats().spillGroups().stream().filter(SpillGroupStats::resident).count(), this.count,
				Internals.engine(this.bench.pool).models.all()
					.stream()
					.mapToLong((usage) -> usage.retries.sum())
					.sum());
	}

	private Session open(int model) throws OrtException {
		return Session.onArena(this.bench.file(model), this.bench.models.isOnCpu(), false, true, false);
	}

	private void create() throws OrtException {
		List<Double> times = new ArrayList<>();
		for (int i = 0; i < 5; i++) {
			long start = System.nanoTime();
			Session session = open(i % this.count);
			times.add((System.nanoTime() - start) / 1e6);
			session.close();
		}
		double median = percentile(times, 0.5);
		this.bench.judge(median / this.wakeMillis >= 15,
				"waking (%.1f ms) is %.1f times as fast as creating a session (%.0f ms) (target 15)", this.wakeMillis,
				median / this.wakeMillis, median);
	}

	private void reload() throws Exception {
		try (SessionCache cache = new SessionCache(this.held, this::open)) {
			serve("closing and reloading",
					(model, request) -> cache.use(model, (session) -> ask(model, session, request)));
		}
	}

	/** The model of rank r gets a share that falls as 1 / r. */
	private void serve(String name, Server server) throws Exception {
		double[] upTo = IntStream.rangeClosed(1, this.count).mapToDouble((rank) -> 1.0 / rank).toArray();
		Arrays.parallelPrefix(upTo, Double::sum);
		List<Double> millis = Collections.synchronizedList(new ArrayList<>());
		AtomicInteger refused = new AtomicInteger();
		long end = System.nanoTime() + TimeUnit.SECONDS.toNanos(this.bench.option("seconds", 8));
		double seconds = Bench.inThreads(THREADS, (thread) -> {
			Random random = new Random(thread);
			for (long start = System.nanoTime(); start < end; start = System.nanoTime()) {
				int found = Arrays.binarySearch(upTo, random.nextDouble() * upTo[this.count - 1]);
				try {
					server.answer((found < 0) ? -found - 1 : found,
							this.requests.get(random.nextInt(this.requests.size())));
					millis.add((System.nanoTime() - start) / 1e6);
				}
				catch (CudaOutOfMemoryException ex) {
					if (refused.incrementAndGet() <= 2) {
						this.bench.say("%s", ex.getMessage());
					}
				}
			}
		});
		this.bench.judge(refused.get() == 0,
				"%s: %.1f requests/s, median %.1f ms, 99th percentile %.1f ms; %d refused (target 0)", name,
				millis.size() / seconds, percentile(millis, 0.5), percentile(millis, 0.99), refused.get());
		this.answers.judge(this.bench, name + ", against the unlimited run");
	}

	private static double percentile(List<Double> values, double share) {
		return values.stream()
			.sorted()
			.skip((long) (share * Math.max(0, values.size() - 1)))
			.findFirst()
			.orElse(Double.NaN);
	}

	private interface Server {

		void answer(int model, Request request) throws Exception;

	}

}
