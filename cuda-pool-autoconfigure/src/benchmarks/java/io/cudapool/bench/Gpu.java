package io.cudapool.bench;

import java.util.logging.Level;
import java.util.logging.Logger;

import io.cudapool.CudaPools;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.metrics.CudaPoolMetrics;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;

/**
 * The pools under measurement: device 0, with meters bound as in an application.
 */
final class Gpu {

	/**
	 * Set to {@code simulated} to try the benchmarks out; the times then mean nothing.
	 */
	static final String DRIVER_PROPERTY = "bench.driver";

	static final long MIB = 1 << 20;

	private static final Logger POOL_LOG = Logger.getLogger(CudaPools.class.getName());

	private Gpu() {
	}

	static CudaDriver driver() {
		return "simulated".equals(System.getProperty(DRIVER_PROPERTY))
				? SimulatedDriver.builder().memory(80L << 30).build() : NvidiaDriver.load();
	}

	static CudaPools open(PoolSettings settings) {
		return open(driver(), settings);
	}

	static CudaPools open(CudaDriver driver, PoolSettings settings) {
		return open(CudaPools.builder(driver), settings);
	}

	static CudaPools open(CudaPools.Builder builder, PoolSettings settings) {
		POOL_LOG.setLevel(Level.SEVERE);
		CudaPools pools = builder.build();
		pools.addDevice(0, settings);
		new CudaPoolMetrics(pools).bindTo(new SimpleMeterRegistry());
		return pools;
	}

}
