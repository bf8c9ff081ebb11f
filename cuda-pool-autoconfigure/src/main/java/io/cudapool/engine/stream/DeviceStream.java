package io.cudapool.engine.stream;

import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.StampedLock;
import java.util.function.Consumer;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.Cuda;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;
import io.cudapool.heap.StreamCache;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * The state of one CUDA stream: its timeline, its cache, the operations being queued on
 * it, and its capture.
 */
@Internal
public final class DeviceStream {

	/** Added to {@link #operations} by {@link #close}. */
	private static final int CLOSED = 1 << 30;

	public final Lifecycle device;

	public final long handle;

	public final Timeline timeline;

	public final StreamCache cache;

	public final Kind kind;

	/** Guards the handle of a borrowed stream; null for any other. */
	public final @Nullable StreamGuard guard;

	/**
	 * Shared by the threads that are queueing work on buffers, and taken alone when one
	 * of this stream's buffers is first used on another.
	 */
	public final StampedLock queueing = new StampedLock();

	public final Heap heap;

	/** Takes over the copies of this stream's buffers once it is closed. */
	public final DeviceStream successor;

	private final Consumer<DeviceStream> destroyer;

	/**
	 * The operations being queued. The last to end after a close destroys the stream.
	 */
	private final AtomicInteger operations = new AtomicInteger();

	private final AtomicReference<@Nullable Capture> capture = new AtomicReference<>();

	/** Whether the driver has a capture open. Changed only within a driver call. */
	private volatile boolean recording;

	private volatile boolean destroyed;

	DeviceStream(Lifecycle device, Heap heap, Timeline timeline, Kind kind, @Nullable StreamGuard guard,
			@Nullable DeviceStream successor, Consumer<DeviceStream> destroyer) {
		this.device = device;
		this.heap = heap;
		this.handle = timeline.stream();
		this.timeline = timeline;
		this.kind = kind;
		this.guard = guard;
		this.successor = (successor != null) ? successor : this;
		this.destroyer = destroyer;
		this.cache = new StreamCache(timeline, this, guard == null && heap.isCacheable());
	}

	/** The home stream of a taken block. */
	public static DeviceStream of(Block block) {
		return (DeviceStream) block.cache().owner();
	}

	public boolean isClosed() {
		return this.operations.get() >= CLOSED || this.device.isClosed() || (this.guard != null && this.guard.isLost());
	}

	public void requireOpen() {
		if (isClosed()) {
			throw closed();
		}
	}

	/** This stream, or the default one once this is closed. */
	public DeviceStream orSuccessor() {
		return isClosed() ? this.successor : this;
	}

	/**
	 * Starts an operation, which {@link #exit} ends, and returns the open capture, if
	 * any.
	 */
	public @Nullable Capture enter() {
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
			Capture open = this.capture.get();
			if (open != null && !open.isByThisThread()) {
				throw new IllegalStateException("Another thread has the stream in graph capture. Use another stream.");
			}
			if (this.guard != null) {
				this.guard.requireUsable();
			}
			return open;
		}
		catch (RuntimeException | Error ex) {
			exit();
			throw ex;
		}
	}

	public void exit() {
		if (this.operations.decrementAndGet() == CLOSED) {
			destroy();
		}
	}

	public @Nullable Capture captureInProgress() {
		return this.capture.get();
	}

	/** Records what an action queues. The caller has entered the stream. */
	public void capture(Capture graph, Runnable action) {
		if (!this.capture.compareAndSet(null, graph)) {
			throw new IllegalStateException("The stream is in graph capture already.");
		}
		try {
			this.heap.detach(this.cache);
			while ((this.operations.get() & ~CLOSED) > 1) {
				LockSupport.parkNanos(10_000);
			}
			this.timeline.freeze();
			this.device.context.run((driver) -> {
				// Relaxed, so that no other thread's call ruins it and any thread can end
				// it.
				driver.beginCapture(this.handle, Cuda.CAPTURE_RELAXED);
				this.recording = true;
			});
			Cleanup.each(List.<Runnable>of(action, this::endCapture), Runnable::run);
		}
		finally {
			if (!this.recording) {
				this.timeline.thaw();
				this.capture.set(null);
				this.heap.attach(this.cache);
			}
		}
	}

	/** Ends the driver's capture, if one is open. Shutdown does this for its owner. */
	void endCapture() {
		this.device.context.run((driver) -> {
			Capture graph = this.capture.get();
			if (this.recording && graph != null) {
				this.recording = false;
				graph.recorded(driver.endCapture(this.handle));
			}
		});
	}

	/**
	 * Does nothing for the default stream and a scope's stream, which are the pool's.
	 */
	public void close() {
		if ((this.kind != Kind.OWNED && this.kind != Kind.GUEST && this.kind != Kind.BORROWED)
				|| this.operations.get() >= CLOSED || this.device.isClosed()) {
			return;
		}
		if (this.guard != null) {
			this.guard.refuseEndingInCapture();
		}
		this.heap.detach(this.cache);
		if (this.operations.getAndUpdate((count) -> count | CLOSED) == 0) {
			destroy();
		}
	}

	private void destroy() {
		this.heap.detach(this.cache);
		this.device.unlessBroken(() -> {
			if (this.guard != null) {
				this.guard.end();
			}
			else {
				this.timeline.freeze();
			}
			this.destroyed = true;
			this.destroyer.accept(this);
		});
	}

	/** Whether it is closed and all its work is known to have ended. */
	public boolean isFinished() {
		return this.destroyed && this.timeline.hasPassed(this.timeline.stamp());
	}

	/** Whether both stand for one CUDA stream, as two borrowings of it do. */
	public boolean isSameStreamAs(DeviceStream other) {
		return this == other || (this.guard != null && other.guard != null && this.device == other.device
				&& this.guard.id == other.guard.id);
	}

	public IllegalStateException closed() {
		return new IllegalStateException(this + (this.device.isClosed() ? " is closed with its pool." : " is closed."));
	}

	@Override
	public String toString() {
		return "CudaStream[device=" + this.device.id() + ", "
				+ ((this.kind == Kind.DEFAULT) ? "default" : "handle=0x" + Long.toHexString(this.handle))
				+ ((this.kind == Kind.BORROWED) ? ", borrowed" : "") + "]";
	}

	public enum Kind {

		DEFAULT, OWNED,
		/** Made for a guest, which closes it. */
		GUEST,
		/** Made by the pool and lent to scopes. */
		LENT, BORROWED,
		/**
		 * Another library's, which never captures it, and says so before it destroys it.
		 * So it is cached and watched as the pool's own are.
		 */
		PERMANENT

	}

}
