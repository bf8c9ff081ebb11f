package io.cudapool.guest;

import java.util.NavigableMap;
import java.util.TreeMap;

import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.GuestAccess;
import io.cudapool.heap.Remains;
import org.jspecify.annotations.Nullable;

/**
 * Gives the driver back the memory under one closed device's tensors, as libtorch frees
 * them. After the last one it closes the heap and lets go of the context.
 */
final class OutlivingTensors {

	private final GuestAccess device;

	/** Null before the shutdown has ended, and after the last tensor. */
	private @Nullable Remains remains;

	OutlivingTensors(GuestAccess device) {
		this.device = device;
	}

	/**
	 * Takes over from the shutdown.
	 * @param table libtorch's blocks, which leave it before {@link #free} is called
	 */
	synchronized void start(SpanTable table) {
		NavigableMap<Long, Long> blocks = new TreeMap<>();
		table.on(this.device).forEach((span) -> blocks.put(span.address(), span.block().size()));
		this.remains = this.device.remains(blocks);
		giveBack(this.remains);
	}

	synchronized void free(long address) {
		if (this.remains != null) {
			this.remains.remove(address);
			giveBack(this.remains);
		}
	}

	private void giveBack(Remains left) {
		DeviceContext context = this.device.lifecycle.context;
		if (context.hasFailed() || !(left.hasUnused() || left.isEmpty())) {
			return;
		}
		// A closed context admits only the thread that sealed it last.
		context.seal(System.nanoTime());
		try {
			// libtorch frees a tensor while its work is still queued, and the pool's
			// events have gone.
			context.run(DriverCalls::synchronizeContext);
			left.freeUnused();
			if (left.isEmpty()) {
				this.device.closeHeap();
				this.remains = null;
			}
		}
		finally {
			context.close(this.remains == null);
		}
	}

}
