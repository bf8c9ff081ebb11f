package io.cudapool.actuate;

import io.cudapool.CudaPools;
import io.cudapool.error.Internal;

import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;

/**
 * The health component on Boot 4.
 *
 * @hidden
 */
@Internal
public final class CudaPoolHealthIndicator implements HealthIndicator {

	private final CudaPools pools;

	public CudaPoolHealthIndicator(CudaPools pools) {
		this.pools = pools;
	}

	@Override
	public Health health() {
		PoolHealth health = PoolHealth.of(this.pools);
		return Health.status(health.status()).withDetails(health.details()).build();
	}

}
