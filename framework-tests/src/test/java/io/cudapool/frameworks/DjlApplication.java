package io.cudapool.frameworks;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

import ai.djl.ModelException;
import ai.djl.huggingface.tokenizers.HuggingFaceTokenizer;
import ai.djl.huggingface.translator.TextEmbeddingTranslator;
import ai.djl.inference.Predictor;
import ai.djl.repository.zoo.Criteria;
import ai.djl.repository.zoo.ZooModel;
import ai.djl.translate.TranslateException;

import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;

/**
 * Embeds texts with DJL, and knows nothing of the pool.
 */
@EnableAutoConfiguration
class DjlApplication {

	@Bean
	HuggingFaceTokenizer tokenizer() throws IOException {
		return HuggingFaceTokenizer.newInstance(Applications.open(Applications.TOKENIZER), null);
	}

	@Bean
	ZooModel<String, float[]> embedder(@Value("${model}") String file, HuggingFaceTokenizer tokenizer)
			throws IOException, ModelException {
		return Criteria.builder()
			.setTypes(String.class, float[].class)
			.optModelPath(Path.of(file))
			.optEngine("OnnxRuntime")
			.optTranslator(TextEmbeddingTranslator.builder(tokenizer).optIncludeTokenTypes(true).build())
			.build()
			.loadModel();
	}

	static List<float[]> answers(ApplicationContext context) {
		@SuppressWarnings("unchecked")
		ZooModel<String, float[]> model = context.getBean(ZooModel.class);
		return Applications.answers((text) -> {
			try (Predictor<String, float[]> predictor = model.newPredictor()) {
				return predictor.predict(text);
			}
			catch (TranslateException ex) {
				throw new IllegalStateException(ex);
			}
		});
	}

}
