package io.cudapool.guest;

import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Block;
import io.cudapool.heap.Quota;
import io.cudapool.heap.Reach;

/**
 * libtorch's front cache for one device.
 */
final class TorchFront extends FrontCache {

	/** Marks the address of a block that may be kept. */
	private static final long KEEPABLE = 1;

	private static final int MOST_SMALL_BYTES = 8 << 20;

	final OutlivingTensors outliving;

	private final SpanTable held;

	TorchFront(GuestAccess device, SpanTable held) {
		super(device, (int) Block.LARGEST_SMALL, MOST_SMALL_BYTES);
		this.held = held;
		this.outliving = new OutlivingTensors(device);
		TorchBridge.setFront(device.id(), this.handle);
	}

	/**
	 * A new block's address, marked if the cache may keep it. A stream that can be
	 * destroyed or captured must have its blocks back at once.
	 */
	static long mark(Span span) {
		DeviceStream.Kind kind = span.home().kind;
		boolean keepable = (kind == DeviceStream.Kind.PERMANENT || kind == DeviceStream.Kind.DEFAULT) && isPlain(span);
		return keepable ? span.address() | KEEPABLE : span.address();
	}

	@Override
	protected void takeBack(long address) {
		Span span = this.held.remove(address);
		if (span != null) {
			this.device.cacheHost().takeBack(span.home().cache, span.block(), span.generation());
		}
	}

	@Override
	public Reach reach() {
		return Reach.BEFORE_GROWTH;
	}

	@Override
	public Quota quota() {
		return this.device.account(null);
	}

}
