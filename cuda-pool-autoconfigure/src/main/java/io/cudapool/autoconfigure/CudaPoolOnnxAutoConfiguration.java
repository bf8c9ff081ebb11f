package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.autoconfigure.CudaPoolProperties.Adopt;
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
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertySource;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.context.properties.source.ConfigurationPropertyState;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.env.Environment;
import org.springframework.core.io.ResourceLoader;
import org.springframework.core.type.AnnotatedTypeMetadata;

/**
 * Adds {@link OnnxModels}, and adopts other code's sessions, as the properties under
 * {@code cuda.pool.guests.onnx-runtime} ask. The models depend on the pools, so they
 * close before them.
 */
@AutoConfiguration(after = CudaPoolAutoConfiguration.class)
@Conditional({ OnEnabledCondition.class, CudaPoolOnnxAutoConfiguration.OnWantedCondition.class })
@ConditionalOnSingleCandidate(CudaPools.class)
public final class CudaPoolOnnxAutoConfiguration {

	static final String PREFIX = "cuda.pool.guests.onnx-runtime";

	CudaPoolOnnxAutoConfiguration() {
	}

	/** Reads the property ahead of binding, which comes too late for adoption. */
	private static Adopt adopt(Environment environment) {
		return Binder.get(environment)
			.bind(PREFIX + ".adopt", String.class)
			.map((value) -> (Adopt) PropertyValues.read(PREFIX + ".adopt", value, Adopt.class))
			.orElseGet(() -> Adopt.NONE);
	}

	/** Leaves bad values for binding to report. */
	static final class OnWantedCondition extends SpringBootCondition {

		@Override
		public ConditionOutcome getMatchOutcome(ConditionContext context, AnnotatedTypeMetadata metadata) {
			Binder binder = Binder.get(context.getEnvironment());
			String enabled = binder.bind(PREFIX + ".enabled", String.class).orElseGet(() -> "");
			if (!enabled.isBlank()) {
				return new ConditionOutcome(!PropertyValues.isFalse(enabled), PREFIX + ".enabled is " + enabled);
			}
			String adopt = PropertyValues.text(binder.bind(PREFIX + ".adopt", String.class).orElseGet(() -> "none"));
			if (!adopt.equalsIgnoreCase("none")) {
				return ConditionOutcome.match(PREFIX + ".adopt is " + adopt);
			}
			ConfigurationPropertyName models = ConfigurationPropertyName.of(PREFIX + ".models");
			for (ConfigurationPropertySource source : ConfigurationPropertySources.get(context.getEnvironment())) {
				if (source.containsDescendantOf(models) == ConfigurationPropertyState.PRESENT) {
					return ConditionOutcome.match(models + " names a model");
				}
			}
			return ConditionOutcome.noMatch("nothing under " + PREFIX + " asks for ONNX Runtime");
		}

	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(name = "ai.onnxruntime.OrtEnvironment")
	static class Present {

		@Bean
		@Lazy(false)
		@ConditionalOnMissingBean
		OnnxModels onnxModels(CudaPools pools, CudaPoolProperties properties, ResourceLoader resources) {
			return OnnxModelsFactory.create(properties.getGuests().getOnnxRuntime(), pools, resources);
		}

		@Bean(SessionAdopter.NAME)
		static SessionAdopter cudaPoolSessionAdopter(Environment environment) {
			return new SessionAdopter(adopt(environment), environment);
		}

	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnMissingClass("ai.onnxruntime.OrtEnvironment")
	static class Absent {

		/** A post-processor, so that it fails before a bean misses the models. */
		@Bean
		@SuppressWarnings("DoNotCallSuggester")
		static BeanFactoryPostProcessor onnxRuntimeIsMissing() {
			throw new CudaUnavailableException(
					"The properties under " + PREFIX + " ask for ONNX Runtime, but it is not on the class path.",
					"Add com.microsoft.onnxruntime:onnxruntime_gpu, or set " + PREFIX + ".enabled to false.", null);
		}

	}

}
