package io.cudapool;

import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * A request for device memory that no ready block could meet.
 *
 * @param scope the scope that asks, whose other buffers it keeps while it waits
 */
record Request(CudaStream stream, long bytes, @Nullable Tenant tenant, @Nullable CudaScope scope) {

	boolean isOverTenantLimit() {
		return this.tenant != null && this.tenant.isOverOwnLimit(size());
	}

	long size() {
		return Block.alignUp(this.bytes, Block.ALIGNMENT);
	}

}
