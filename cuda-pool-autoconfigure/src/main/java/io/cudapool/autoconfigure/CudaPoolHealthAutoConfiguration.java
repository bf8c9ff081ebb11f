package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.actuate.Boot3HealthIndicator;
import io.cudapool.actuate.CudaPoolHealthIndicator;

import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnExpression;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnSingleCandidate;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.core.type.AnnotationMetadata;

/**
 * Adds the {@code cudaPool} health component, in the types of whichever Boot is running.
 */
@AutoConfiguration(after = CudaPoolAutoConfiguration.class)
@ConditionalOnSingleCandidate(CudaPools.class)
@ConditionalOnExpression("${management.health.cudapool.enabled:${management.health.defaults.enabled:true}}")
public final class CudaPoolHealthAutoConfiguration {

	private static final String BEAN = "cudaPoolHealthIndicator";

	CudaPoolHealthAutoConfiguration() {
	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(HealthIndicator.class)
	static class Boot4 {

		@Bean(BEAN)
		@ConditionalOnMissingBean(name = { BEAN, "cudaPoolHealthContributor" })
		HealthIndicator cudaPoolHealthIndicator(CudaPools pools) {
			return new CudaPoolHealthIndicator(pools);
		}

	}

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(name = Boot3HealthIndicator.TYPE)
	@Import(Boot3Registrar.class)
	static class Boot3 {

	}

	static class Boot3Registrar implements ImportBeanDefinitionRegistrar {

		private final BeanFactory factory;

		Boot3Registrar(BeanFactory factory) {
			this.factory = factory;
		}

		@Override
		public void registerBeanDefinitions(AnnotationMetadata metadata, BeanDefinitionRegistry registry) {
			if (!this.factory.containsBean(BEAN) && !this.factory.containsBean("cudaPoolHealthContributor")) {
				RootBeanDefinition definition = new RootBeanDefinition(Boot3HealthIndicator.type());
				definition
					.setInstanceSupplier(() -> Boot3HealthIndicator.create(this.factory.getBean(CudaPools.class)));
				registry.registerBeanDefinition(BEAN, definition);
			}
		}

	}

}
