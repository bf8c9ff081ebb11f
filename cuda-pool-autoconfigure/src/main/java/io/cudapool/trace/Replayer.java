package io.cudapool.trace;

import java.util.Objects;

import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Runs a log through a pool's public API, in the log's order, with a stream of the pool's
 * for each of the log's. For one thread at a time.
 *
 * @hidden
 */
@Internal
public final class Replayer implements AutoCloseable {

	/** Short runs get the loop compiled as a method, not just replaced on the stack. */
	private static final int STEPS_PER_RUN = 1024;

	private final AllocationLog log;

	private final DevicePool pool;

	private final CudaStream[] streams;

	public Replayer(AllocationLog log, DevicePool pool) {
		this.log = log;
		this.pool = pool;
		this.streams = new CudaStream[log.streams()];
		try {
			for (int i = 0; i < this.streams.length; i++) {
				this.streams[i] = pool.createStream();
			}
		}
		catch (RuntimeException ex) {
			closeStreams(this.streams);
			throw ex;
		}
	}

	/**
	 * Runs the log once. Whatever it leaves open is then closed, off the clock.
	 * @return the nanoseconds that its steps took
	 * @throws CudaOutOfMemoryException if it does not fit; nothing stays open
	 */
	public long pass() {
		// A young array makes the collector's write barrier cheapest.
		@Nullable DeviceBuffer[] live = new DeviceBuffer[this.log.slots];
		int steps = this.log.steps();
		try {
			long start = System.nanoTime();
			for (int from = 0; from < steps; from += STEPS_PER_RUN) {
				run(live, from, Math.min(steps, from + STEPS_PER_RUN));
			}
			return System.nanoTime() - start;
		}
		finally {
			for (DeviceBuffer buffer : live) {
				if (buffer != null) {
					buffer.close();
				}
			}
		}
	}

	/** A closed buffer stays in its slot, since closing it again does nothing. */
	private void run(@Nullable DeviceBuffer[] live, int from, int to) {
		long[] sizes = this.log.stepSizes;
		int[] slots = this.log.stepSlots;
		char[] homes = this.log.stepStreams;
		for (int step = from; step < to; step++) {
			long size = sizes[step];
			if (size >= 0) {
				live[slots[step]] = this.pool.allocate(this.streams[homes[step]], size);
			}
			else {
				DeviceBuffer buffer = Objects.requireNonNull(live[slots[step]]);
				if (size == AllocationLog.FREE_ELSEWHERE) {
					buffer.useOn(this.streams[homes[step]]);
				}
				buffer.close();
			}
		}
	}

	@Override
	public void close() {
		closeStreams(this.streams);
	}

	private static void closeStreams(CudaStream[] streams) {
		for (CudaStream stream : streams) {
			if (stream != null) {
				stream.close();
			}
		}
	}

}
