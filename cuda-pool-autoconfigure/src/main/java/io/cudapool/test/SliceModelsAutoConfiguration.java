package io.cudapool.test;

import io.cudapool.CudaPools;
import io.cudapool.autoconfigure.CudaPoolOnnxAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolProperties;
import io.cudapool.guest.onnx.OnnxModels;

import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Lazy;

/**
 * Gives a {@link CudaPoolTest} the models' bean where no property asks for it. It is
 * lazy, so that a test without models does not start ONNX Runtime.
 */
@AutoConfiguration(after = CudaPoolOnnxAutoConfiguration.class)
@ConditionalOnClass(name = SliceModelsAutoConfiguration.ONNX_RUNTIME)
@ConditionalOnProperty(name = "cuda.pool.guests.onnx-runtime.enabled", havingValue = "true", matchIfMissing = true)
final class SliceModelsAutoConfiguration {

	static final String ONNX_RUNTIME = "ai.onnxruntime.OrtEnvironment";

	@Bean
	@Lazy
	@ConditionalOnMissingBean
	OnnxModels onnxModels(CudaPools pools, CudaPoolProperties properties) {
		CudaPoolProperties.OnnxRuntime general = properties.getGuests().getOnnxRuntime();
		Integer concurrency = general.getConcurrency();
		return new OnnxModels(pools, (name, spec) -> {
			spec.replay(general.isReplay());
			if (concurrency != null) {
				spec.concurrency(concurrency);
			}
		});
	}

}
