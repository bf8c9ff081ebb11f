package io.cudapool.engine;

import java.lang.System.Logger.Level;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.error.Internal;

/**
 * A device's chores, done about once a second. An idle device has none.
 */
@Internal
public final class Housekeeping {

	private final Lifecycle device;

	private final List<Runnable> chores;

	private final AtomicBoolean running = new AtomicBoolean();

	Housekeeping(Lifecycle device, List<Runnable> chores) {
		this.device = device;
		this.chores = chores;
	}

	public void run() {
		if (!this.device.context.isStarted() || !this.device.isSound() || this.running.getAndSet(true)) {
			return;
		}
		try {
			Cleanup.each(this.chores, Runnable::run);
		}
		catch (RuntimeException | OutOfMemoryError ex) {
			Log.at(this.device.isSound() ? Level.WARNING : Level.DEBUG,
					"Housekeeping failed on device " + this.device.id(), ex);
		}
		finally {
			this.running.set(false);
		}
	}

}
