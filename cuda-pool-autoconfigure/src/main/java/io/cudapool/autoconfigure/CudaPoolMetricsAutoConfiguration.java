package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.metrics.CudaPoolMetrics;
import io.cudapool.metrics.CudaPoolObservations;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.micrometer.observation.ObservationRegistry;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnSingleCandidate;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Lazy;

/**
 * Adds the meters and the observations where Micrometer is present.
 */
@AutoConfiguration(after = CudaPoolAutoConfiguration.class)
@Conditional(OnEnabledCondition.class)
@ConditionalOnClass(MeterBinder.class)
@ConditionalOnSingleCandidate(CudaPools.class)
public final class CudaPoolMetricsAutoConfiguration {

	CudaPoolMetricsAutoConfiguration() {
	}

	@Bean
	@ConditionalOnMissingBean
	CudaPoolMetrics cudaPoolMetrics(CudaPools pools) {
		return new CudaPoolMetrics(pools);
	}

	@Bean
	@Lazy(false)
	@ConditionalOnMissingBean
	CudaPoolObservations cudaPoolObservations(CudaPools pools, ObjectProvider<ObservationRegistry> registry) {
		return CudaPoolObservations.start(pools, registry.getIfUnique(() -> ObservationRegistry.NOOP));
	}

}
