package io.cudapool.autoconfigure;

import java.util.List;

import io.cudapool.CudaPools;
import io.cudapool.actuate.Boot3HealthIndicator;
import io.cudapool.actuate.CudaPoolHealthIndicator;

import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionOutcome;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnSingleCandidate;
import org.springframework.boot.autoconfigure.condition.SpringBootCondition;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.core.ResolvableType;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotatedTypeMetadata;
import org.springframework.core.type.AnnotationMetadata;

/**
 * Adds the {@code cudaPool} health component, in the types of whichever Boot is running.
 */
@AutoConfiguration(after = CudaPoolAutoConfiguration.class)
@Conditional({ OnEnabledCondition.class, CudaPoolHealthAutoConfiguration.OnHealthEnabled.class })
@ConditionalOnSingleCandidate(CudaPools.class)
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

	/** Boot's own condition for this is in another package on 3 than on 4. */
	static class OnHealthEnabled extends SpringBootCondition {

		@Override
		public ConditionOutcome getMatchOutcome(ConditionContext context, AnnotatedTypeMetadata metadata) {
			Environment environment = context.getEnvironment();
			for (String component : List.of("cudapool", "defaults")) {
				String property = "management.health." + component + ".enabled";
				Boolean enabled = environment.getProperty(property, Boolean.class);
				if (enabled != null) {
					return new ConditionOutcome(enabled, property + " is " + enabled);
				}
			}
			return ConditionOutcome.match("health components are enabled by default");
		}

	}

	static class Boot3Registrar implements ImportBeanDefinitionRegistrar {

		private final BeanFactory factory;

		Boot3Registrar(BeanFactory factory) {
			this.factory = factory;
		}

		@Override
		public void registerBeanDefinitions(AnnotationMetadata metadata, BeanDefinitionRegistry registry) {
			if (!this.factory.containsBean(BEAN) && !this.factory.containsBean("cudaPoolHealthContributor")) {
				// No instance supplier, for which Spring could generate no code ahead of
				// time.
				RootBeanDefinition definition = new RootBeanDefinition(Boot3Factory.class);
				definition.setTargetType(
						ResolvableType.forClassWithGenerics(Boot3Factory.class, Boot3HealthIndicator.type()));
				// Or Spring would make the factory, and so the pools, to learn the type.
				definition.setAttribute(FactoryBean.OBJECT_TYPE_ATTRIBUTE, Boot3HealthIndicator.type());
				registry.registerBeanDefinition(BEAN, definition);
			}
		}

	}

	/**
	 * Makes the component on Boot 3.
	 *
	 * @param <T> its type, which only the bean definition can name
	 */
	static class Boot3Factory<T> implements FactoryBean<T> {

		private final CudaPools pools;

		Boot3Factory(CudaPools pools) {
			this.pools = pools;
		}

		@Override
		@SuppressWarnings("unchecked")
		public T getObject() {
			return (T) Boot3HealthIndicator.create(this.pools);
		}

		@Override
		public Class<?> getObjectType() {
			return Boot3HealthIndicator.type();
		}

	}

}
