package io.cudapool.engine.memory;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.stream.Capture;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;

/**
 * Captured work, and the memory that it keeps from being reused until it is closed.
 */
@Internal
public final class Graph extends Capture {

	private final DeviceStream stream;

	private final ReentrantLock lock = new ReentrantLock();

	/** Each is retained. */
	private final List<Span> spans = new ArrayList<>();

	/**
	 * The relinquishing of those, and the disposal of blocks that were closed during the
	 * capture, which may use them undeclared.
	 */
	private final List<Runnable> releases = new ArrayList<>();

	/**
	 * What the pool's own captured copies write to, which may be declared unchanging
	 * later.
	 */
	private final List<Span> written = new ArrayList<>();

	/** Among the device's closers for as long as the driver has the graph. */
	private final Runnable destroyer = this::destroy;

	private long handle;

	private boolean closed;

	private Graph(DeviceStream stream) {
		this.stream = stream;
	}

	public static Graph capture(DeviceStream stream, Runnable action) {
		if (stream.kind != DeviceStream.Kind.OWNED) {
			throw new IllegalStateException("Graph capture needs a stream of its own, from DevicePool.createStream().");
		}
		Graph graph = new Graph(stream);
		try (StreamWork work = new StreamWork(stream)) {
			work.stream.capture(graph, action);
			return graph;
		}
		catch (RuntimeException | Error ex) {
			Log.quietly("Closing the graph of a failed capture", graph::close);
			throw ex;
		}
	}

	public void launch() {
		this.lock.lock();
		try (StreamWork work = new StreamWork(this.stream)) {
			if (this.closed) {
				throw new IllegalStateException("The graph is closed.");
			}
			work.requireNoCapture("launch a graph");
			this.written.forEach(Span::requireWritable);
			this.spans.forEach(work::declareRetained);
			work.runInOrder((driver) -> driver.launchGraph(this.handle, work.handle()));
		}
		finally {
			this.lock.unlock();
		}
	}

	@Override
	protected void recorded(long graph) {
		this.handle = graph;
		this.stream.device.closers.add(this.destroyer, Closers.Phase.GRAPHS);
	}

	void keep(Span span) {
		span.retain();
		try {
			adopt(span::relinquish);
		}
		catch (OutOfMemoryError ex) {
			span.relinquish();
			throw ex;
		}
		this.spans.add(span);
	}

	void noteWrite(Span span) {
		this.written.add(span);
	}

	/** Puts a release off until the graph is closed, unless it is closed already. */
	boolean adopt(Runnable release) {
		this.lock.lock();
		try {
			return !this.closed && this.releases.add(release);
		}
		finally {
			this.lock.unlock();
		}
	}

	public void close() {
		this.lock.lock();
		try {
			if (this.closed) {
				return;
			}
			this.releases.add(() -> this.stream.device.unlessBroken(this.destroyer));
			this.closed = true;
		}
		finally {
			this.lock.unlock();
		}
		Cleanup.each(this.releases, Runnable::run);
	}

	private void destroy() {
		Closers closers = this.stream.device.closers;
		if (closers.contains(this.destroyer)) {
			this.stream.device.context.run((driver) -> {
				driver.destroyGraph(this.handle);
				closers.remove(this.destroyer);
				releaseModules();
			});
		}
	}

}
