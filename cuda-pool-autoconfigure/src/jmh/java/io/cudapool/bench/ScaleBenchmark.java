package io.cudapool.bench;

import java.util.SplittableRandom;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.PoolSettings;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/**
 * Replacing a live block of up to 16 KiB with one of another size, among many live
 * blocks.
 */
@State(Scope.Thread)
public class ScaleBenchmark {

	private static final int WORKING_SET = 1000;

	@Param({ "1000", "1000000" })
	public int live;

	private final SplittableRandom random = new SplittableRandom(1);

	private CudaPools pools;

	private CudaStream stream;

	private DeviceBuffer[] all;

	private final DeviceBuffer[] working = new DeviceBuffer[WORKING_SET];

	@Setup
	public void open() {
		this.pools = Gpu.open(PoolSettings.defaults());
		this.stream = this.pools.pool(0).orElseThrow().createStream();
		this.all = new DeviceBuffer[this.live];
		for (int i = 0; i < this.live; i++) {
			this.all[i] = allocate();
		}
		// Leaves gaps all over the heap, as a long run would.
		for (int i = 0; i < this.live; i++) {
			anyBlock();
		}
		for (int i = 0; i < WORKING_SET; i++) {
			this.working[i] = this.all[i * (this.live / WORKING_SET)];
		}
	}

	/** The same 1,000 blocks turn over, scattered among the rest. */
	@Benchmark
	public void workingSet() {
		replaceOneOf(this.working);
	}

	/**
	 * Any block may turn over, so with many of them each is a miss in the CPU's caches.
	 */
	@Benchmark
	public void anyBlock() {
		replaceOneOf(this.all);
	}

	private void replaceOneOf(DeviceBuffer[] buffers) {
		int index = this.random.nextInt(buffers.length);
		buffers[index].close();
		buffers[index] = allocate();
	}

	private DeviceBuffer allocate() {
		return this.stream.pool().allocate(this.stream, 1 + this.random.nextInt(16 << 10));
	}

	@TearDown
	public void close() {
		this.pools.close();
	}

}
