package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.actuate.CudaPoolEndpoint;
import io.cudapool.actuate.CudaPoolJmxExtension;
import io.cudapool.actuate.CudaPoolPage;
import io.cudapool.actuate.CudaPoolWebExtension;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.actuate.autoconfigure.endpoint.condition.ConditionalOnAvailableEndpoint;
import org.springframework.boot.actuate.autoconfigure.endpoint.expose.EndpointExposure;
import org.springframework.boot.actuate.endpoint.EndpointAccessResolver;
import org.springframework.boot.actuate.endpoint.web.PathMappedEndpoints;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnSingleCandidate;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;

/**
 * Adds the {@code cudapool} endpoint where Actuator is present and exposes it.
 */
@AutoConfiguration(after = CudaPoolAutoConfiguration.class)
@Conditional(OnEnabledCondition.class)
@ConditionalOnClass(ConditionalOnAvailableEndpoint.class)
@ConditionalOnSingleCandidate(CudaPools.class)
public final class CudaPoolEndpointAutoConfiguration {

	CudaPoolEndpointAutoConfiguration() {
	}

	@Bean
	@ConditionalOnMissingBean
	@ConditionalOnAvailableEndpoint
	CudaPoolEndpoint cudaPoolEndpoint(CudaPools pools) {
		return new CudaPoolEndpoint(pools);
	}

	@Bean
	@ConditionalOnMissingBean
	@ConditionalOnAvailableEndpoint(exposure = EndpointExposure.WEB)
	CudaPoolWebExtension cudaPoolWebExtension(CudaPoolEndpoint endpoint, CudaPoolPage page) {
		return new CudaPoolWebExtension(endpoint, page);
	}

	@Bean
	@ConditionalOnMissingBean
	@ConditionalOnAvailableEndpoint(endpoint = CudaPoolEndpoint.class, exposure = EndpointExposure.WEB)
	CudaPoolPage cudaPoolPage(CudaPools pools, ObjectProvider<EndpointAccessResolver> access,
			ObjectProvider<PathMappedEndpoints> paths) {
		return new CudaPoolPage(pools, access, paths);
	}

	@Bean
	@ConditionalOnMissingBean
	@ConditionalOnAvailableEndpoint(exposure = EndpointExposure.JMX)
	CudaPoolJmxExtension cudaPoolJmxExtension(CudaPoolEndpoint endpoint) {
		return new CudaPoolJmxExtension(endpoint);
	}

}
