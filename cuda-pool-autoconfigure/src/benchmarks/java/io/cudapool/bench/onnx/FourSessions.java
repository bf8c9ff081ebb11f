package io.cudapool.bench.onnx;

import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Timer;
import java.util.TimerTask;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OrtException;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.guest.onnx.DeviceTensor;
import io.cudapool.guest.onnx.OnnxModel;

import static io.cudapool.support.Rig.GIB;

/**
 * Four sessions serve requests of varied size, on the pool and on ONNX Runtime's arenas;
 * then 32 threads share a tight limit. Takes the folder that {@code model.py} wrote, and
 * {@code --requests=N} for each session and {@code --rounds=N} side by side.
 */
public final class FourSessions {

	private static final int SESSIONS = 4;

	private static final double GIB = 1 << 30;

	private static final List<String> WAYS = List.of("in turn", "side by side");

	private final Bench bench;

	private final List<List<Request>> requests;

	private final Answers answers = new Answers();

	private final ArenaComparison comparison = new ArenaComparison();

	private final Map<String, List<Figures>> arenas = new LinkedHashMap<>();

	private final AtomicLong leastFree = new AtomicLong();

	private List<Figures> pooled = List.of();

	private FourSessions(Bench bench) {
		this.bench = bench;
		boolean small = bench.models.isOnCpu();
		this.requests = IntStream.range(0, SESSIONS)
			.mapToObj((seed) -> Request.random(seed, bench.option("requests", small ? 2 : 50), small ? 2 : 64,
					small ? 20 : 512))
			.toList();
	}

	public static void main(String[] arguments) {
		Bench bench = new Bench(arguments);
		try (bench) {
			Timer sampler = new Timer(true);
			new FourSessions(bench).run(sampler);
			sampler.cancel();
		}
		System.exit((bench.misses() == 0) ? 0 : 1);
	}

	private void run(Timer sampler) {
		// This also loads the libraries' kernels, which no setting should pay for.
		this.bench.part("Buffers as tensors", this::buffers);
		this.bench.part("Warming up", this::compileJava);
		sampler.schedule(new TimerTask() {

			@Override
			public void run() {
				sample();
			}

		}, 0, 4);
		this.bench.part("The pool", () -> this.pooled = measure("the pool", true, this::onPool));
		this.bench.part("A tight limit", this::tightLimit);
		arena("default", true, false, false);
		arena("patterns off", false, false, false);
		arena("patterns off, kSameAsRequested, shrinking", false, true, true);
		arena("kSameAsRequested, shrinking", true, true, true);
		arena("kSameAsRequested", true, true, false);

		this.bench.part("The comparison", this::compare);
	}

	/**
	 * A service that has run for a while has had its Java compiled. The few requests that
	 * are measured would all be interpreted, at half a millisecond each.
	 */
	private void compileJava() throws Exception {
		try (Session own = onPool();
				Session plain = Session.onArena(this.bench.file(0), this.bench.models.isOnCpu(), false, false, false)) {
			Bench.inThreads(2, (thread) -> {
				for (int i = this.bench.option("warm", this.bench.models.isOnCpu() ? 1 : 2500); i > 0; i--) {
					new Request(1, 16).ask((thread == 0) ? own : plain);
				}
			});
		}
	}

	private void sample() {
		this.leastFree.accumulateAndGet(this.bench.freeOnCard(), Math::min);
	}

	private Session onPool() throws OrtException {
		return Session.of(this.bench.models.model("encoder")
			.device(this.bench.pool.id())

			.load(this.bench.file(0)));
	}

	private void arena(String name, boolean patterns, boolean exact, boolean shrinks) {
		this.bench.part(name, () -> this.arenas.put(name, measure("arena, " + name, false,
				() -> Session.onArena(this.bench.file(0), this.bench.models.isOnCpu(), patterns, exact, shrinks))));
	}

	private void buffers() throws OrtException {
		try (OnnxModel model = this.bench.models.model("buffers").device(this.bench.pool.id()).load(this.bench.file(0));
				CudaStream stream = model.pool().createStream()) {
			for (Request request : this.requests.get(0).stream().limit(10).toList()) {
				this.answers.check(request, request.ask(Session.of(model)));
				long[] tokens = request.tokens();
				float[] answer = new float[request.batch() * Request.WIDTH];
				try (DeviceBuffer in = model.pool()
					.allocate(stream, (long) Long.BYTES * tokens.length)
					.copyFrom(tokens);
						DeviceBuffer out = model.pool().allocate(stream, (long) Float.BYTES * answer.length).zero()) {
					model
						.run(Map.of("tokens",
								DeviceTensor.of(in, OnnxJavaType.INT64, request.batch(), request.length())),
								Map.of(model.getOutputNames().iterator().next(),
										DeviceTensor.of(out, OnnxJavaType.FLOAT, request.batch(), Request.WIDTH)))
						.close();
					out.copyTo(answer);
				}
				this.answers.check(request, answer);
			}
			this.bench.say("the weights take %.0f MiB of the pool", model.pool().stats().usedBytes() / 1048576.0);
		}
		this.answers.judge(this.bench, "DeviceBuffer as input and output");
	}

