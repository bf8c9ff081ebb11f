package io.cudapool.support;

import io.cudapool.AllocatorType;

/**
 * The three real allocators, as a test parameter.
 */
public enum Allocator {

	PAGED, SEGMENTED, DRIVER;

	public AllocatorType type() {
		return AllocatorType.valueOf(name());
	}

}
