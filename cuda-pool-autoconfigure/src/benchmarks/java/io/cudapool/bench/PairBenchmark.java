package io.cudapool.bench;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.PoolSettings;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/**
 * Allocating and closing 1 MiB. The buffer is returned, so the compiler cannot leave it
 * out.
 */
@State(Scope.Thread)
public class PairBenchmark {

	/** Whether other code made the stream, which then has no cache. */
	@Param({ "false", "true" })
	public boolean borrowed;

	private CudaPools pools;

	private DevicePool pool;

	private CudaStream stream;

	@Setup
	public void open() {
		this.pools = Gpu.open(PoolSettings.defaults());
		this.pool = this.pools.require(0);
		this.stream = this.borrowed
				? this.pool.borrowStream(this.pool.withContext(this.pools.driver().calls()::createStream))
				: this.pool.createStream();
	}

	@Benchmark
	public DeviceBuffer pair() {
		DeviceBuffer buffer = this.pool.allocate(this.stream, Gpu.MIB);
		buffer.close();
		return buffer;
	}

	@TearDown
	public void close() {
		this.pools.close();
	}

}
