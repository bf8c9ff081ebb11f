package io.cudapool.engine.base;

import java.lang.System.Logger.Level;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;

import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.DriverCalls;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The state that all the parts of a device go by, and their way into its context. A
 * device is <i>sound</i> until it fails or is closed, and <i>usable</i> while it is also
 * not draining.
 */
@Internal
public final class Lifecycle {

	public final DeviceContext context;

	public final Closers closers = new Closers();

	private final int id;

	private final Listeners listeners;

	private final AtomicReference<@Nullable CudaDriverException> failure = new AtomicReference<>();

	private final AtomicBoolean draining = new AtomicBoolean();

	private final CompletableFuture<Boolean> workEnded = new CompletableFuture<>();

	private volatile boolean closed;

	/**
	 * Makes no driver call. {@code context} is the caller's, or 0 for the primary one.
	 */
	public Lifecycle(DriverCalls calls, DeviceInfo device, long context) {
		this.id = device.id();
		this.listeners = new Listeners("device " + this.id);
		this.context = new DeviceContext(calls, device, context, this::fail);
	}

	public int id() {
		return this.id;
	}

	/**
	 * Has a listener told of each change. It may be called under any lock, until the
	 * result is run.
	 */
	public Runnable onChange(Runnable listener) {
		return this.listeners.add(listener);
	}

	/** What the driver has free; empty if it will not say, as on a failed device. */
	public OptionalLong freeBytes() {
		try {
			return OptionalLong.of(this.context.call(DriverCalls::freeMemory));
		}
		catch (CudaPoolException | IllegalStateException ex) {
			Log.at(Level.DEBUG, "Could not read the free memory of device " + this.id, ex);
			return OptionalLong.empty();
		}
	}

	public @Nullable CudaDriverException failure() {
		return this.failure.get();
	}

	public boolean isClosed() {
		return this.closed;
	}

	public boolean isDraining() {
		return this.draining.get();
	}

	public boolean isSound() {
		return !this.closed && failure() == null;
	}

	public boolean isUsable() {
		return isSound() && !isDraining();
	}

	public void requireSound() {
		if (!isSound()) {
			throw unavailable();
		}
	}

	public void requireUsable() {
		if (!isUsable()) {
			throw unavailable();
		}
	}

	public DeviceUnavailableException unavailable() {
		CudaDriverException cause = failure();
		String why = this.closed ? "'s pool is closed."
				: (cause != null) ? " has failed, and only a restart of the process recovers it: " + cause.getMessage()
						: " is draining and takes no new work. Use another device, or resume this one.";
		return new DeviceUnavailableException("Device " + this.id + why, cause);
	}

	/**
	 * Runs clean-up that has no point, and must not throw, on a failed or closed device.
	 */
	public void unlessBroken(Runnable cleanUp) {
		try {
			if (isSound()) {
				cleanUp.run();
			}
		}
		catch (CudaPoolException | IllegalStateException ex) {
			if (isSound()) {
				throw ex;
			}
		}
	}

	private void fail(CudaDriverException cause) {
		if (this.failure.compareAndSet(null, cause)) {
			this.listeners.changed();
			Log.at(Level.ERROR, "Device " + this.id + " has failed, and only a restart recovers it", cause);
		}
	}

	public void setDraining(boolean draining) {
		this.draining.set(draining);
		this.listeners.changed();
	}

	public void markClosed() {
		this.closed = true;
		this.listeners.changed();
	}

	/** Says that the shutdown has stopped waiting for the device's queued work. */
	public void markWorkEnded() {
		this.workEnded.complete(true);
	}

	/**
	 * Blocks until {@link #markWorkEnded}, which follows {@link #markClosed} in bounded
	 * time.
	 */
	public void awaitWorkEnded() {
		this.workEnded.join();
	}

}
