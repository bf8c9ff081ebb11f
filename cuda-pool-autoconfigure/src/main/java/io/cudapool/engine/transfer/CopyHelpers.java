package io.cudapool.engine.transfer;

import java.util.concurrent.atomic.AtomicInteger;

import io.cudapool.engine.base.Background;
import io.cudapool.error.Internal;

/**
 * A few threads that share the CPU's part of large copies while cores are free. One core
 * fills pinned memory at an eighth of the speed of the link.
 */
@Internal
public final class CopyHelpers {

	private static final int CORES = Runtime.getRuntime().availableProcessors();

	/** Helpers join in only while fewer threads than this are copying. */
	private static final int BUSY = Math.min(CORES, Math.max(2, CORES * 3 / 4));

	static final int MOST = Math.min(8, BUSY - 1);

	/** With this many copies going on, each is left to its own thread. */
	private static final int CROWD = Math.max(2, CORES / 2);

	/**
	 * Whether enough threads can copy at once to contend for the driver and fill the
	 * link.
	 */
	static final boolean MANY_CORES = CORES >= 8;

	private final Background background;

	private final AtomicInteger copies = new AtomicInteger();

	/** Their threads, and the helpers. */
	private final AtomicInteger copying = new AtomicInteger();

	public CopyHelpers(Background background) {
		this.background = background;
	}

	/**
	 * Counts a thread that begins its own copy, and returns false if it is one of a
	 * crowd.
	 */
	boolean begin() {
		this.copying.incrementAndGet();
		return this.copies.incrementAndGet() < CROWD;
	}

	void end() {
		this.copies.decrementAndGet();
		this.copying.decrementAndGet();
	}

	/** Starts a helper if a core is free, and returns whether it did. */
	boolean tryStart(Runnable help) {
		int count = this.copying.get();
		if (count >= BUSY || this.copies.get() >= CROWD || !this.copying.compareAndSet(count, count + 1)) {
			return false;
		}
		try {
			this.background.execute(() -> {
				try {
					help.run();
				}
				finally {
					this.copying.decrementAndGet();
				}
			});
			return true;
		}
		catch (RuntimeException | OutOfMemoryError ex) {
			this.copying.decrementAndGet();
			return false;
		}
	}

}
