package io.cudapool.engine.spill;

import java.util.Arrays;
import java.util.List;
import java.util.NavigableSet;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.locks.ReentrantLock;
import java.util.stream.LongStream;

import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The pinned host memory that spilled groups lie in, which all devices share. Pinning
 * takes twenty times as long as filling, so it is kept until shutdown. It is handed out
 * in equal <i>chunks</i>, and so cannot fragment.
 */
@Internal
public final class HostStore {

	static final long CHUNK = 2L << 20;

	/** How much is pinned at a time, in chunks. */
	private static final int SLAB = 32;

	private final long limit;

	private final ReentrantLock growing = new ReentrantLock();

	/**
	 * In address order, so that neighbours go out together. Guarded by the monitor, like
	 * the rest.
	 */
	private final NavigableSet<Long> free = new TreeSet<>();

	/** Where each pinned allocation starts. */
	private final Set<Long> slabs = ConcurrentHashMap.newKeySet();

	private final List<Runnable> listeners = new CopyOnWriteArrayList<>();

	private long promised;

	private long pinned;

	public HostStore(long limit) {
		this.limit = limit;
	}

	public long limit() {
		return this.limit;
	}

	public synchronized long usedBytes() {
		return this.promised;
	}

	public synchronized long pinnedBytes() {
		return this.pinned;
	}

	synchronized long room() {
		return this.limit - this.promised;
	}

	/** Has a listener told when room is given back. It must not block or take a lock. */
	void onRoom(Runnable listener) {
		this.listeners.add(listener);
	}

	/** Counts bytes against the limit ahead of {@link #take}, if they fit. */
	synchronized boolean promise(long bytes) {
		boolean fits = bytes <= room();
		this.promised += fits ? bytes : 0;
		return fits;
	}

	/** Ends a promise, and takes back its chunks, if they were taken. */
	void giveBack(long bytes, long @Nullable [] chunks) {
		synchronized (this) {
			this.promised -= bytes;
			if (chunks != null) {
				Arrays.stream(chunks).forEach(this.free::add);
			}
		}
		this.listeners.forEach(Runnable::run);
	}

	/** The chunks for some promised bytes, pinned in a device's context if need be. */
	long[] take(long bytes, Lifecycle device) {
		int count = (int) (bytes / CHUNK);
		long[] chunks = takeFree(count);
		while (chunks == null) {
			this.growing.lock();
			try {
				long more = missing(count);
				if (more > 0) {
					add(pin(more, device), more);
				}
			}
			finally {
				this.growing.unlock();
			}
			chunks = takeFree(count);
		}
		return chunks;
	}

	/** Pins host memory until a device's shutdown, and returns its address. */
	static long pin(long bytes, Lifecycle device) {
		return device.context.call((driver) -> {
			long address = driver.allocatePinned(bytes);
			device.closers.add(() -> device.context.run((last) -> last.freePinned(address)),
					Closers.Phase.SPILLED_MEMORY);
			return address;
		});
	}

	/** Whether one copy may run on from a chunk into another. */
	boolean follows(long chunk, long next) {
		return next == chunk + CHUNK && !this.slabs.contains(next);
	}

	private synchronized long @Nullable [] takeFree(int count) {
		return (this.free.size() < count) ? null : LongStream.generate(this.free::pollFirst).limit(count).toArray();
	}

	private synchronized long missing(int count) {
		return (this.free.size() >= count) ? 0 : Math.min(SLAB * CHUNK, this.promised - this.pinned);
	}

	private synchronized void add(long address, long bytes) {
		this.pinned += bytes;
		this.slabs.add(address);
		for (long offset = 0; offset < bytes; offset += CHUNK) {
			this.free.add(address + offset);
		}
	}

}
