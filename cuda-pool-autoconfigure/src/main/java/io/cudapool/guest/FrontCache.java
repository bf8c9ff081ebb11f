package io.cudapool.guest;

import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Block;
import io.cudapool.heap.OuterCache;
import io.cudapool.heap.Quota;

/**
 * Governs one device's cache inside the bridge, {@code front.cpp}, which spares most of
 * libtorch's calls the way into Java. As in a stream's cache, a block serves only its own
 * stream and size, and a large one stays only until a large request misses.
 */
final class FrontCache implements OuterCache {

	/** Marks the address of a block that may be kept. */
	private static final long KEEPABLE = 1;

	private static final int MOST_BLOCKS = 1024;

	private static final int MOST_SMALL_BYTES = 8 << 20;

	/** How many large blocks may be reused without best fit having seen them. */
	private static final int MOST_LARGE = 4;

	final GuestAccess device;

	final OutlivingTensors outliving;

	private final long handle;

	private final SpanTable held;

	/** Released blocks that the heap has yet to take. Guarded by the heap's lock. */
	private final long[] released = new long[MOST_BLOCKS];

	private int releasedCount;

	/** Guarded by this, which is taken last. */
	private boolean heapAllows;

	FrontCache(GuestAccess device, SpanTable held) {
		this.device = device;
		this.held = held;
		this.outliving = new OutlivingTensors(device);
		this.handle = TorchBridge.createFront(device.id(), (int) Block.ALIGNMENT, (int) Block.LARGEST_SMALL,
				MOST_SMALL_BYTES, MOST_LARGE, MOST_BLOCKS);
	}

	void start() {
		this.device.lifecycle.onChange(this::update);
		this.device.cacheHost().attach(this);
	}

	/**
	 * A new block's address, marked if the cache may keep it. A stream that can be
	 * destroyed or captured must have its blocks back at once.
	 */
	long mark(Span span, long bytes) {
		DeviceStream.Kind kind = span.home().kind;
		boolean keepable = (kind == DeviceStream.Kind.PERMANENT || kind == DeviceStream.Kind.DEFAULT)
				&& span.block().attachment() == null && span.block().size() == Block.alignUp(bytes, Block.ALIGNMENT);
		return keepable ? span.address() | KEEPABLE : span.address();
	}

	/** Lets best fit see the large blocks, before a large request that missed. */
	void makeWayFor(long bytes) {
		if (Block.isLarge(bytes)) {
			this.device.cacheHost().locked(() -> handBack(false));
		}
	}

	/** For a cache that is full, most likely of sizes that nobody wants any more. */
	void empty() {
		this.device.cacheHost().locked(() -> handBack(true));
	}

	@Override
	public void drain() {
		handBack(true);
	}

	private boolean handBack(boolean all) {
		// Some are left over if the Java heap ran out last time.
		takeBackReleased();
		this.releasedCount = TorchBridge.releaseFront(this.handle, all, this.released);
		takeBackReleased();
		return true;
	}

	private void takeBackReleased() {
		while (this.releasedCount > 0) {
			Span span = this.held.remove(this.released[this.releasedCount - 1]);
			this.releasedCount--;
			if (span != null) {
				this.device.cacheHost().takeBack(span.home().cache, span.block(), span.generation());
			}
		}
	}

	@Override
	public synchronized void setOpen(boolean open) {
		this.heapAllows = open;
		update();
	}

	private synchronized void update() {
		TorchBridge.setFrontOpen(this.handle, this.heapAllows && this.device.allowsReuseAsIs());
	}

	@Override
	public Quota quota() {
		return this.device.account(null);
	}

	@Override
	public long cachedBytes() {
		return TorchBridge.frontBytes(this.handle);
	}

	@Override
	public long cachedBlocks() {
		return TorchBridge.frontBlocks(this.handle);
	}

	@Override
	public long hits() {
		return TorchBridge.frontHits(this.handle);
	}

}
