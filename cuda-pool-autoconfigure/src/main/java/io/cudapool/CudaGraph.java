package io.cudapool;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.heap.Block;

/**
 * Work that {@link CudaStream#capture} recorded, ready to run any number of times. The
 * memory that it uses stays its own until it is closed, even where the buffers were
 * closed before.
 */
public final class CudaGraph implements AutoCloseable {

	private final CudaStream stream;

	private final Thread capturer = Thread.currentThread();

	private final ReentrantLock lock = new ReentrantLock();

	/** Each holds a pin. */
	private final List<DeviceBuffer> buffers = new ArrayList<>();

	/** Blocks that were closed during the capture, and that it may use undeclared. */
	private final List<Block> orphans = new ArrayList<>();

	/** Among the device's closers for as long as the driver has the graph. */
	private final Runnable destroyer = this::destroy;

	private long handle;

	private boolean closed;

	CudaGraph(CudaStream stream) {
		this.stream = stream;
	}

	/** Queues the graph on the stream that captured it. */
	public void launch() {
		this.lock.lock();
		try (StreamWork work = new StreamWork(this.stream)) {
			if (this.closed) {
				throw new IllegalStateException("The graph is closed.");
			}
			work.requireNoCapture("launch a graph");
			this.buffers.forEach((buffer) -> work.order(buffer, false));
			work.run((driver) -> driver.launchGraph(this.handle, work.handle()));
		}
		finally {
			this.lock.unlock();
		}
	}

	boolean isCapturedByThisThread() {
		return Thread.currentThread().equals(this.capturer);
	}

	void recorded(long graph) {
		this.handle = graph;
		this.stream.device.closers.add(this.destroyer);
	}

	void keep(DeviceBuffer buffer) {
		buffer.pin();
		this.buffers.add(buffer);
	}

	/** Takes over the disposal of a closed block, unless the graph is closed. */
	boolean adopt(Block block) {
		this.lock.lock();
		try {
			return !this.closed && this.orphans.add(block);
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Destroys the graph. Launches that are queued still run. */
	@Override
	public void close() {
		this.lock.lock();
		try {
			if (this.closed) {
				return;
			}
			this.closed = true;
		}
		finally {
			this.lock.unlock();
		}
		this.buffers.forEach(DeviceBuffer::unpin);
		for (Block block : this.orphans) {
			CudaStream home = (CudaStream) block.cache().owner();
			home.device.releases.dispose(home, block);
		}
		this.stream.device.unlessBroken(this.destroyer);
	}

	private void destroy() {
		Device device = this.stream.device;
		if (device.closers.remove(this.destroyer)) {
			device.context.run((driver) -> driver.destroyGraph(this.handle));
		}
	}

	@Override
	public String toString() {
		return "CudaGraph[" + this.stream + "]";
	}

}
