package io.cudapool.frameworks;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;

import io.cudapool.CudaPools;
import io.cudapool.guest.onnx.OnnxModels;

import org.springframework.ai.transformers.TransformersEmbeddingModel;
import org.springframework.util.Assert;

/**
 * Spring AI embeds one sentence of 4 to 64 tokens with MiniLM on a GPU, tokenising
 * included: by itself, and adopted with replay on, in alternating rounds.
 */
public final class SpringAiThroughput {

	private static final int ROUNDS = 5;

	private static final List<String> TEXTS = IntStream.rangeClosed(2, 62).mapToObj("pool "::repeat).toList();

	private final ExecutorService threads = Executors.newFixedThreadPool(8);

	private final List<float[]> answers;

	private SpringAiThroughput(TransformersEmbeddingModel plain) {
		this.answers = TEXTS.stream().map(plain::embed).toList();
	}

	public static void main(String[] arguments) throws Exception {
		try (CudaPools pools = CudaPools.create(); OnnxModels models = new OnnxModels(pools)) {
			TransformersEmbeddingModel plain = create();
			TransformersEmbeddingModel replayed = models.model("replayed").replay().adopt(SpringAiThroughput::create);
			new SpringAiThroughput(plain).compare(plain, replayed);
		}
	}

	private static TransformersEmbeddingModel create() throws Exception {
		TransformersEmbeddingModel model = new TransformersEmbeddingModel();
		model.setModelResource("classpath:" + Applications.MODEL);
		model.setTokenizerResource("classpath:" + Applications.TOKENIZER);
		// The tokenizer's file would pad every sentence to 128 tokens.
		model.setTokenizerOptions(Collections.singletonMap("padding", "true"));
		model.setGpuDeviceId(0);
		model.afterPropertiesSet();
		return model;
	}

	private void compare(TransformersEmbeddingModel plain, TransformersEmbeddingModel replayed) throws Exception {
		try {
			serve(plain, 8, 1000);
			serve(replayed, 8, 10_000);
			for (int count : new int[] { 1, 8 }) {
				double[] ratios = new double[ROUNDS];
				double rate = 0;
				for (int round = 0; round < ROUNDS; round++) {
					rate = serve(plain, count, 200);
					ratios[round] = serve(replayed, count, 200) / rate;
				}
				Arrays.sort(ratios);
				System.out.printf("%d threads: %.2f times the plain session's %.0f requests/s%n", count,
						ratios[ROUNDS / 2], rate);
			}
		}
		finally {
			this.threads.shutdown();
		}
	}

	/** Returns the requests a second of one round. */
	private double serve(TransformersEmbeddingModel model, int count, int millis) throws Exception {
		long start = System.nanoTime();
		Callable<Integer> caller = () -> {
			int requests = 0;
			for (; System.nanoTime() - start < TimeUnit.MILLISECONDS.toNanos(millis); requests++) {
				int text = ThreadLocalRandom.current().nextInt(TEXTS.size());
				Assert.state(Arrays.equals(model.embed(TEXTS.get(text)), this.answers.get(text)), "An answer differs.");
			}
			return requests;
		};
		long requests = 0;
		for (Future<Integer> served : this.threads.invokeAll(Collections.nCopies(count, caller))) {
			requests += served.get();
		}
		return requests * 1e9 / (System.nanoTime() - start);
	}

}
