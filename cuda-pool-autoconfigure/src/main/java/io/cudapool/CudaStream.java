package io.cudapool;

import java.lang.System.Logger.Level;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.Grid;
import io.cudapool.error.CudaDriverException;
import io.cudapool.heap.StreamCache;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * A queue of GPU work on one device. Safe for use from any thread.
 * <p>
 * A stream that the pool made, and the legacy default stream, keep the blocks that they
 * free in a cache of their own, and have them back with no driver call. A
 * {@linkplain DevicePool#borrowStream borrowed} stream costs an event for each close.
 */
public final class CudaStream implements AutoCloseable {

	/** Added to {@link #operations} by {@link #close}. */
	private static final int CLOSED = 1 << 30;

	final Device device;

	final long handle;

	final Timeline timeline;

	final StreamCache cache;

	final Kind kind;

	/** A borrowed stream's id, which unlike its handle is never reused. */
	private final long id;

	/** The operations being queued. The last to end after a close destroys the stream. */
	private final AtomicInteger operations = new AtomicInteger();

	private final AtomicReference<@Nullable CudaGraph> capture = new AtomicReference<>();

	private volatile boolean destroyed;

	CudaStream(Device device, long handle, Kind kind, long id) {
		this.device = device;
		this.handle = handle;
		this.kind = kind;
		this.id = id;
		this.timeline = new Timeline(device.events, handle, kind == Kind.BORROWED);
		this.cache = new StreamCache(this.timeline, this, kind != Kind.BORROWED && device.heap.isCacheable());
	}

	public DevicePool pool() {
		return this.device.pool;
	}

	/** The {@code CUstream}, for your own CUDA calls; 0 for the legacy default stream. */
	public long handle() {
		if (isClosed()) {
			throw closed();
		}
		return this.handle;
	}

	public boolean isClosed() {
		return this.operations.get() >= CLOSED || this.device.isClosed();
	}

	/**
	 * Queues a kernel, after the work that is queued on its buffers' home streams.
	 * @param arguments {@link DeviceMemory}, numbers and booleans, which are checked
	 * against the parameters in the PTX
	 */
	public void launch(CudaKernel kernel, Grid grid, Object... arguments) {
		try (StreamWork work = new StreamWork(this)) {
			long[] values = kernel.signature().encode(arguments, work::use);
			long function = this.device.modules.function(kernel);
			work.run((driver) -> driver.launch(function, grid, this.handle, values));
		}
	}

	/** Makes later work on this stream wait, on the GPU, for what another has queued. */
	public void waitFor(CudaStream other) {
		try (StreamWork work = new StreamWork(this)) {
			work.requireNoCapture("wait for another stream");
			work.waitFor(other);
		}
	}

	/** Blocks until all queued work has ended. A virtual thread frees its carrier. */
	public void synchronize() {
		try (StreamWork work = new StreamWork(this)) {
			work.synchronize();
		}
	}

	/**
	 * Records the work that an action queues on this stream as a graph, instead of
	 * running it. The graph keeps every buffer that the action launches, copies or
	 * {@linkplain DeviceBuffer#useOn declares} from being reused until the graph is
	 * closed. Allocate before the capture: on this stream it is refused meanwhile, and so
	 * is work from other threads. Only a stream from {@link DevicePool#createStream} can
	 * capture.
	 */
	public CudaGraph capture(Runnable action) {
		if (this.kind != Kind.OWNED) {
			throw new IllegalStateException("Graph capture needs a stream of its own, from DevicePool.createStream().");
		}
		try (StreamWork work = new StreamWork(this)) {
			CudaGraph graph = new CudaGraph(this);
			if (!this.capture.compareAndSet(null, graph)) {
				throw new IllegalStateException("The stream is in graph capture already.");
			}
			boolean recorded = false;
			try {
				record(work, graph, action);
				recorded = true;
				return graph;
			}
			finally {
				this.timeline.thaw();
				this.capture.set(null);
				this.device.heap.attach(this.cache);
				if (!recorded) {
					graph.close();
				}
			}
		}
	}

	private void record(StreamWork work, CudaGraph graph, Runnable action) {
		this.device.heap.detach(this.cache);
		while ((this.operations.get() & ~CLOSED) > 1) {
			LockSupport.parkNanos(10_000);
		}
		this.timeline.freeze();
		// Relaxed, so that no other thread's call ruins it and it can end on any carrier.
		work.run((driver) -> driver.beginCapture(this.handle, Cuda.CAPTURE_RELAXED));
		Runnable end = () -> graph.recorded(this.device.context.call((driver) -> driver.endCapture(this.handle)));
		try {
			action.run();
		}
		catch (RuntimeException | Error ex) {
			try {
				end.run();
			}
			catch (RuntimeException second) {
				ex.addSuppressed(second);
			}
			throw ex;
		}
		end.run();
	}

	/**
	 * Destroys a stream that the pool made, or lets go of a borrowed one. Queued work
	 * still runs, and its buffers stay valid, with their copies on the default stream.
	 * Does nothing for the default stream and a scope's stream, which are the pool's.
	 */
	@Override
	public void close() {
		if ((this.kind != Kind.OWNED && this.kind != Kind.BORROWED) || isClosed()) {
			return;
		}
		refuseClosingInForeignCapture();
		this.device.heap.detach(this.cache);
		if (this.operations.getAndUpdate((count) -> count | CLOSED) == 0) {
			destroy();
		}
	}

	private void destroy() {
		if (this.destroyed) {
			return;
		}
		this.device.heap.detach(this.cache);
		this.device.unlessBroken(() -> {
			if (this.kind == Kind.OWNED || DeviceContext.twice(this::isAlive)) {
				this.timeline.freeze();
			}

			this.destroyed = true;
			this.device.streams.destroy(this);
		});
	}

	/**
	 * Starts an operation, which {@link #exit} ends.
	 * @return the graph that is being captured, if any
	 */
	@Nullable CudaGraph enter() {
		this.device.requireSound();
		int count;
		do {
			count = this.operations.get();
			if (count >= CLOSED) {
				throw closed();
			}
		}
		while (!this.operations.compareAndSet(count, count + 1));
		try {
			CudaGraph graph = this.capture.get();
			if (graph != null && !graph.isCapturedByThisThread()) {
				throw new IllegalStateException("Another thread has the stream in graph capture. Use another stream.");
			}
			requireUsableIfBorrowed();
			return graph;
		}
		catch (RuntimeException ex) {
			exit();
			throw ex;
		}
	}

	void exit() {
		if (this.operations.decrementAndGet() == CLOSED) {
			destroy();
		}
	}

	@Nullable CudaGraph captureInProgress() {
		return this.capture.get();
	}

	/** A stamp for all the work that is queued so far. */
	long stampNow() {
		return (this.kind == Kind.BORROWED) ? recordNow() : this.timeline.stamp();
	}

	/** As {@link #stampNow}, with its event recorded at once. */
	long recordNow() {
		return (this.kind != Kind.BORROWED || this.destroyed || isAlive()) ? this.timeline.recordOrWait() : 0;
	}

	void requireUsableIfBorrowed() {
		if (this.kind == Kind.BORROWED && !isClosed()) {
			// In this order, since asking for the id of a capturing stream ruins the
			// capture.
			requireNoForeignCapture();
			if (!isAlive()) {
				throw new IllegalStateException(
						"The borrowed stream was destroyed. Borrow the stream that has its handle now anew.");
			}
		}
	}

	/**
	 * The pool cannot follow a graph that it did not capture, so it refuses to join in.
	 */
	void requireNoForeignCapture() {
		if (this.kind == Kind.BORROWED && !isClosed() && this.device.isSound()
				&& this.device.context.call((driver) -> driver.isCapturing(this.handle))) {
			throw new IllegalStateException("The borrowed stream is in graph capture, so the pool cannot tell when its"
					+ " work will run. Allocate before the capture and close after the graph's last launch,"
					+ " or use CudaStream.capture.");
		}
	}

	/** As above, for closing, which a driver error must not prevent. */
	void refuseClosingInForeignCapture() {
		try {
			requireNoForeignCapture();
		}
		catch (CudaDriverException ex) {
			Device.LOG.log(Level.DEBUG, "Could not tell whether " + this + " is in capture", ex);
		}
	}

	/** Notices a borrowed stream whose handle has gone to another, and retires it. */
	private boolean isAlive() {
		try {
			if (this.device.context.call((driver) -> driver.streamId(this.handle)) == this.id) {
				return true;
			}
		}
		catch (CudaDriverException ex) {
			if (ex.code() != Cuda.ERROR_INVALID_HANDLE) {
				throw ex;
			}
		}
		// Its last work has no event, so only an idle context proves that it has ended.
		this.device.context.run(DriverCalls::synchronizeContext);
		this.timeline.abandon();
		this.destroyed = true;
		this.operations.getAndUpdate((count) -> count | CLOSED);
		return false;
	}

	/** Whether it is closed and all its work is known to have ended. */
	boolean isFinished() {
		return this.destroyed && this.timeline.hasPassed(this.timeline.stamp());
	}

	/** Whether both stand for one CUDA stream, as two borrowings of it do. */
	boolean isSameStreamAs(CudaStream other) {
		return this == other || (this.kind == Kind.BORROWED && other.kind == Kind.BORROWED
				&& this.device == other.device && this.id == other.id);
	}

	IllegalStateException closed() {
		return new IllegalStateException(this + (this.device.isClosed() ? " is closed with its pool." : " is closed."));
	}

	@Override
	public String toString() {
		return "CudaStream[device=" + this.device.id() + ", "
				+ ((this.kind == Kind.DEFAULT) ? "default" : "handle=0x" + Long.toHexString(this.handle))
				+ ((this.kind == Kind.BORROWED) ? ", borrowed" : "") + "]";
	}

	enum Kind {

		DEFAULT, OWNED,

		/** Made by the pool and lent to scopes. */
		LENT, BORROWED

	}

}
