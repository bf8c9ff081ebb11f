package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.ReclaimHook;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.typed.CachingAllocator;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.BeanFactoryPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AbstractDependsOnBeanFactoryPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnSingleCandidate;
import org.springframework.boot.availability.ApplicationAvailability;
import org.springframework.boot.context.properties.ConfigurationPropertiesBindHandlerAdvisor;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.Role;
import org.springframework.core.io.ResourceLoader;
import org.springframework.util.ClassUtils;

/**
 * Makes the driver, the pools and the caching allocator from the {@code cuda.pool}
 * properties. Each yields to a bean of the application's own.
 */
@AutoConfiguration
@Conditional(OnEnabledCondition.class)
@EnableConfigurationProperties(CudaPoolProperties.class)
public final class CudaPoolAutoConfiguration {

	private static final String WEB_SERVER_FACTORY = "org.springframework.boot.web.server.WebServerFactory";

	CudaPoolAutoConfiguration() {
	}

	@Bean
	@Role(BeanDefinition.ROLE_INFRASTRUCTURE)
	static ConfigurationPropertiesBindHandlerAdvisor cudaPoolBindHandlerAdvisor() {
		return StrictBindHandler::new;
	}

	@Bean
	@ConditionalOnMissingBean({ CudaDriver.class, CudaPools.class })
	CudaDriver cudaDriver(CudaPoolProperties properties) {
		return Drivers.choose(properties, NvidiaDriver::load);
	}

	@Bean
	@ConditionalOnMissingBean
	CudaPools cudaPools(CudaPoolProperties properties, CudaDriver driver) {
		return PoolsFactory.create(properties, driver);
	}

	@Bean
	@ConditionalOnMissingBean
	@ConditionalOnSingleCandidate(CudaPools.class)
	CachingAllocator cachingAllocator(CudaPools pools) {
		return new CachingAllocator(pools);
	}

	@Bean(DevicePoolBeans.NAME)
	@ConditionalOnSingleCandidate(CudaPools.class)
	DevicePoolBeans cudaDevicePoolBeans(CudaPools pools, ConfigurableListableBeanFactory factory) {
		return new DevicePoolBeans(pools, factory);
	}

	@Bean
	@ConditionalOnSingleCandidate(CudaPools.class)
	@ConditionalOnClass(name = WEB_SERVER_FACTORY)
	static BeanFactoryPostProcessor cudaDevicePoolsBeforeWebServer(ResourceLoader resources) {
		return new AbstractDependsOnBeanFactoryPostProcessor(
				ClassUtils.resolveClassName(WEB_SERVER_FACTORY, resources.getClassLoader()), DevicePoolBeans.NAME) {
		};
	}

	@Bean
	@Lazy(false)
	@ConditionalOnSingleCandidate(CudaPools.class)
	ReclaimHookBeans cudaReclaimHookBeans(CudaPools pools, ObjectProvider<ReclaimHook> hooks) {
		return new ReclaimHookBeans(pools, hooks);
	}

	@Bean
	@Lazy(false)
	@ConditionalOnSingleCandidate(CudaPools.class)
	LivenessWatch cudaPoolLivenessWatch(CudaPools pools, ApplicationEventPublisher publisher,
			ObjectProvider<ApplicationAvailability> availability) {
		return new LivenessWatch(pools, publisher, availability);
	}

}
