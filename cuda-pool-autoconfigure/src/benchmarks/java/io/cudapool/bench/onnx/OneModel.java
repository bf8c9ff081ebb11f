package io.cudapool.bench.onnx;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import ai.onnxruntime.NodeInfo;
import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.TensorInfo;

/**
 * One model under 1, 8 and 64 request threads: in a plain session, loaded on the pool,
 * adopted by it, and adopted with replay on, in alternating rounds. Every answer must
 * have the bits of the plain session's.
 * <p>
 * Takes {@code minilm}, which comes from the class path and gets one sentence of 4 to 64
 * tokens, or a file, which gets 128 tokens or one image. {@code --rounds=N} and
 * {@code --millis=N} set the rounds, and {@code --threads=N} the most threads.
 */
public final class OneModel {

	private static final String MINILM = "/all-minilm-l6-v2.onnx";

	private static final String REPLAYED = "replayed";

	private static final int INPUTS = 61;

	private static final int MOST_THREADS = 64;

	private static final int FEW_GRAPHS = 3;

	private final Bench bench;

	private final boolean miniLm;

	private final byte[] file;

	/** A service's request threads live long, and ONNX Runtime keeps state for each. */
	private final List<ExecutorService> threads = Stream.generate(Executors::newSingleThreadExecutor)
		.limit(MOST_THREADS)
		.toList();

	private final List<Map<String, OnnxTensor>> inputs = new ArrayList<>();

	private final List<ByteBuffer> answers = new ArrayList<>();

	private OneModel(Bench bench, String model) throws IOException {
		this.bench = bench;
		this.miniLm = model.equals("minilm");
		try (InputStream bytes = this.miniLm ? OneModel.class.getResourceAsStream(MINILM)
				: Files.newInputStream(Path.of(model))) {
			this.file = bytes.readAllBytes();
		}
	}

	public static void main(String[] arguments) {
		Bench bench = new Bench(arguments);
		try (bench) {
			bench.part(arguments[0], () -> new OneModel(bench, arguments[0]).run());
		}
		System.exit((bench.misses() == 0) ? 0 : 1);
	}

	private void run() throws Exception {
		// This also loads the libraries' kernels, which no contender should pay for.
		try (OrtSession first = create()) {
			for (int i = 0; i < INPUTS; i++) {
				this.inputs.add(input(first.getInputInfo().values(), i));
				this.answers.add(answer(Session.of(first), i));
			}
		}
		// A service that has run for a while has had its Java compiled.
		for (Contender warm : List.of(
				new Contender("loaded", () -> Session.of(this.bench.models.model("warm").load(this.file))),
				new Contender("adopted", () -> Session.of(this.bench.models.model("warm").adopt(this::create))),
				new Contender(REPLAYED,
						() -> Session.of(this.bench.models.model("warm").replay().adopt(this::create))))) {
			warm.serve(8, this.bench.option("warm", 2000));
			warm.session.close();
		}
		this.bench.pool.emptyCache();
		List<Contender> all = List.of(new Contender("plain", () -> Session.of(create())),
				new Contender("loaded", () -> Session.of(this.bench.models.model("loaded").load(this.file))),
				new Contender("adopted", () -> Session.of(this.bench.models.model("adopted").adopt(this::create))),
				new Contender(REPLAYED,
						() -> Session.of(this.bench.models.model(REPLAYED).replay().adopt(this::create))));
		for (int count : new int[] { 1, 8, MOST_THREADS }) {
			if (count <= this.bench.option("threads", MOST_THREADS)) {
				compare(all, count);
			}
		}
		for (Contender each : all) {
			this.bench.judge(each.wrong.sum() == 0, "%s: %d answers differ from the plain session's first (target 0)",
					each.name, each.wrong.sum());
			each.session.close();
		}
	}

	private void compare(List<Contender> all, int count) throws Exception {
		int rounds = this.bench.option("rounds", 9);
		for (Contender each : all) {
			// Each thread, and each lane, starts its libraries at its first run.
			each.serve(count, 0);
			each.serve(count, 100);
		}
		double[][] rates = new double[all.size()][rounds];
		captureGraphs(all.get(all.size() - 1), count);
		for (int round = -1; round < rounds; round++) {
			for (int turn = 0; turn < all.size(); turn++) {
				int index = Math.floorMod(round + turn, all.size());
				// One round warms up.
				rates[index][Math.max(0, round)] = all.get(index).serve(count, this.bench.option("millis", 300));
			}
		}
		Contender plain = all.get(0);
		this.bench.say("%d threads, plain: %.0f requests/s, %d MiB of the card", count, median(rates[0]),
				plain.card >> 20);
		for (int i = 1; i < all.size(); i++) {
			Contender ours = all.get(i);
			double[] own = rates[i];
			double ratio = median(
					IntStream.range(0, rounds).mapToDouble((round) -> own[round] / rates[0][round]).toArray());
			this.bench.say(
					"%d threads, %s: %.3f of its throughput, %.3f of its memory; %.0f requests/s, %d MiB, %.1f cores%s",
					count, ours.name, ratio, (double) ours.card / plain.card, median(own), ours.card >> 20, ours.cores,
					ours.name.equals(REPLAYED) ? "; " + this.bench.replays(REPLAYED) : "");
		}
	}

