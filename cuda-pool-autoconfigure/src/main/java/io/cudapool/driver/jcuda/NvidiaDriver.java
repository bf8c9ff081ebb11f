package io.cudapool.driver.jcuda;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.error.Internal;

/**
 * The machine's NVIDIA driver. It needs Linux or Windows on x86-64 and a driver for CUDA
 * 12.0 or later, but no CUDA toolkit. An instance owns nothing, so it needs no closing,
 * and any number can be loaded, also after a DevTools restart.
 */
public final class NvidiaDriver implements CudaDriver {

	private final DriverCalls calls;

	private NvidiaDriver(DriverCalls calls) {
		this.calls = calls;
	}

	/**
	 * Loads and initialises the driver. This creates no context.
	 * @return the driver, which has at least one device
	 * @throws CudaUnavailableException with the cause and the remedy, if no GPU is usable
	 */
	public static NvidiaDriver load() {
		DriverStartup.run(new LocalMachine());
		return new NvidiaDriver(new JCudaCalls());
	}

	@Override
	public String name() {
		return "cuda";
	}

	/**
	 * The driver's functions.
	 * @hidden
	 */
	@Internal
	@Override
	public DriverCalls calls() {
		return this.calls;
	}

}
