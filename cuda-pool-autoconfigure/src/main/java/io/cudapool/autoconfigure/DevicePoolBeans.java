package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;

import org.springframework.beans.factory.BeanFactoryInitializer;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.RootBeanDefinition;

/**
 * Defines the beans {@code cudaDevicePool0}, {@code cudaDevicePool1} and so on. Which
 * there are is known only once the pools exist, so this bean is made ahead of those that
 * might inject one: being an initializer puts it before the ordinary singletons, and the
 * web server, which makes filters and servlets sooner still, is made to depend on it.
 */
final class DevicePoolBeans implements InitializingBean, BeanFactoryInitializer<ListableBeanFactory> {

	static final String NAME = "cudaDevicePoolBeans";

	private final CudaPools pools;

	private final ConfigurableListableBeanFactory factory;

	DevicePoolBeans(CudaPools pools, ConfigurableListableBeanFactory factory) {
		this.pools = pools;
		this.factory = factory;
	}

	@Override
	public void afterPropertiesSet() {
		for (DevicePool pool : this.pools.pools()) {
			String name = "cudaDevicePool" + pool.id();
			if (!this.factory.containsLocalBean(name) && this.factory instanceof BeanDefinitionRegistry registry) {
				RootBeanDefinition definition = new RootBeanDefinition(DevicePool.class, () -> pool);
				// The pools then close after whatever holds this one.
				definition.setDependsOn(NAME);
				registry.registerBeanDefinition(name, definition);
			}
		}
	}

	@Override
	public void initialize(ListableBeanFactory beanFactory) {
		// Being made was all that was needed.
	}

}