	/** More threads need more graphs, and a service soon has those. */
	private void captureGraphs(Contender replayed, int count) throws Exception {
		int graphs = -FEW_GRAPHS;
		for (int round = 0; round < 30 && this.bench.replays(REPLAYED).graphs() >= graphs + FEW_GRAPHS; round++) {
			graphs = this.bench.replays(REPLAYED).graphs();
			replayed.serve(count, 500);
		}
	}

	private static double median(double[] values) {
		return Arrays.stream(values).sorted().toArray()[values.length / 2];
	}

	private OrtSession create() throws OrtException {
		try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
			if (!this.bench.models.isOnCpu()) {
				options.addCUDA(this.bench.pool.id());
			}
			return OrtEnvironment.getEnvironment().createSession(this.file, options);
		}
	}

	private Map<String, OnnxTensor> input(Collection<NodeInfo> nodes, int number) throws OrtException {
		Random random = new Random(number);
		OrtEnvironment environment = OrtEnvironment.getEnvironment();
		int tokens = this.miniLm ? 4 + number : 128;
		Map<String, OnnxTensor> tensors = new HashMap<>();
		for (NodeInfo node : nodes) {
			String name = node.getName();
			if (((TensorInfo) node.getInfo()).type == OnnxJavaType.FLOAT) {
				FloatBuffer pixels = FloatBuffer.allocate(3 * 224 * 224);
				random.doubles(pixels.capacity()).forEach((value) -> pixels.put((float) value));
				tensors.put(name, OnnxTensor.createTensor(environment, pixels.flip(), new long[] { 1, 3, 224, 224 }));
			}
			else {
				long[] ids = random.longs(tokens, 0, 1000)
					.map((id) -> name.contains("mask") ? 1 : name.contains("type") ? 0 : id)
					.toArray();
				tensors.put(name, OnnxTensor.createTensor(environment, new long[][] { ids }));
			}
		}
		return tensors;
	}

	private ByteBuffer answer(Session session, int input) throws OrtException {
		try (OrtSession.Result result = session.run(this.inputs.get(input))) {
			return ((OnnxTensor) result.get(0)).getByteBuffer();
		}
	}

	private final class Contender {

		private final String name;

		private final Session session;

		private final LongAdder wrong = new LongAdder();

		/** How far the card's free bytes have fallen while it was at work. */
		private long card;

		/** How many the process kept busy in its last round. */
		private double cores;

		Contender(String name, Callable<Session> create) throws Exception {
			long before = OneModel.this.bench.freeOnCard();
			this.name = name;
			this.session = create.call();
			this.card = before - OneModel.this.bench.freeOnCard();
		}

		/** Returns the requests a second of one round. */
		double serve(int count, int millis) throws Exception {
			long before = OneModel.this.bench.freeOnCard();
			long cpu = Bench.cpuNanos();
			long start = System.nanoTime();
			long end = start + TimeUnit.MILLISECONDS.toNanos(millis);
			List<Future<Integer>> served = IntStream.range(0, count)
				.mapToObj((thread) -> OneModel.this.threads.get(thread).submit(() -> askUntil(end, thread)))
				.toList();
			long requests = 0;
			for (Future<Integer> each : served) {
				requests += each.get();
			}
			double rate = requests * 1e9 / (System.nanoTime() - start);
			this.cores = (double) (Bench.cpuNanos() - cpu) / (System.nanoTime() - start);
			this.card += before - OneModel.this.bench.freeOnCard();
			return rate;
		}

		private int askUntil(long end, int thread) throws OrtException {
			int requests = 0;
			SplittableRandom order = new SplittableRandom(end + thread);
			do {
				int input = order.nextInt(INPUTS);
				requests++;
				this.wrong.add(answer(this.session, input).equals(OneModel.this.answers.get(input)) ? 0 : 1);
			}
			while (System.nanoTime() < end);
			return requests;
		}

	}

}
