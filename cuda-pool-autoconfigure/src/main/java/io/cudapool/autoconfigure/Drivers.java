package io.cudapool.autoconfigure;

import java.util.function.Supplier;

import io.cudapool.MemorySize;
import io.cudapool.autoconfigure.CudaPoolProperties.Simulated;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaUnavailableException;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/**
 * Chooses the driver.
 */
final class Drivers {

	private static final Log LOG = LogFactory.getLog(Drivers.class);

	private static final int MOST_DEVICES = 64;

	private static final long LEAST_MEMORY = 1L << 20;

	private static final long MOST_MEMORY = 1L << 40;

	private Drivers() {
	}

	static CudaDriver choose(CudaPoolProperties properties, Supplier<CudaDriver> real) {
		// Made first, so that a bad setting shows on a machine with a GPU too.
		SimulatedDriver.Builder simulated = simulated(properties.getSimulated());
		if (properties.getDriver() == CudaPoolProperties.Driver.SIMULATED) {
			LOG.info("Using the simulated CUDA driver: nothing runs on a GPU.");
			return simulated.build();
		}
		try {
			return real.get();
		}
		catch (CudaUnavailableException ex) {
			if (properties.getDriver() != CudaPoolProperties.Driver.AUTO) {
				throw ex;
			}
			LOG.warn("Using the simulated CUDA driver, as cuda.pool.driver is auto and no GPU is usable. "
					+ ex.problem());
			return simulated.build();
		}
	}

	private static SimulatedDriver.Builder simulated(Simulated machine) {
		if (machine.getCount() < 1 || machine.getCount() > MOST_DEVICES) {
			throw new InvalidPropertyException("cuda.pool.simulated.count", machine.getCount(), "It is out of range.",
					"Write a number from 1 to " + MOST_DEVICES + ".");
		}
		MemorySize memory = machine.getMemory();
		if (memory.toBytes(0) < LEAST_MEMORY || memory.toBytes(0) > MOST_MEMORY) {
			throw new InvalidPropertyException("cuda.pool.simulated.memory", memory,
					memory.isPercentage() ? "There is nothing for it to be a percentage of." : "It is out of range.",
					"Write a size from 1MiB to 1TiB, such as 16GiB.");
		}
		return SimulatedDriver.builder().devices(machine.getCount()).memory(memory.toBytes(0));
	}

}