	private List<Figures> measure(String name, boolean onPool, Callable<Session> load) throws Exception {
		this.bench.pool.emptyCache();
		long before = this.bench.freeOnCard();
		List<Figures> figures = new ArrayList<>();
		withSessions(load, (sessions) -> {
			serve(sessions, onPool, false, before);
			this.bench.pool.resetStats();
			figures.add(bestOfRounds(sessions, onPool, false, before));
			Figures best = bestOfRounds(sessions, onPool, true, before);
			figures.add(best);
			this.bench.say("%-50s in turn %5.1f/s, %5.2f GiB; side by side %5.1f/s, %5.2f GiB", name,
					figures.get(0).rate, figures.get(0).card / GIB, best.rate, best.card / GIB);
		});

		return figures;
	}

	private Figures bestOfRounds(List<Session> sessions, boolean onPool, boolean together, long freeBefore)
			throws Exception {
		Figures best = serve(sessions, onPool, together, freeBefore);
		for (int round = 1; round < this.bench.option("rounds", 2); round++) {
			Figures next = serve(sessions, onPool, together, freeBefore);
			best = new Figures(Math.max(best.rate, next.rate), Math.max(best.card, next.card), best.reserved);
		}
		return best;
	}

	private Figures serve(List<Session> sessions, boolean onPool, boolean together, long freeBefore) throws Exception {
		this.leastFree.set(Long.MAX_VALUE);
		double seconds = Bench.inThreads(together ? SESSIONS : 1, (thread) -> {
			for (int i = thread; i < (together ? thread + 1 : SESSIONS); i++) {
				for (Request request : this.requests.get(i)) {
					this.comparison.note(onPool, request, request.ask(sessions.get(i)));
				}
			}
		});
		sample();
		return new Figures(SESSIONS * this.requests.get(0).size() / seconds, freeBefore - this.leastFree.get(),
				this.bench.pool.stats().peakReservedBytes());
	}

	private void compare() {
		this.comparison.judge(this.bench);
		for (int way = 0; way < WAYS.size(); way++) {
			int index = way;
			Figures ours = this.pooled.get(way);
			String fastest = Collections.max(this.arenas.keySet(),
					Comparator.comparingDouble((name) -> this.arenas.get(name).get(index).rate));
			String tightest = Collections.min(this.arenas.keySet(),
					Comparator.comparingLong((name) -> this.arenas.get(name).get(index).card));
			double ratio = ours.rate / this.arenas.get(fastest).get(way).rate;
			long card = this.arenas.get(tightest).get(way).card;
			this.bench.judge(ratio >= 0.97, "%s: %.3f of the throughput of '%s' (target 0.97)", WAYS.get(way), ratio,
					fastest);
			this.bench.judge(ours.card < card, "%s: %.2f GiB of the card (target below %.2f, of '%s')", WAYS.get(way),
					ours.card / GIB, card / GIB, tightest);
		}
	}

	/** The sessions are new, so they know nothing of their needs yet. */
	private void tightLimit() throws Exception {
		DevicePool pool = this.bench.pool;
		long original = pool.stats().limitBytes();
		long limit = (long) (1.2 * this.pooled.get(0).reserved);
		pool.setLimit(MemorySize.ofBytes(limit));
		try {
			withSessions(this::onPool, (sessions) -> {
				long weights = pool.stats().usedBytes();
				int each = this.bench.models.isOnCpu() ? 1 : 15;
				AtomicInteger refused = new AtomicInteger();
				double seconds = Bench.inThreads(32, (thread) -> {
					Random choice = new Random(thread);
					List<Request> own = this.requests.get(thread % SESSIONS);
					for (int i = 0; i < each; i++) {
						Request request = own.get(choice.nextInt(own.size()));
						try {
							this.comparison.note(true, request, request.ask(sessions.get(thread % SESSIONS)));
						}
						catch (CudaOutOfMemoryException ex) {
							if (refused.incrementAndGet() <= 2) {
								this.bench.say("%s", ex.getMessage());
							}
						}
					}
				});
				double share = 1 - refused.get() / (32.0 * each);
				this.bench.judge(share >= 0.99,
						"32 threads under %.2f GiB: %.1f%% of %d answered (target 99%%), %.1f/s, %d retries",
						limit / GIB, 100 * share, 32 * each, 32 * each / seconds,
						Internals.engine(pool).models.all().get(0).retries.sum());
				this.bench.judge(pool.stats().usedBytes() == weights,
						"afterwards %d bytes are in use (target: the weights, %d)", pool.stats().usedBytes(), weights);
			});
		}
		finally {
			pool.setLimit(MemorySize.ofBytes(original));
		}
	}

	private static void withSessions(Callable<Session> load, Use use) throws Exception {
		List<Session> sessions = new ArrayList<>();
		try {
			while (sessions.size() < SESSIONS) {
				sessions.add(load.call());
			}
			use.accept(sessions);
		}
		finally {
			for (Session session : sessions) {
				session.close();
			}
		}
	}

	private interface Use {

		void accept(List<Session> sessions) throws Exception;

	}

	/** Requests a second, and the peaks taken from the card and reserved by the pool. */
	private record Figures(double rate, long card, long reserved) {

	}

}
