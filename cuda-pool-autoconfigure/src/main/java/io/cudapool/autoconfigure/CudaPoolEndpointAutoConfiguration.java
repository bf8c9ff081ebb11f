package io.cudapool.autoconfigure;

import io.cudapool.CudaPools;
import io.cudapool.actuate.CrossSiteWebFilter;
import io.cudapool.actuate.CrossSiteWrites;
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
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.Environment;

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
	CudaPoolWebExtension cudaPoolWebExtension(CudaPoolEndpoint endpoint, CudaPoolPage page, Environment environment) {
		return new CudaPoolWebExtension(endpoint, page, new CrossSiteWrites(environment));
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

	@Configuration(proxyBeanMethods = false)
	@ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.REACTIVE)
	static class Reactive {

		@Bean
		@ConditionalOnAvailableEndpoint(endpoint = CudaPoolEndpoint.class, exposure = EndpointExposure.WEB)
		CrossSiteWebFilter cudaPoolCrossSiteWebFilter(Environment environment,
				ObjectProvider<PathMappedEndpoints> paths) {
			return new CrossSiteWebFilter(new CrossSiteWrites(environment), paths);
		}

	}

}
