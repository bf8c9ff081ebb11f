package io.cudapool.engine.memory;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.LongSupplier;

import io.cudapool.error.Internal;

/**
 * The memory of libraries that outlive the pool and cannot be made to let go. A shutdown
 * leaves it mapped, so that they neither fault nor meet their addresses in the next pool.
 */
@Internal
public final class KeptMemory {

	private final List<LongSupplier> holders = new CopyOnWriteArrayList<>();

	/** The holder must take no more once the device is closed. */
	public void add(LongSupplier bytes) {
		this.holders.add(bytes);
	}

	public long bytes() {
		return this.holders.stream().mapToLong(LongSupplier::getAsLong).sum();
	}

}
