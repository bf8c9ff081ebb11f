package io.cudapool.test;

import java.util.List;
import java.util.Map;

import org.jspecify.annotations.Nullable;

import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.context.TypeExcludeFilter;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.MutablePropertySources;
import org.springframework.core.type.classreading.MetadataReader;
import org.springframework.core.type.classreading.MetadataReaderFactory;
import org.springframework.test.context.ContextConfigurationAttributes;
import org.springframework.test.context.ContextCustomizer;
import org.springframework.test.context.ContextCustomizerFactory;
import org.springframework.test.context.MergedContextConfiguration;
import org.springframework.test.context.TestContextAnnotationUtils;
import org.springframework.util.ClassUtils;

/**
 * Sets up the context of an annotated test. Boot's annotations for mapping properties and
 * filtering scans would do this, but they are in other packages on Boot 3 than on 4.
 */
final class SimulationCustomizerFactory implements ContextCustomizerFactory {

	@Override
	public @Nullable ContextCustomizer createContextCustomizer(Class<?> testClass,
			List<ContextConfigurationAttributes> attributes) {
		return TestContextAnnotationUtils.hasAnnotation(testClass, AutoConfigureCudaPool.class)
				? new Customizer(TestContextAnnotationUtils.hasAnnotation(testClass, CudaPoolTest.class)) : null;
	}

	/** A record, since it is part of the key that contexts are cached by. */
	private record Customizer(boolean slice) implements ContextCustomizer {

		@Override
		public void customizeContext(ConfigurableApplicationContext context, MergedContextConfiguration configuration) {
			MutablePropertySources sources = context.getEnvironment().getPropertySources();
			sources.addFirst(new MapPropertySource("@AutoConfigureCudaPool", Map.of("cuda.pool.enabled", "true",
					"cuda.pool.driver", "simulated", "cuda.pool.leak-detection.mode", "all")));
			if (ClassUtils.isPresent(SliceModelsAutoConfiguration.ONNX_RUNTIME, context.getClassLoader())) {
				OpenModels.register(context.getBeanFactory(), CudaPoolTestListener.MODELS);
			}
			if (this.slice) {
				sources.addFirst(new MapPropertySource("@CudaPoolTest",
						Map.of(EnableAutoConfiguration.ENABLED_OVERRIDE_PROPERTY, "false")));
				context.getBeanFactory().registerSingleton(ExcludeAll.class.getName(), new ExcludeAll());
			}
		}

	}

	private static final class ExcludeAll extends TypeExcludeFilter {

		@Override
		public boolean match(MetadataReader reader, MetadataReaderFactory factory) {
			return true;
		}

		@Override
		public boolean equals(@Nullable Object other) {
			return other instanceof ExcludeAll;
		}

		@Override
		public int hashCode() {
			return ExcludeAll.class.hashCode();
		}

	}

}
