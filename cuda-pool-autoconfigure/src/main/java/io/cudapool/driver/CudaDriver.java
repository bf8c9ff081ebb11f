package io.cudapool.driver;

import io.cudapool.error.Internal;

/**
 * A CUDA driver, real or simulated. Applications get one from {@code NvidiaDriver.load()}
 * or {@code SimulatedDriver} and hand it to {@code CudaPools}. They do not implement it.
 */
public interface CudaDriver {

	/** {@code cuda} or {@code simulated}. */
	String name();

	/**
	 * The driver's functions.
	 * @hidden
	 */
	@Internal
	DriverCalls calls();

}
