package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.stream.DeviceStream;
import org.jspecify.annotations.Nullable;

/**
 * One copy between Java memory and a device, cut into <i>parts</i> that go through a few
 * pinned {@link Chunk}s, so that the CPU fills or empties some while the GPU copies
 * others.
 * <p>
 * Each chunk is a <i>lane</i> that carries every n-th part. The calling thread and any
 * helpers take lanes from one queue, move each a step on, and put it back. A helper
 * leaves rather than sleep behind a kernel. The copy returns only when no helper has a
 * lane.
 */
final class StagedCopy {

	/** Data of this size would not stay in the processor's caches. */
	static final long HUGE = 64 << 20;

	/**
	 * Newer JVMs copy 2.5 MiB or more past the caches. That is faster for huge data, and
	 * slower for the rest, which therefore goes in slices.
	 */
	private static final int SLICE = 1 << 20;

	private final DeviceStream stream;

	private final long address;

	private final HostData data;

	private final long bytes;

	private final boolean upload;

	private final int chunkBytes;

	private final long stride;

	private final Queue<Lane> ready = new ConcurrentLinkedQueue<>();

	private final AtomicInteger unfinished;

	private final AtomicInteger helping = new AtomicInteger();

	private final AtomicReference<@Nullable Throwable> failure = new AtomicReference<>();

	/** Whether the data turned out to be for the calling thread alone. */
	private volatile boolean confined;

	private final List<Lane> lanes = new ArrayList<>();

	/**
	 * The caller has entered the stream, keeps the device memory open, and closes the
	 * chunks afterwards.
	 */
	StagedCopy(DeviceStream stream, long address, HostData data, boolean upload, int chunkBytes, List<Chunk> chunks) {
		this.stream = stream;
		this.address = address;
		this.data = data;
		this.bytes = data.remainingBytes();
		this.upload = upload;
		this.chunkBytes = chunkBytes;
		this.stride = (long) chunks.size() * chunkBytes;
		this.unfinished = new AtomicInteger(chunks.size());
		chunks.forEach((chunk) -> this.lanes.add(new Lane(chunk, (long) this.lanes.size() * chunkBytes)));
	}

	void run(CopyHelpers helpers) {
		for (Lane lane : this.lanes) {
			if (!this.upload) {
				lane.queueCopy(true);
			}
			this.ready.add(lane);
		}
		while (this.unfinished.get() > 0) {
			Lane lane = this.ready.poll();
			if (lane == null) {
				awaitHelpers();
			}
			else {
				step(lane, helpers);
			}
		}
		Throwable first = this.failure.get();
		if (first != null) {
			throw Cleanup.unchecked(first);
		}
		this.data.skip(this.bytes);
	}

	/**
	 * A helper needs about as long for its part as a sleep and its wake-up would take.
	 */
	@SuppressWarnings("ThreadPriorityCheck")
	private static void awaitHelpers() {
		Thread.yield();
	}

	private void recruit(CopyHelpers helpers) {
		int wanted = Math.min(CopyHelpers.MOST, this.unfinished.get() - 1);
		while (!this.confined && this.helping.get() < wanted && !this.ready.isEmpty()) {
			this.helping.incrementAndGet();
			if (!helpers.tryStart(this::help)) {
				this.helping.decrementAndGet();
				return;
			}
		}
	}

	private void help() {
		Lane lane = this.ready.poll();
		while (lane != null && step(lane, null)) {
			lane = this.ready.poll();
		}
		this.helping.decrementAndGet();
	}

	/** A buffer over a confined arena's memory refuses every thread but its owner. */
	private boolean canReachData() {
		try {
			this.data.read(0, ByteBuffer.allocate(Long.BYTES));
			return true;
		}
		catch (RuntimeException ex) {
			this.confined = true;
			return false;
		}
	}

	/**
	 * Moves a lane on by one part, and returns whether a helper should go on.
	 * @param helpers those that the calling thread may recruit; null on a helper
	 */
	private boolean step(Lane lane, @Nullable CopyHelpers helpers) {
		boolean more = false;
		try {
			if (this.failure.get() == null) {
				if (helpers != null) {
					this.stream.timeline.await(lane.stamp);
					recruit(helpers);
				}
				else if (!canReachData() || !this.stream.timeline.awaitBriefly(lane.stamp)) {
					this.ready.add(lane);
					return false;
				}
				else {
					this.stream.device.requireSound();
				}
				more = this.upload ? lane.send() : lane.receive();
			}
		}
		catch (RuntimeException | Error ex) {
			this.failure.compareAndSet(null, ex);
		}
		if (more) {
			this.ready.add(lane);
		}
		else {
			this.unfinished.decrementAndGet();
		}
		return true;
	}

	private interface Move {

		void between(long offset, ByteBuffer window);

	}

	private final class Lane {

		private final Chunk chunk;

		/** Where its present part starts. */
		private long offset;

		/** Of its last copy, if anyone must wait for that. */
		private long stamp;

		Lane(Chunk chunk, long offset) {
			this.chunk = chunk;
			this.offset = offset;
		}

		/** Like {@link #receive}, returns whether the lane has more parts. */
		boolean send() {
			move(StagedCopy.this.data::read);
			queueCopy(this.offset + StagedCopy.this.stride < StagedCopy.this.bytes);
			return advance();
		}

		boolean receive() {
			move(StagedCopy.this.data::write);
			if (!advance()) {
				this.chunk.landed();
				return false;
			}
			queueCopy(true);
			return true;
		}

		void queueCopy(boolean awaited) {
			this.chunk.queueCopy(StagedCopy.this.address + this.offset, length(), StagedCopy.this.upload);
			this.stamp = awaited ? StagedCopy.this.stream.timeline.recordOrWait() : 0;
		}

		private void move(Move move) {
			int length = length();
			int slice = (StagedCopy.this.bytes >= HUGE) ? length : SLICE;
			this.chunk.access(length, (window) -> {
				for (int done = 0; done < length; done += slice) {
					move.between(this.offset + done, window.slice(done, Math.min(slice, length - done)));
				}
			});
		}

		private boolean advance() {
			this.offset += StagedCopy.this.stride;
			return this.offset < StagedCopy.this.bytes;
		}

		private int length() {
			return (int) Math.min(StagedCopy.this.chunkBytes, StagedCopy.this.bytes - this.offset);
		}

	}

}
