package io.cudapool.engine.admission;

import java.util.List;

import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;

/**
 * A request for device memory that no ready block could meet.
 *
 * @param holdings what stays in use while it waits
 */
@Internal
public record Request(DeviceStream stream, long bytes, Account account, List<Holding> holdings) {

	public long size() {
		return Block.alignUp(this.bytes, Block.ALIGNMENT);
	}

}
