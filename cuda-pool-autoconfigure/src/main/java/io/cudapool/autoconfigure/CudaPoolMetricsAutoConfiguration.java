package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.metrics.CudaPoolMetrics;
import io.micrometer.core.instrument.binder.MeterBinder;

import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnSingleCandidate;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;

/**
 * Adds the meters where Micrometer is present.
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

}
