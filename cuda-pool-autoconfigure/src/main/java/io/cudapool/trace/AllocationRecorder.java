package io.cudapool.trace;

import java.io.IOException;
import java.io.OutputStream;
import java.io.Writer;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.TimeUnit;

import io.cudapool.BlockInfo;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.engine.WatcherAccess;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.HeapListener;
import org.jspecify.annotations.Nullable;

/**
 * Keeps a pool's latest allocations and frees. Safe for use from any thread. A pool has
 * room for one recorder, and its streams' caches are off while that records.
 * <p>
 * Only the ring is kept up to date. What was live before its oldest event is worked out
 * on reading, by undoing the events from the blocks that are live at its end.
 * <p>
 * The heap's lock guards the ring, and the monitor the rest. A reader copies the ring and
 * lists the blocks a little at a time, and ends both in one step, so that they agree.
 *
 * @hidden
 */
@Internal
public final class AllocationRecorder {

	/** 40 MB of Java heap, and as much again for each reader. */
	public static final int MAX_EVENTS = 1_000_000;

	private static final int EVENTS_AT_A_TIME = 16_384;

	private final DevicePool pool;

	private final Listener listener = new Listener();

	private final long startMicros = TimeUnit.MILLISECONDS.toMicros(System.currentTimeMillis());

	private final long startNanos = System.nanoTime();

	private EventRing ring = new EventRing(0);

	private volatile int capacity;

	/**
	 * What was live when recording stopped; null while it runs and before it first has.
	 */
	private @Nullable List<Event.Memory> liveAtStop;

	public AllocationRecorder(DevicePool pool) {
		this.pool = pool;
	}

	/**
	 * Keeps that many of the latest events. 0 stops, and what was recorded stays readable
	 * until recording starts again.
	 * @throws IllegalArgumentException unless it is from 0 to {@link #MAX_EVENTS}
	 */
	public synchronized void record(int events) {
		if (events < 0 || events > MAX_EVENTS) {
			throw new IllegalArgumentException(String.format(Locale.ROOT,
					"Cannot keep %d events. Ask for 1 to %d, or for 0 to stop.", events, MAX_EVENTS));
		}
		WatcherAccess.OfDevice watched = Internals.watchers(this.pool);
		if (events > 0) {
			EventRing next = new EventRing(events);
			if (this.capacity > 0) {
				catchUp(next);
			}
			watched.betweenEvents(() -> {
				if (this.capacity > 0) {
					next.catchUpWith(this.ring, Integer.MAX_VALUE);
				}
				else {
					watched.addListener(this.listener);
				}
				this.ring = next;
				return true;
			});
			this.liveAtStop = null;
		}
		else if (this.capacity > 0) {
			this.liveAtStop = Recording
				.claimsOf(Internals.blocks(this.pool, () -> watched.removeListener(this.listener)));
		}
		this.capacity = events;
	}

	/** How many events are being kept; 0 while recording is off. */
	public int capacity() {
		return this.capacity;
	}

	/**
	 * Writes RMM's CSV: the blocks that were live before the oldest event, then the
	 * events. If nothing was ever recorded, that is the blocks that are live now. Flushes
	 * the writer and leaves it open.
	 */
	public void writeLog(Writer out) throws IOException {
		LogWriter.write(read(), out);
	}

	/**
	 * Writes the present blocks and any recorded events for PyTorch's memory viewer.
	 * Flushes the stream and leaves it open.
	 */
	public void writeSnapshot(OutputStream out) throws IOException {
		SnapshotWriter.write(this.pool.id(), read(), out);
	}

	private synchronized Recording read() {
		EventRing copy = new EventRing(this.ring.capacity());
		catchUp(copy);
		List<BlockInfo> blocks = Internals.blocks(this.pool, () -> copy.catchUpWith(this.ring, Integer.MAX_VALUE));
		return new Recording(copy, this.liveAtStop, blocks, micros());
	}

	private void catchUp(EventRing copy) {
		Internals.watchers(this.pool).betweenEvents(() -> copy.catchUpWith(this.ring, EVENTS_AT_A_TIME));
	}

	private long micros() {
		return this.startMicros + (System.nanoTime() - this.startNanos) / 1000;
	}

	private void append(boolean allocation, Block block) {
		this.ring.append(allocation, block.address(), block.requested(), DeviceStream.of(block).handle,
				Thread.currentThread().getId(), micros());
	}

	private final class Listener implements HeapListener {

		@Override
		public void taken(Block block) {
			append(true, block);
		}

		@Override
		public void given(Block block) {
			append(false, block);
		}

	}

}
