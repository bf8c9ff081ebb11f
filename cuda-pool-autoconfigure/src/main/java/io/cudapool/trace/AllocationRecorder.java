package io.cudapool.trace;

import java.io.IOException;
import java.io.OutputStream;
import java.io.Writer;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.TimeUnit;

import io.cudapool.BlockInfo;
import io.cudapool.DevicePool;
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
 * The heap's lock guards all state, so the ring and the blocks always agree. A reader
 * copies both under that lock, and writes after releasing it.
 *
 * @hidden
 */
@Internal
public final class AllocationRecorder {

	/** 40 MB of Java heap, and as much again for each reader. */
	public static final int MAX_EVENTS = 1_000_000;

	private final DevicePool pool;

	private final Listener listener = new Listener();

	private final long startMicros = TimeUnit.MILLISECONDS.toMicros(System.currentTimeMillis());

	private final long startNanos = System.nanoTime();

	private EventRing ring = new EventRing(0);

	private volatile int capacity;

	/**
	 * What was live when recording stopped; null while it runs and before it first has.
	 */
	private @Nullable List<Event.Claim> liveAtStop;

	public AllocationRecorder(DevicePool pool) {
		this.pool = pool;
	}

	/**
	 * Keeps that many of the latest events. 0 stops, and what was recorded stays readable
	 * until recording starts again.
	 * @throws IllegalArgumentException unless it is from 0 to {@link #MAX_EVENTS}
	 */
	public void record(int events) {
		if (events < 0 || events > MAX_EVENTS) {
			throw new IllegalArgumentException(String.format(Locale.ROOT,
					"Cannot keep %d events. Ask for 1 to %d, or for 0 to stop.", events, MAX_EVENTS));
		}
		EventRing empty = new EventRing(events);
		this.pool.engine().heap.locked(() -> {
			if (events > 0 && this.capacity > 0) {
				this.ring = empty.fillFrom(this.ring);
			}
			else if (events > 0) {
				this.pool.engine().heap.setListener(this.listener);
				this.ring = empty;
				this.liveAtStop = null;
			}
			else if (this.capacity > 0) {
				this.liveAtStop = Recording.claimsOf(this.pool.blocks());
				this.pool.engine().heap.setListener(null);
			}
			this.capacity = events;
			return true;
		});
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

	private Recording read() {
		return this.pool.engine().heap.locked(() -> {
			List<BlockInfo> blocks = this.pool.blocks();
			return new Recording(new EventRing(this.ring.size()).fillFrom(this.ring), this.liveAtStop, blocks,
					micros());
		});
	}

	private long micros() {
		return this.startMicros + (System.nanoTime() - this.startNanos) / 1000;
	}

	private void append(boolean allocation, Block block) {
		// The heap shows a new listener the blocks that are live already. They are no
		// events.
		if (this.capacity > 0) {
			this.ring.append(allocation, block.address(), block.requested(), DeviceStream.of(block).handle,
					Thread.currentThread().getId(), micros());
		}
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
