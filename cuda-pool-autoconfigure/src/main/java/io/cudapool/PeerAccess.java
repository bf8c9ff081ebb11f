package io.cudapool;

import java.util.Locale;

import io.cudapool.driver.Cuda;

/**
 * What another device's kernels and copies may do with a pool's memory.
 */
public enum PeerAccess {

	NONE, READ, READ_WRITE;

	static PeerAccess of(int flags) {
		return (flags == Cuda.ACCESS_NONE) ? NONE : (flags == Cuda.ACCESS_READ) ? READ : READ_WRITE;
	}

	int flags() {
		return switch (this) {
			case NONE -> Cuda.ACCESS_NONE;
			case READ -> Cuda.ACCESS_READ;
			case READ_WRITE -> Cuda.ACCESS_READ_WRITE;
		};
	}

	/** The name as a property spells it. */
	@Override
	public String toString() {
		return name().toLowerCase(Locale.ROOT).replace('_', '-');
	}

}
