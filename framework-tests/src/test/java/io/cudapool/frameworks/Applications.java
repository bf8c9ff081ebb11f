package io.cudapool.frameworks;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Function;

import io.cudapool.CudaPools;
import io.cudapool.guest.onnx.OnnxModel;
import io.cudapool.guest.onnx.OnnxModels;
import io.cudapool.metrics.CudaPoolMetrics;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;

import org.springframework.boot.Banner;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.io.ClassPathResource;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

/**
 * Starts applications on the simulator with the manual's YAML, and checks their
 * embeddings and their memory. The model is all-MiniLM-L6-v2, from LangChain4j's jar.
 */
final class Applications {

	static final String MODEL = "all-minilm-l6-v2.onnx";

	static final String TOKENIZER = "all-minilm-l6-v2-tokenizer.json";

	private static final long LEAST_WEIGHT_BYTES = 80 << 20;

	private static final List<String> TEXTS = List.of("Hello", "The pool lends memory to a model.",
			"Requests wait their turn when the card is full. ".repeat(3));

	private Applications() {
	}

	/**
	 * The property that configures an application as the first YAML under a heading does.
	 */
	static String yamlOf(String page, String heading, Path folder) throws IOException {
		return "spring.config.location="
				+ Files.writeString(folder.resolve("application.yml"), Manual.block(page, heading, "yaml")).toUri();
	}

	static SpringApplicationBuilder builder(Class<?> application) {
		return new SpringApplicationBuilder(application).bannerMode(Banner.Mode.OFF)
			.properties("cuda.pool.driver=simulated");
	}

	/** Starts an application that does not use Spring AI. */
	static ConfigurableApplicationContext start(Class<?> application, String... properties) {
		return builder(application).properties("spring.ai.model.embedding=none").properties(properties).run();
	}

	static InputStream open(String resource) throws IOException {
		return new ClassPathResource(resource).getInputStream();
	}

	static Path copy(String resource, Path folder) throws IOException {
		try (InputStream content = open(resource)) {
			Files.copy(content, folder.resolve(resource));
			return folder.resolve(resource);
		}
	}

	static List<float[]> answers(Function<String, float[]> model) {
		return TEXTS.stream().map(model).toList();
	}

	static void assertSame(List<float[]> answers, List<float[]> stock) {
		assertThat(stock.get(0)).isNotEqualTo(stock.get(1));
		for (int text = 0; text < TEXTS.size(); text++) {
			assertThat(answers.get(text)).containsExactly(stock.get(text), within(1e-5f));
		}
	}

	/**
	 * Checks that one model has its weights in the pool, and has made all the answers.
	 */
	static void assertPooled(ApplicationContext context, String name) {
		assertThat(context.getBean(OnnxModels.class).all()).extracting(OnnxModel::name).containsExactly(name);
		MeterRegistry meters = new SimpleMeterRegistry();
		new CudaPoolMetrics(context.getBean(CudaPools.class)).bindTo(meters);
		assertThat(meters.get("cuda.pool.model.used").tag("model", name).gauge().value())
			.isGreaterThan(LEAST_WEIGHT_BYTES);
		assertThat(meters.get("cuda.pool.model.runs").tag("model", name).functionCounter().count())
			.isEqualTo(TEXTS.size());
	}

}
