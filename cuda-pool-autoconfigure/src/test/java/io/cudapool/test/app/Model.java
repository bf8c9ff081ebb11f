package io.cudapool.test.app;

import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;

import org.springframework.stereotype.Component;

/**
 * Holds memory from start-up on, for which no test is to blame.
 */
@Component
class Model implements AutoCloseable {

	final DeviceBuffer weights;

	Model(CudaPools pools) {
		this.weights = pools.allocate(0, 1000);
	}

	@Override
	public void close() {
		this.weights.close();
	}

}
