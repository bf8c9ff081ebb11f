package io.cudapool.engine.stream;

import java.lang.System.Logger.Level;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Guards the handle of a borrowed stream, which crashes the driver once it is dead. Its
 * owner may destroy the stream as soon as the wrapper, or every buffer that uses it, is
 * closed. So the handle is passed on only:
 * <ul>
 * <li>in a call of the user's that names the stream;
 * <li>under {@link #lock}, for a buffer that is open or a request that still waits;
 * <li>under that lock, in the call that closes such a buffer.
 * </ul>
 * Everything else goes by the events that those have recorded. The lock is taken before
 * the heap's.
 */
@Internal
public final class StreamGuard {

	/** The stream's id, which unlike its handle is never reused. */
	final long id;

	private final Lifecycle device;

	private final Timeline timeline;

	private final ReentrantLock lock = new ReentrantLock();

	/**
	 * The blocks that use the stream, each until the call that closes it has recorded.
	 */
	private final Set<Block> uses = ConcurrentHashMap.newKeySet();

	private volatile boolean returned;

	private volatile boolean ended;

	private volatile boolean lost;

	StreamGuard(Lifecycle device, Timeline timeline, long id) {
		this.device = device;
		this.timeline = timeline;
		this.id = id;
	}

	/** Notes that a retained block, or one not yet handed out, uses the stream. */
	public void noteUse(Block block) {
		this.uses.add(block);
	}

	/**
	 * Covers the work queued so far, in the call that closes the block or that used it
	 * last.
	 */
	public void endUse(Block block) {
		guarded(() -> {
			try {
				return DeviceContext.twice(this::record);
			}
			finally {
				this.uses.remove(block);
			}
		});
	}

	/** Ends the use of a block that nobody was given, without touching the handle. */
	public void forget(Block block) {
		this.uses.remove(block);
	}

	/** Whether the handle was found to have gone to another stream. */
	boolean isLost() {
		return this.lost;
	}

	/** For a call that names the stream. */
	public void requireUsable() {
		// In this order, since asking for the id of a capturing stream ruins the capture.
		requireNoCapture();
		if (!isAlive()) {
			throw new IllegalStateException(
					"The borrowed stream was destroyed. Borrow the stream that has its handle now anew.");
		}
	}

	/**
	 * A stamp for the work queued so far, or, once {@code alive} no longer vouches for
	 * the handle, for all that was recorded.
	 */
	public long stamp(BooleanSupplier alive) {
		return guarded(() -> {
			if (alive.getAsBoolean()) {
				requireNoCapture();
				return record();
			}
			return this.timeline.recorded();
		});
	}

	/** Covers the work queued so far. The caller vouches for the handle. */
	public long record() {
		return guarded(() -> (!this.ended && isAlive()) ? this.timeline.recordOrWait() : this.timeline.recorded());
	}

	/** Refuses a close during someone else's capture. No driver error prevents one. */
	public void refuseClosingInCapture(BooleanSupplier alive) {
		try {
			guarded(() -> {
				if (alive.getAsBoolean()) {
					requireNoCapture();
				}
				return true;
			});
		}
		catch (CudaDriverException ex) {
			Log.at(Level.DEBUG, "Could not tell whether a borrowed stream is in capture", ex);
		}
	}

	/**
	 * The first step in closing the wrapper. No waiter starts to use the handle after it.
	 */
	void refuseEndingInCapture() {
		guarded(() -> {
			refuseClosingInCapture(this::isInUse);
			this.returned = true;
			return true;
		});
	}

	/** Whether the wrapper is closed, or about to be. */
	public boolean isReturned() {
		return this.returned;
	}

	/** Stops using the handle for good. */
	void end() {
		guarded(() -> {
			if (isInUse()) {
				DeviceContext.twice(this::record);
			}

			this.timeline.letGo();
			this.ended = true;
			return true;
		});
	}

	/** Runs an action while no buffer's close, and no request's end, can return. */
	public <T extends @Nullable Object> T guarded(Supplier<T> action) {
		this.lock.lock();
		try {
			return action.get();
		}
		finally {
			this.lock.unlock();
		}
	}

	private boolean isInUse() {
		return !this.uses.isEmpty();
	}

	/**
	 * The pool cannot follow a graph that it did not capture, so it refuses to join in.
	 */
	private void requireNoCapture() {
		if (!this.ended && this.device.isSound()
				&& this.device.context.call((driver) -> driver.isCapturing(this.timeline.stream()))) {
			throw new IllegalStateException("The borrowed stream is in graph capture, so the pool cannot tell when its"
					+ " work will run. Allocate before the capture and close after the graph's last launch,"
					+ " or use CudaStream.capture.");
		}
	}

	/** Notices a handle that has gone to another stream, and lets go of it. */
	private boolean isAlive() {
		if (this.lost) {
			return false;
		}
		try {
			if (this.device.context.call((driver) -> driver.streamId(this.timeline.stream())) == this.id) {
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
		this.ended = true;
		this.lost = true;
		return false;
	}

}
