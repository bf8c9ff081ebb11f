package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.guest.LibTorch;

import org.springframework.beans.factory.BeanFactoryInitializer;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnSingleCandidate;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;

/**
 * Installs the pools as libtorch's allocator when
 * {@code cuda.pool.guests.libtorch.enabled} is true.
 */
@AutoConfiguration(after = CudaPoolAutoConfiguration.class)
@Conditional(OnEnabledCondition.class)
@ConditionalOnSingleCandidate(CudaPools.class)
public final class CudaPoolLibTorchAutoConfiguration {

	CudaPoolLibTorchAutoConfiguration() {
	}

	/**
	 * Runs before the application's beans are made, since those load models without
	 * depending on the pools. For the same reason the pools then close after them.
	 */
	@Bean
	static BeanFactoryInitializer<ListableBeanFactory> cudaPoolLibTorchInstaller(CudaPoolProperties properties) {
		return (beans) -> {
			if (properties.getGuests().getLibtorch().isEnabled()) {
				LibTorch.install(beans.getBean(CudaPools.class));
			}
		};
	}

}
