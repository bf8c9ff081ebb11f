package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.guest.onnx.OnnxModels;

import org.springframework.beans.factory.config.BeanFactoryPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionOutcome;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnSingleCandidate;
import org.springframework.boot.autoconfigure.condition.SpringBootCondition;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.type.AnnotatedTypeMetadata;

/**
 * Adds {@link OnnxModels} when {@code cuda.pool.guests.onnx-runtime.enabled} is true. It
 * depends on the pools, so its sessions close before them.
 */
@AutoConfiguration(after = CudaPoolAutoConfiguration.class)
@Conditional({ OnEnabledCondition.class, CudaPoolOnnxAutoConfiguration.OnWantedCondition.class })
@ConditionalOnSingleCandidate(CudaPools.class)
public final class CudaPoolOnnxAutoConfiguration {

	private static final String PROPERTY = "cuda.pool.guests.onnx-runtime.enabled";

	CudaPoolOnnxAutoConfiguration() {
	}

	/** Takes any spelling of true that binding does. */
	static final class OnWantedCondition extends SpringBootCondition {

		@Override
		public ConditionOutcome getMatchOutcome(ConditionContext context, AnnotatedTypeMetadata metadata) {
			String value = context.getEnvironment().getProperty(PROPERTY, "false");
			return new ConditionOutcome(!value.isBlank() && !PropertyValues.isFalse(value), PROPERTY + " is " + value);
		}

	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(name = "ai.onnxruntime.OrtEnvironment")
	static class Present {

		@Bean
		@Lazy(false)
		@ConditionalOnMissingBean
		OnnxModels onnxModels(CudaPools pools) {
			return new OnnxModels(pools);
		}

	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnMissingClass("ai.onnxruntime.OrtEnvironment")
	static class Absent {

		/** A post-processor, so that it fails before a bean misses the models. */
		@Bean
		@SuppressWarnings("DoNotCallSuggester")
		static BeanFactoryPostProcessor onnxRuntimeIsMissing() {
			throw new CudaUnavailableException(PROPERTY + " is true, but ONNX Runtime is not on the class path.",
					"Add com.microsoft.onnxruntime:onnxruntime_gpu, or set the property to false.", null);
		}

	}

}
