package io.cudapool.frameworks;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

import io.cudapool.DevicePool;
import io.cudapool.guest.onnx.OnnxModels;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

import org.springframework.ai.embedding.EmbeddingModel;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ConfigurableApplicationContext;

import static org.assertj.core.api.Assertions.assertThat;

@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class SpringAiTests {

	private static final String TRANSFORMER = "spring.ai.embedding.transformer.";

	private static final String MODEL = TRANSFORMER + "onnx.model-uri=classpath:" + Applications.MODEL;

	private static final String TOKENIZER = TRANSFORMER + "tokenizer.uri=classpath:" + Applications.TOKENIZER;

	@TempDir
	Path folder;

	@Test
	void theAutoConfiguredModelGivesItsStockAnswersFromThePool() throws IOException {
		List<float[]> pooled;
		try (ConfigurableApplicationContext context = start(
				Applications.yamlOf("README.md", "cuda-pool", this.folder))) {
			pooled = answers(context);
			Applications.assertPooled(context, "embeddingModel");
			DevicePool pool = context.getBean(OnnxModels.class).require("embeddingModel").pool();
			((BeanDefinitionRegistry) context).removeBeanDefinition("embeddingModel");
			assertThat(pool.stats().usedBytes()).isZero();
		}
		try (ConfigurableApplicationContext context = start()) {
			Applications.assertSame(pooled, answers(context));
		}
	}

	@Test
	void theManualsYamlPoolsAModelFromAFile() throws IOException {
		try (ConfigurableApplicationContext context = start(
				Applications.yamlOf(Manual.FIRST_PAGE, "Spring AI", this.folder),
				TRANSFORMER + "onnx.model-uri=" + Applications.copy(Applications.MODEL, this.folder).toUri())) {
			answers(context);
			Applications.assertPooled(context, "embeddingModel");
		}
	}

	@Test
	void aModelThatDoesNotAskForCudaIsLeftAlone() {
		try (ConfigurableApplicationContext context = start("cuda.pool.guests.onnx-runtime.adopt=cuda")) {
			assertThat(answers(context).get(0)).hasSize(384);
			assertThat(context.getBean(OnnxModels.class).all()).isEmpty();
		}
	}

	private ConfigurableApplicationContext start(String... properties) {
		return Applications.builder(Application.class)
			.properties(MODEL, TOKENIZER, TRANSFORMER + "cache.directory=" + this.folder)
			.properties(properties)
			.run();
	}

	private static List<float[]> answers(ApplicationContext context) {
		return Applications.answers(context.getBean(EmbeddingModel.class)::embed);
	}

	@EnableAutoConfiguration
	static class Application {

	}

}
