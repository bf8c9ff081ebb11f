package io.cudapool.engine.admission;

import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.Quota;

/**
 * A request for one block.
 *
 * @param quota an {@link Account}, or a {@link RunCredit}
 */
@Internal
public record Request(DeviceStream stream, long bytes, Quota quota) {

	/**
	 * Far more than any pool holds. Larger sizes could wrap round when they are rounded
	 * up or added to.
	 */
	public static final long LARGEST = 1L << 60;

	public Account account() {
		return (Account) this.quota.payer();
	}

	public long size() {
		return Block.alignUp(Math.min(this.bytes, LARGEST), Block.ALIGNMENT);
	}

}
