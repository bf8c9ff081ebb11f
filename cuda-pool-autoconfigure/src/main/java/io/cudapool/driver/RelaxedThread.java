package io.cudapool.driver;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * A daemon thread that runs none of the users' code, and so can stay in relaxed capture
 * mode. That spares each of its queries two calls.
 *
 * @hidden
 */
@Internal
public final class RelaxedThread extends Thread {

	private @Nullable DriverCalls relaxedFor;

	public RelaxedThread(Runnable task, String name) {
		super(null, task, name, 0, false);
		setDaemon(true);
	}

	@SuppressWarnings("ReferenceEquality")
	void relax(DriverCalls calls) {
		if (this.relaxedFor != calls) {
			calls.exchangeCaptureMode(Cuda.CAPTURE_RELAXED);
			this.relaxedFor = calls;
		}
	}

}
