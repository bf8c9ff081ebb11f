package io.cudapool;

import io.cudapool.driver.Cuda;

/**
 * What another device's kernels and copies may do with a pool's memory.
 */
public enum PeerAccess {

	NONE, READ, READ_WRITE;

	int flags() {
		return switch (this) {
			case NONE -> Cuda.ACCESS_NONE;
			case READ -> Cuda.ACCESS_READ;
			case READ_WRITE -> Cuda.ACCESS_READ_WRITE;
		};
	}

}
