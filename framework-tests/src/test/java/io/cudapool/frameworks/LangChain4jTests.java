package io.cudapool.frameworks;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

import dev.langchain4j.model.embedding.EmbeddingModel;
import dev.langchain4j.model.embedding.onnx.OnnxEmbeddingModel;
import dev.langchain4j.model.embedding.onnx.PoolingMode;
import dev.langchain4j.model.embedding.onnx.allminilml6v2.AllMiniLmL6V2EmbeddingModel;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;

@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class LangChain4jTests {

	/** One test, since the session is made once for the JVM, in a static initializer. */
	@Test
	void theModelGivesItsStockAnswersInEachContextAndAfterThem(@TempDir Path folder) throws IOException {
		String yaml = Applications.yamlOf(Manual.FIRST_PAGE, "LangChain4j", folder);
		List<float[]> first = answersOfAContext(yaml);
		List<float[]> second = answersOfAContext(yaml);
		List<float[]> afterwards = answers(new AllMiniLmL6V2EmbeddingModel());
		List<float[]> stock = answers(new OnnxEmbeddingModel(Applications.copy(Applications.MODEL, folder),
				Applications.copy(Applications.TOKENIZER, folder), PoolingMode.MEAN));
		Applications.assertSame(first, stock);
		Applications.assertSame(second, stock);
		Applications.assertSame(afterwards, stock);
	}

	private static List<float[]> answersOfAContext(String yaml) {
		try (ConfigurableApplicationContext context = Applications.start(Application.class, yaml)) {
			List<float[]> answers = answers(context.getBean(EmbeddingModel.class));
			Applications.assertPooled(context, "miniLm");
			return answers;
		}
	}

	private static List<float[]> answers(EmbeddingModel model) {
		return Applications.answers((text) -> model.embed(text).content().vector());
	}

	@EnableAutoConfiguration
	static class Application {

		@Bean
		EmbeddingModel miniLm() {
			return new AllMiniLmL6V2EmbeddingModel();
		}

	}

}
