package io.cudapool.docs;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.stream.Stream;

import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import org.commonmark.node.FencedCodeBlock;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.core.env.PropertySource;
import org.springframework.core.io.ByteArrayResource;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Starts the pools with each YAML block of the manual. The guests stay off, since the
 * blocks' models do not exist, but their keys are still checked.
 */
class YamlTests {

	@ParameterizedTest
	@MethodSource("blocks")
	void thePoolsAcceptEveryBlock(String yaml) throws IOException {
		runner(yaml).run((context) -> assertThat(context).hasNotFailed());
	}

	@Test
	void aMisspeltKeyIsNoticed() throws IOException {
		runner("cuda.pool.guests.onnx-runtime.models: { ranker: { spilable: true } }")
			.run((context) -> assertThat(context).getFailure().hasStackTraceContaining("spilable"));
	}

	static Stream<Named<String>> blocks() throws IOException {
		return Page.all()
			.stream()
			.flatMap((page) -> page.find(FencedCodeBlock.class)
				.stream()
				.filter((block) -> block.getInfo().equals("yaml"))
				.map((block) -> Named.of(page.file() + ":" + (block.getSourceSpans().get(0).getLineIndex() + 1),
						block.getLiteral())));
	}

	private static ApplicationContextRunner runner(String yaml) throws IOException {
		List<PropertySource<?>> sources = new YamlPropertySourceLoader().load("block",
				new ByteArrayResource(yaml.getBytes(StandardCharsets.UTF_8)));
		return new ApplicationContextRunner().withConfiguration(AutoConfigurations.of(CudaPoolAutoConfiguration.class))
			.withPropertyValues("cuda.pool.driver=simulated", "cuda.pool.simulated.count=2",
					"cuda.pool.simulated.memory=80GiB", "cuda.pool.guests.onnx-runtime.enabled=false",
					"cuda.pool.guests.libtorch.enabled=false")
			.withInitializer((context) -> sources.forEach(context.getEnvironment().getPropertySources()::addLast));
	}

}
