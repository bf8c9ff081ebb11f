package io.cudapool.guest;

import java.lang.ref.Cleaner;
import java.util.Objects;

import com.google.errorprone.annotations.concurrent.GuardedBy;
import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.OuterCache;
import org.jspecify.annotations.Nullable;

/**
 * Governs a cache inside the bridge, {@code front.cpp}, which spares most of a guest's
 * calls the way into Java. As in a stream's cache, a block serves only its own stream and
 * size, and a large one stays only until a large request misses.
 * <p>
 * The native methods are not static, so that no call can outlive the native cache.
 *
 * @hidden
 */
@Internal
public abstract class FrontCache implements OuterCache {

	private static final Cleaner CLEANER = Cleaner.create();

	private static final int MOST_BLOCKS = 1024;

	/** How many large blocks may be reused without best fit having seen them. */
	private static final int MOST_LARGE = 4;

	protected final GuestAccess device;

	final long handle;

	private final long largestSmall;

	private @Nullable Runnable unwatch;

	/** Released blocks that the heap has yet to take. Guarded by the heap's lock. */
	private final long[] released = new long[MOST_BLOCKS];

	private int releasedCount;

	@GuardedBy("this")
	private boolean heapAllows;

	protected FrontCache(GuestAccess device, int largestSmall, int mostSmallBytes) {
		this.device = device;
		this.largestSmall = largestSmall;
		this.handle = create((int) Block.ALIGNMENT, largestSmall, mostSmallBytes, MOST_LARGE, MOST_BLOCKS);
	}

	/** Lets it keep blocks. */
	public final void start() {
		this.unwatch = this.device.lifecycle.onChange(this::update);
		this.device.cacheHost().attach(this);
	}

	/** Hands its blocks back for good. The guest no longer uses it. */
	public final void stop() {
		Objects.requireNonNull(this.unwatch).run();
		this.device.cacheHost().detach(this);
		long cache = this.handle;
		CLEANER.register(this, () -> destroy(cache));
	}

	/** Hands a released block to the heap, whose lock the caller has. */
	protected abstract void takeBack(long address);

	/** Whether a block may be kept, as far as it and its size go. */
	protected static boolean isPlain(Span span) {
		return span.block().attachment() == null && span.block().size() == Block.alignUp(span.size(), Block.ALIGNMENT);
	}

	/**
	 * Lets best fit see the large blocks, before a large request that missed. Returns
	 * whether it is large.
	 */
	public final boolean makeWayFor(long bytes) {
		return bytes > this.largestSmall && this.device.cacheHost().locked(() -> handBack(false));
	}

	/** For a cache that is full, most likely of sizes that nobody wants any more. */
	public final void empty() {
		this.device.cacheHost().locked(() -> handBack(true));
	}

	@Override
	public final void drain() {
		handBack(true);
	}

	@Override
	public final void drainLarge() {
		handBack(false);
	}

	private boolean handBack(boolean all) {
		// Some are left over if the Java heap ran out last time.
		takeBackReleased();
		this.releasedCount = release(this.handle, all, this.released);
		takeBackReleased();
		return true;
	}

	private void takeBackReleased() {
		while (this.releasedCount > 0) {
			takeBack(this.released[this.releasedCount - 1]);
			this.releasedCount--;
		}
	}

	@Override
	public final synchronized void setOpen(boolean open) {
		this.heapAllows = open;
		update();
	}

	private synchronized void update() {
		allow(this.handle, this.heapAllows && this.device.allowsReuseAsIs());
	}

	/** Counts a block among the live ones, until it is freed or forgotten. */
	public final void note(long address, long bytes, boolean keepable) {
		add(this.handle, address, bytes, keepable);
	}

	/** Stops counting a block, and returns whether the guest held it. */
	public final boolean forget(long address) {
		return remove(this.handle, address);
	}

	/** The bytes of the noted blocks that the guest holds. */
	public final long liveBytes() {
		return liveOf(this.handle);
	}

	/** The most live bytes since the last call. */
	public final long takePeak() {
		return peakOf(this.handle);
	}

	@Override
	public final long cachedBytes() {
		return bytesOf(this.handle);
	}

	@Override
	public final long cachedBlocks() {
		return blocksOf(this.handle);
	}

	@Override
	public final long hits() {
		return hitsOf(this.handle);
	}

	private static native long create(int alignment, int largestSmall, int mostSmallBytes, int mostLarge,
			int mostBlocks);

	private static native void destroy(long front);

	private native void allow(long front, boolean open);

	/** Moves all the blocks out, or the large ones, and returns how many. */
	private native int release(long front, boolean all, long[] addresses);

	private native void add(long front, long address, long bytes, boolean keepable);

	private native boolean remove(long front, long address);

	private native long bytesOf(long front);

	private native long blocksOf(long front);

	private native long hitsOf(long front);

	private native long liveOf(long front);

	private native long peakOf(long front);

}
