package io.cudapool.bench;

import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.PoolSettings;
import io.cudapool.trace.AllocationRecorder;

/**
 * How long the reads behind the endpoint's blocks, map, log and snapshot hold an
 * allocation up. The collector's pauses count.
 */
record ListingSuite(Report report, Rounds rounds) {

	private static final int BLOCKS = 100_000;

	private static final double TARGET_MILLIS = 79.0 / 20;

	void run() {
		try (CudaPools pools = Gpu.open(PoolSettings.defaults())) {
			DevicePool pool = pools.require(0);
			CudaStream stream = pool.createStream();
			List<DeviceBuffer> open = IntStream.range(0, BLOCKS).mapToObj((i) -> pool.allocate(stream, 512)).toList();
			AllocationRecorder recorder = new AllocationRecorder(pool);
			Runnable atOnce = () -> Internals.engine(pool).heap.locked(pool::blocks);
			measure("blocks and map", stream, pool::blocks, atOnce);
			recorder.record(AllocationRecorder.MAX_EVENTS);
			IntStream.range(0, AllocationRecorder.MAX_EVENTS).forEach((i) -> pool.allocate(stream, 512).close());
			measure("log of a million events", stream, unchecked(() -> recorder.writeLog(Writer.nullWriter())), atOnce);
			recorder.record(100_000);
			measure("snapshot", stream, unchecked(() -> recorder.writeSnapshot(OutputStream.nullOutputStream())),
					atOnce);
			recorder.record(0);
			open.forEach(DeviceBuffer::close);
		}
	}

	private void measure(String what, CudaStream stream, Runnable read, Runnable atOnce) {
		double[][] sides = this.rounds.medians(() -> longestAllocation(stream, read),
				() -> longestAllocation(stream, atOnce));
		this.report.atMost("Longest allocation during a read of 100,000 blocks, in ms: " + what,
				Table.format("%.2f ms; %.2f ms if listed at once", sides[0][0], sides[1][0]), sides[0][0],
				TARGET_MILLIS);
	}

	private static double[] longestAllocation(CudaStream stream, Runnable read) {
		CompletableFuture<Void> reading = CompletableFuture.runAsync(read);
		long longest = 0;
		while (!reading.isDone()) {
			long start = System.nanoTime();
			stream.pool().allocate(stream, 512).close();
			longest = Math.max(longest, System.nanoTime() - start);
			while (System.nanoTime() - start < 20_000) {
				Thread.onSpinWait();
			}
		}
		reading.join();
		return new double[] { longest / 1e6 };
	}

	private static Runnable unchecked(Writing writing) {
		return () -> {
			try {
				writing.run();
			}
			catch (IOException ex) {
				throw new UncheckedIOException(ex);
			}
		};
	}

	private interface Writing {

		void run() throws IOException;

	}

}
